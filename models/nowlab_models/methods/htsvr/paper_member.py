"""TSVR as a member that labels rows for itself, as in the paper: one for each lab result."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from nowlab_models.answers import PseudoLabel
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.ensemble.composition import TuningContext
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.methods.htsvr.help_training import (
    HelpSettings,
    HelpTrained,
    help_train,
    update_help_training,
)
from nowlab_models.methods.tsvr.member import TsvrMember
from nowlab_models.params import params_for

FIRST_ROUNDS = 5  # at a tuning; each later result adds one


@dataclass(frozen=True)
class PaperMember(Member):
    """An ensemble member that is a TSVR which pseudo-labels unlabeled rows for itself.

    The pseudo-labels carry over between fits, so the member must be given each result in turn.
    """

    slow: ClassVar[bool] = True
    tsvr: TsvrMember
    trained: HelpTrained
    unlabeled: Floats
    unlabeled_times: Floats

    @property
    def params(self) -> dict[str, Any]:
        """Returns the TSVR and help-training settings, as plain JSON values."""
        return self.tsvr.params | asdict(self.trained.settings) | {"helper": "neighbours"}

    @property
    def rows_used(self) -> int:
        """Returns the number of training rows that have a real label."""
        return len(self.trained.model.rows) - len(self.trained.pseudo_labels)

    @property
    def help_counts(self) -> tuple[int, int, int]:
        """Returns the numbers of updates, of pseudo-labels made, and of pseudo-labels kept."""
        made = self.trained.rounds_run
        return max(made - FIRST_ROUNDS, 0) + 1, made, len(self.trained.pseudo_labels)

    def predict(self, query: Query) -> float:
        """Returns the help-trained TSVR's estimate, in the target's unit."""
        return replace(self.tsvr, model=self.trained.model).predict(query)

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        """Returns a backtest prediction for each lab result in `steps`.

        Each comes from a refit on the trusted results that were known when its sample was drawn.
        """
        return np.array(
            [self.after(library, s.visible, 0).predict(Query.of(library, s.row)) for s in steps]
        )

    def fitted(self, library: Library) -> "PaperMember":
        """Returns a copy refitted on the library's trusted rows, with no new pseudo-label."""
        return self.after(library, np.flatnonzero(library.trusted), rounds=0)

    def follow(self, library: Library, steps: Sequence[Step]) -> tuple["PaperMember", Floats]:
        """Predicts each lab result in `steps`, and then refits with it and one more pseudo-label.

        Returns the final member and the predictions.
        """
        member, predicted = self, []
        for step in steps:
            predicted.append(member.predict_steps(library, [step])[0])
            member = member.after(library[: step.row + 1], step.trusted_after, rounds=1)
        return member, np.array(predicted)

    def after(self, library: Library, rows: Ints, rounds: int) -> "PaperMember":
        """Returns a copy refitted on these library rows, with `rounds` more pseudo-labels."""
        x, y = self.tsvr.training_rows(library, rows)
        labeled = library.sample_times[: rows[-1] + 1]
        trained = update_help_training(
            self.trained, x, y, self.unlabeled, self.unlabeled_times, labeled, rounds
        )
        return replace(self, trained=trained)

    def pseudo_labels(self, kept: bool) -> tuple[PseudoLabel, ...]:
        """Returns the current pseudo-labels in the target's unit.

        `kept` is copied to each one: it is false if lab results showed that they do harm.
        """
        return tuple(
            PseudoLabel(row.key, self.tsvr.warp.undo(row.value), row.round, row.confidence, kept)
            for row in self.trained.pseudo_labels
        )


def tune_paper_member(
    context: TuningContext, tsvr: TsvrMember, fixed: Mapping[str, Any]
) -> PaperMember:
    """Returns a member that help-trains the tuned `tsvr` with its first few pseudo-labels.

    `fixed` holds the settings that the user has set.
    """
    library, pool, pool_times = context.library, context.pool.features, context.pool.times
    settings = HelpSettings(**{"rounds": 20, **params_for(HelpSettings, fixed)})
    x, y = tsvr.training_rows(library, np.flatnonzero(library.trusted))
    first = replace(settings, rounds=min(FIRST_ROUNDS, settings.rounds))
    unlabeled = tsvr.space.points(pool)
    trained = help_train(x, y, unlabeled, tsvr.settings, first, pool_times)
    return PaperMember(tsvr, replace(trained, settings=settings), unlabeled, pool_times)
