"""TSVR as a member that learns from the drift GP's labels too, anew at each lab result."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nowlab_models.answers import PseudoLabel
from nowlab_models.contract import FOR_LEARNING
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.ensemble.composition import VARIANCE_MODEL, TuningContext
from nowlab_models.ensemble.drift_gp.member import DriftGp
from nowlab_models.ensemble.library import Library
from nowlab_models.ensemble.member import Member
from nowlab_models.methods.htsvr.filters import confident_rows
from nowlab_models.methods.htsvr.help_training import HelpSettings
from nowlab_models.methods.htsvr.paper_member import tune_paper_member
from nowlab_models.methods.tsvr.maths import fit_tsvr
from nowlab_models.methods.tsvr.member import TsvrMember, grid_for
from nowlab_models.methods.tsvr.tuning import tune_tsvr
from nowlab_models.params import params_for
from nowlab_models.preprocessing.training_inputs import Pool

PAPER_ONLY = frozenset({"rounds", "shortlist", "strategy", "evaluation", "seed"})
RUN_ROWS = 4  # of the pool, which are held out together since they may be alike


@dataclass(frozen=True, kw_only=True)
class HelpedMember(TsvrMember):
    """A TSVR that also learns from a GP's pseudo-labels for a pool of unlabeled rows.

    The GP also restates the real labels at today's level, which removes the drift since.
    """

    helper: DriftGp
    pool: Pool | None = field(metadata=FOR_LEARNING)  # None in a lean model
    neighbours: int  # of the auxiliary learner
    tuned_on: int  # the library's rows
    updates: int = 1
    labels: Floats = field(default_factory=lambda: np.empty(0))  # of the pool, warped
    passed: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def params(self) -> dict[str, Any]:
        """Returns the TSVR's parameters, with the helper's kind, pool size and neighbour count."""
        size = len(self.pool.times if self.pool else self.labels)
        own = {"helper": "gp", "pool": size, "neighbours": self.neighbours}
        return super().params | own

    @property
    def help_counts(self) -> tuple[int, int, int]:
        """Returns the counts of updates, of pseudo-labels tried in all, and of those now kept."""
        return self.updates, self.updates * len(self.labels), len(self.passed)

    def on(self, library: Library, rows: Ints) -> "HelpedMember":
        """Returns a copy fitted on these library rows, plus the confident pseudo-labels."""
        x, y, pool, labels = self.helped_rows(library, rows)
        passed = confident_rows(x, y, pool, labels, self.settings, self.neighbours)
        return replace(
            self,
            model=fit_tsvr(np.vstack([x, pool[passed]]), np.r_[y, labels[passed]], self.settings),
            learned=library.targets[rows],
            updates=max(len(library) - self.tuned_on, 0) + 1,
            labels=labels,
            passed=passed,
        )

    def helped_rows(self, library: Library, rows: Ints) -> tuple[Floats, Floats, Floats, Floats]:
        """Returns the training data (labeled x, labeled y, unlabeled x, pseudo-labels).

        A GP fitted on these library `rows` gives the pseudo-labels, and corrects the labeled y for
        drift up to the newest row's time. Both y and the pseudo-labels are warped.
        """
        if self.pool is None:
            raise ValueError("a lean model cannot learn")
        known = library[rows]
        helper, own = self.helper.fitted(known), known[-self.max_rows :]
        then = helper.predict_rows(own.features, own.times)
        features = np.vstack([own.features, self.pool.features])
        now = helper.predict_rows(features, np.full(len(features), known.times.max()))
        now[: len(own)] += own.targets - then
        x, y = self.space.points(features), self.warp.apply(now)
        return x[: len(own)], y[: len(own)], x[len(own) :], y[len(own) :]

    def pseudo_labels(self, kept: bool) -> tuple[PseudoLabel, ...]:
        """Returns the pool's pseudo-labels, each with a confidence from how well the TSVR fits it.

        A label is marked as kept if it passed the confidence check and `kept` is set.
        """
        if self.model is None or self.pool is None:
            return ()
        misses = self.model.predict(self.space.points(self.pool.features)) - self.labels
        passed = np.isin(np.arange(len(misses)), self.passed) & kept
        columns = self.pool.times, self.warp.undo(self.labels), np.exp(-np.abs(misses)), passed
        return tuple(
            PseudoLabel(time, value, self.updates, confidence, stays)
            for time, value, confidence, stays in zip(
                *(one.tolist() for one in columns), strict=True
            )
        )


def tune_htsvr_member(context: TuningContext, fixed: Mapping[str, Any]) -> Member:
    """Builds the help-trained member from the TSVR member that was tuned just before it.

    It retunes the TSVR's settings on held-out pseudo-labels of the GP. If `fixed` asks for the
    neighbours helper, it builds the paper's member instead. The plain TSVR is the fallback.
    """
    tsvr = next(one for one in context.members.values() if type(one) is TsvrMember)
    if fixed.get("helper", "neighbours" if PAPER_ONLY & set(fixed) else "gp") == "neighbours":
        return tune_paper_member(context, tsvr, fixed)
    gp, pool, library = context.members[VARIANCE_MODEL], context.pool, context.library
    assert isinstance(gp, DriftGp)
    settings = HelpSettings(**params_for(HelpSettings, fixed))
    picks = np.linspace(0, len(pool.times) - 1, min(settings.pool, len(pool.times))).astype(int)
    member = HelpedMember(
        tsvr.space,
        tsvr.warp,
        tsvr.settings,
        tsvr.max_rows,
        helper=replace(gp, has_variance=False),
        pool=Pool(pool.times[picks], pool.features[picks]),
        neighbours=settings.neighbours,
        tuned_on=len(library),
    )
    # Its settings are those with which it best foresees labels that it was not given.
    x, y, unlabeled, labels = member.helped_rows(library, np.flatnonzero(library.trusted))
    rows = np.arange(len(x) + len(unlabeled))
    held_out = (rows >= len(x)) & (rows // RUN_ROWS % 2 == 0)
    if held_out.sum() <= RUN_ROWS:
        return member
    split = rows[~held_out], rows[held_out]
    tuned = tune_tsvr(
        np.vstack([x, unlabeled]), np.r_[y, labels], [split], tsvr.settings, *grid_for(fixed)
    )
    return replace(member, settings=tuned.settings)
