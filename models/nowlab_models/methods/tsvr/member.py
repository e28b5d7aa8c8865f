"""TSVR as a member of the ensemble."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.warp import Warp
from nowlab_models.ensemble.composition import TuningContext
from nowlab_models.ensemble.library import MAX_WITHHELD, Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.ensemble.projection import Space
from nowlab_models.methods.tsvr.maths import TsvrModel, TsvrSettings, fit_tsvr
from nowlab_models.methods.tsvr.tuning import RIDGES, forward_splits, tune_tsvr
from nowlab_models.params import params_for

TUNING_ROWS = 200
# A fit costs the cube of its rows, so one member among many gets fewer.
MAX_ROWS, MAX_STACKED_ROWS = 300, 140


@dataclass(frozen=True)
class TsvrMember(Member):
    """An ensemble member that is a twin SVR on the newest trusted rows."""

    slow: ClassVar[bool] = True
    space: Space
    warp: Warp
    settings: TsvrSettings
    max_rows: int  # the newest; a fit costs their cube
    model: TsvrModel | None = None
    # The targets that it was fitted on.
    learned: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def params(self) -> dict[str, Any]:
        return asdict(self.settings)

    @property
    def rows_used(self) -> int:
        """Returns the number of labeled rows in the fit, which is at most `max_rows`."""
        return min(len(self.learned), self.max_rows)

    def predict(self, query: Query) -> float:
        """Returns the estimate in the target's unit. Raises ValueError before the first fit."""
        if self.model is None:
            raise ValueError("TSVR has no rows yet")
        point = self.space.points(query.features)
        return self.warp.undo(float(self.model.predict(point[None])[0]))

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        """Returns a backtest prediction for each lab result in `steps`.

        Each comes from a fit on the trusted results that were known when its sample was drawn. It
        refits only if no fit at hand has learned just those values.
        """
        member, predicted = self, []
        for step in steps:
            known, fits = library.targets[step.visible], (member, *self._earlier)
            at_hand = (one for one in fits if np.array_equal(one.learned, known))
            member = next(at_hand, None) or self.on(library, step.visible)
            predicted.append(member.predict(Query.of(library, step.row)))
        return np.array(predicted)

    def follow(self, library: Library, steps: Sequence[Step]) -> tuple["TsvrMember", Floats]:
        """Returns the member refitted on `library`, and its predictions for the `steps`.

        The new member keeps the earlier fits that the results now in the lab may be predicted from.
        """
        member, fewest = self.fitted(library), len(steps[-1].visible)
        fits = replace(self), *self._earlier  # a copy has none of its own, so no chain grows
        member._earlier.extend(one for one in fits[:MAX_WITHHELD] if len(one.learned) >= fewest)
        return member, self.predict_steps(library, steps)

    @cached_property
    def _earlier(self) -> list["TsvrMember"]:
        """Returns the list of fits that came before this one, newest first. It is not stored."""
        return []

    def fitted(self, library: Library) -> "TsvrMember":
        """Returns a copy fitted on the library's trusted rows."""
        return self.on(library, np.flatnonzero(library.trusted))

    def on(self, library: Library, rows: Ints) -> "TsvrMember":
        """Returns a copy with the same settings, fitted on these rows of the library."""
        model = fit_tsvr(*self.training_rows(library, rows), self.settings)
        return replace(self, model=model, learned=library.targets[rows])

    def training_rows(self, library: Library, rows: Ints) -> tuple[Floats, Floats]:
        """Returns the projected inputs and scaled targets of the last `max_rows` of these rows."""
        rows = rows[-self.max_rows :]
        return self.space.points(library.features[rows]), self.warp.apply(library.targets[rows])


def tune_tsvr_member(context: TuningContext, fixed: Mapping[str, Any]) -> TsvrMember:
    """Returns an unfitted TSVR member, with its width and ridge chosen by forward validation.

    It tunes on the newest trusted rows, and keeps the user's `fixed` settings.
    """
    space, library = context.space, context.library
    max_rows = MAX_STACKED_ROWS if context.stacked else MAX_ROWS
    trusted = np.flatnonzero(library.trusted)
    settings = TsvrSettings(**params_for(TsvrSettings, fixed))
    member = TsvrMember(space, Warp.plain(library.targets[trusted]), settings, max_rows)
    x, y = member.training_rows(library, trusted[-TUNING_ROWS:])
    tuned = tune_tsvr(x, y, forward_splits(len(y), folds=3), settings, *grid_for(fixed))
    return replace(member, settings=tuned.settings)


def grid_for(fixed: Mapping[str, Any]) -> tuple[Sequence[float], Sequence[float]]:
    """Returns the widths and the ridges to try, or those that the user has fixed."""
    widths = [fixed["width"]] if "width" in fixed else [64.0, 16.0, 4.0, 1.0, 0.25]
    return widths, [fixed["ridge"]] if "ridge" in fixed else RIDGES
