"""TSVR as a member, alone or help-trained one lab result at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from nowlab_models.answers import PseudoLabel
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.ensemble.projection import Space
from nowlab_models.ensemble.warp import Warp
from nowlab_models.methods.htsvr.help_training import (
    HelpSettings,
    HelpTrained,
    help_train,
    update_help_training,
)
from nowlab_models.methods.tsvr.maths import TsvrModel, TsvrSettings, fit_tsvr
from nowlab_models.methods.tsvr.tuning import RIDGES, forward_splits, tune_tsvr

FIRST_ROUNDS = 5  # at a tuning; each later result adds one
TUNING_ROWS = 200


@dataclass(frozen=True)
class TsvrMember(Member):
    space: Space
    warp: Warp
    settings: TsvrSettings
    max_rows: int  # the newest; a fit costs their cube
    model: TsvrModel | None = None

    @property
    def params(self) -> dict[str, Any]:
        return asdict(self.settings)

    def predict(self, query: Query) -> float:
        if self.model is None:
            raise ValueError("TSVR has no rows yet")
        point = self.space.points(query.features)
        return self.warp.undo(float(self.model.predict(point[None])[0]))

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        return np.array(
            [self.on(library, s.visible).predict(Query.of(library, s.row)) for s in steps]
        )

    def fitted(self, library: Library) -> "TsvrMember":
        return self.on(library, np.flatnonzero(library.trusted))

    def on(self, library: Library, rows: Ints) -> "TsvrMember":
        return replace(self, model=fit_tsvr(*self.material(library, rows), self.settings))

    def material(self, library: Library, rows: Ints) -> tuple[Floats, Floats]:
        rows = rows[-self.max_rows :]
        return self.space.points(library.features[rows]), self.warp.apply(library.targets[rows])


@dataclass(frozen=True)
class HelpedMember(Member):
    """Its pseudo-labels carry over from result to result, so it must be told of each in turn."""

    twin: TsvrMember
    trained: HelpTrained
    unlabeled: Floats
    unlabeled_times: Floats

    @property
    def params(self) -> dict[str, Any]:
        return self.twin.params | asdict(self.trained.settings)

    def predict(self, query: Query) -> float:
        return replace(self.twin, model=self.trained.model).predict(query)

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        return np.array(
            [self.after(library, s.visible, 0).predict(Query.of(library, s.row)) for s in steps]
        )

    def fitted(self, library: Library) -> "HelpedMember":
        return self.after(library, np.flatnonzero(library.trusted), rounds=0)

    def follow(self, library: Library, steps: Sequence[Step]) -> tuple["HelpedMember", Floats]:
        """Foresee each step, then learn from it and add a pseudo-label."""
        member, predicted = self, []
        for step in steps:
            predicted.append(member.predict_steps(library, [step])[0])
            member = member.after(library[: step.row + 1], step.settled, rounds=1)
        return member, np.array(predicted)

    def after(self, library: Library, rows: Ints, rounds: int) -> "HelpedMember":
        x, y = self.twin.material(library, rows)
        labeled = library.sample_times[: rows[-1] + 1]
        trained = update_help_training(
            self.trained, x, y, self.unlabeled, self.unlabeled_times, labeled, rounds
        )
        return replace(self, trained=trained)

    def pseudo_labels(self, kept: bool) -> tuple[PseudoLabel, ...]:
        return tuple(
            PseudoLabel(row.key, self.twin.warp.undo(row.value), row.round, row.confidence, kept)
            for row in self.trained.pseudo_labels
        )


def tune_twin(
    space: Space, library: Library, max_rows: int, fixed: Mapping[str, Any]
) -> TsvrMember:
    trusted = np.flatnonzero(library.trusted)
    settings = TsvrSettings(**_those_of(TsvrSettings, fixed))
    member = TsvrMember(space, Warp.plain(library.targets[trusted]), settings, max_rows)
    x, y = member.material(library, trusted[-TUNING_ROWS:])
    widths = [fixed["width"]] if "width" in fixed else [64.0, 16.0, 4.0, 1.0, 0.25]
    ridges = [fixed["ridge"]] if "ridge" in fixed else RIDGES
    tuned = tune_tsvr(x, y, forward_splits(len(y), folds=3), settings, widths, ridges)
    return replace(member, settings=tuned.settings)


def start_helping(
    twin: TsvrMember, library: Library, pool: Floats, pool_times: Floats, fixed: Mapping[str, Any]
) -> HelpedMember:
    settings = HelpSettings(**{"rounds": 20, **_those_of(HelpSettings, fixed)})
    x, y = twin.material(library, np.flatnonzero(library.trusted))
    first = replace(settings, rounds=min(FIRST_ROUNDS, settings.rounds))
    unlabeled = twin.space.points(pool)
    trained = help_train(x, y, unlabeled, twin.settings, first, pool_times)
    return HelpedMember(twin, replace(trained, settings=settings), unlabeled, pool_times)


def _those_of(settings: type, params: Mapping[str, Any]) -> dict[str, Any]:
    return {field.name: params[field.name] for field in fields(settings) if field.name in params}
