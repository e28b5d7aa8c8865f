"""The part of an ensemble that each lab result updates between tunings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.metrics import median
from nowlab_models.ensemble.composition import VARIANCE_MODEL
from nowlab_models.ensemble.drift_gp.member import DriftGp, JointPrior, RecentPosterior
from nowlab_models.ensemble.judging import REOPENED_RESULTS, LibraryJudge
from nowlab_models.ensemble.library import MAX_WITHHELD, Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.ensemble.prequential import PrequentialLog
from nowlab_models.ensemble.tuning import Tuning, recent_steps
from nowlab_models.gains.model import GainFit
from nowlab_models.lab_evidence.routine import ROUTINE_RESULTS
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.training_inputs import read_lagged_inputs

VALIDATION_LOG_ROWS = 16  # results that each tuning predicts again, to compare it with the last


@dataclass(frozen=True)
class EnsembleState:
    """An ensemble's tuning, with the library, gains, members and log that results update."""

    tuning: Tuning
    library: Library
    gain_fit: GainFit
    members: dict[str, Member]
    log: PrequentialLog
    # The last results before the tuning, predicted again with its settings.
    validation_log: PrequentialLog
    settled: int  # the library's first rows, whose verdicts stand until the next tuning

    @classmethod
    def start(
        cls,
        tuning: Tuning,
        library: Library,
        gain_fit: GainFit,
        members: dict[str, Member],
        earlier: "EnsembleState | None",
    ) -> "EnsembleState":
        """Returns the state just after a tuning, which it tests on the newest results.

        Those results are predicted again, into `validation_log`. The log of errors carries on from
        the `earlier` state, or starts from that test if there is no earlier state.
        """
        steps = recent_steps(library, min(VALIDATION_LOG_ROWS, int(library.own.sum())))
        gp = cast(DriftGp, members[VARIANCE_MODEL])
        posterior = gp.joint_prior(library).posterior(library, steps[0].row - MAX_WITHHELD)
        predictions = [member.predict_steps(library, steps) for member in members.values()]
        validation_log = _entries(library, steps, predictions, posterior)
        log = validation_log
        if earlier is not None:
            # A member may leave at a tuning. One that joins starts with the main GP's record.
            names = list(earlier.members)
            columns = [names.index(one if one in names else VARIANCE_MODEL) for one in members]
            log = replace(earlier.log, predictions=earlier.log.predictions.take(columns, axis=1))
            log = log.distrusting(library.labels.keys[~library.trusted])
        settled = len(library) - REOPENED_RESULTS
        return cls(tuning, library, gain_fit, members, log, validation_log, settled)

    @property
    def variance_model(self) -> DriftGp:
        """Returns the main GP, whose variance scales every interval and checks every result."""
        return cast(DriftGp, self.members[VARIANCE_MODEL])

    @property
    def breadths(self) -> dict[str, float]:
        """Returns each member's count of training rows divided by the library's, by member name.

        A member that uses only the library gets 0.
        """
        return {
            name: (one.rows_used or 0) / len(self.library) for name, one in self.members.items()
        }

    @cached_property
    def last_drawn(self) -> float:
        """Returns when the newest trusted result was drawn."""
        return float(self.library.times[self.library.trusted].max())

    @cached_property
    def usual_gp_std(self) -> float:
        """Returns the median of the main GP's standard deviation at recent lab results."""
        return median(self.log.gp_stds[-ROUTINE_RESULTS:])

    def present_scores(self, rows: Library) -> Floats:
        """Returns each row's z-scores (n, tags) at its own sample, with no lags.

        An input that acts only through its gain has no feature, so its delayed reading is used.
        """
        model = self.tuning.gain_model
        scores = rows.features[:, : len(self.tuning.preprocessor.spec.inputs)].astype(float)
        scores[:, model.tags[model.governed]] = rows.responses[:, model.governed]
        return scores

    def read(self, reader: HistoryReader, labels: Labels) -> Library:
        """Reads new results' inputs, and returns library rows that are not yet trusted."""
        times, lagged_inputs = read_lagged_inputs(self.tuning.preprocessor, reader, labels)
        odd = self.tuning.preprocessor.profile.odd(reader.samples(labels)[1])
        rows = Library.of(labels, times, np.zeros(len(labels), bool), odd)
        timing = self.tuning.timing.variances(self.tuning.preprocessor, reader, labels)
        return replace(rows, timing=timing).with_inputs(self.tuning.dynamics, lagged_inputs)

    def updated(self, arrivals: Library, quick: bool = False) -> "EnsembleState":
        """Returns the state after each new result has been predicted, judged and learned.

        The gains are refitted too. With `quick`, slow members are fitted only once.
        """
        if not self.tuning.gain_model.governed.any():
            return self._learned(arrivals, quick)._with_new_gains()
        # Each result moves the governed gains, and so what is left for the members to learn.
        state, size = self, len(arrivals) if quick else 1
        for row in range(0, len(arrivals), size):
            some = arrivals[row : row + size].with_gains(state.gain_fit.gains)
            state = state._learned(some, quick)._with_new_gains()
        return state

    def _with_new_gains(self) -> "EnsembleState":
        """Returns a copy with the gains refitted on the library.

        If any input is governed, the members are refitted too, on the targets less the governed
        inputs' new effect.
        """
        gain_fit = self.tuning.gain_model.fit(self.library.observations)
        if not self.tuning.gain_model.governed.any():
            return replace(self, gain_fit=gain_fit)
        library = self.library.with_gains(gain_fit.gains)
        members = {name: member.fitted(library) for name, member in self.members.items()}
        return replace(self, library=library, gain_fit=gain_fit, members=members)

    def judge(self, library: Library, prior: JointPrior) -> LibraryJudge:
        """Returns verdicts (sound, wrong or shifted) on the library's rows from index `settled` on.

        Earlier rows' verdicts are fixed. The uncertainty of the linear gains is allowed for, so
        that a step test's result is not taken as wrong.
        """
        rows = library[self.settled :]
        allowances = (self.tuning.gain_model.spot_allowance * (rows.labels.spans == 0)) ** 2
        if self.tuning.gain_model.governed.any():
            allowances += [self.gain_fit.risk.excess(responses) for responses in rows.responses]
        target = self.tuning.preprocessor.spec.target
        gps = [one for one in self.members.values() if isinstance(one, DriftGp)]
        return LibraryJudge.of(target, library, prior, self.settled, allowances, lambda: gps[1:])

    def _learned(self, arrivals: Library, quick: bool) -> "EnsembleState":
        """Returns a copy that has judged the new results, and learned them with the same gains.

        Every member predicts each result before learning it, and the predictions are logged.
        """
        state, library = self, self.library + arrivals
        joint_prior = self.variance_model.joint_prior(library)
        for judged, steps in self.judge(library, joint_prior).arrivals(len(self.library)):
            state = state._followed(judged, steps, joint_prior, quick)
        return state

    def _followed(
        self, library: Library, steps: list[Step], joint_prior: JointPrior, quick: bool
    ) -> "EnsembleState":
        """Returns a copy whose members have predicted new results, and been refitted on `library`.

        Each of `steps` is one new result, and the predictions are added to the log. With `quick`, a
        slow member predicts them all from its present fit.
        """
        posterior = joint_prior.posterior(library, steps[0].row - MAX_WITHHELD)
        members, predictions = dict(self.members), []
        for name, member in self.members.items():
            if name == VARIANCE_MODEL:
                members[name] = joint_prior.fitted(library)
                predicted = posterior.predict_steps(library, steps)[0]
            elif quick and member.slow:
                predicted = np.array([member.predict(Query.of(library, s.row)) for s in steps])
                members[name] = member.fitted(library)
            else:
                members[name], predicted = member.follow(library, steps)
            predictions.append(predicted)
        log = self.log + _entries(library, steps, predictions, posterior)
        log = log.distrusting(library.labels.keys[~library.trusted])
        return replace(self, library=library, members=members, log=log)

    def without_withdrawn_suspects(self, seen: Labels) -> "EnsembleState":
        """Returns a copy without the suspect results since retracted, corrected or confirmed.

        `seen` are the results as they are now. No member has learned a suspect result, so no member
        is refitted.
        """
        kept = self.library.trusted | self.library.labels.unchanged_in(seen)
        if kept.all():
            return self
        return replace(self, library=self.library[kept], settled=int(kept[: self.settled].sum()))

    def without(self, keys: Ints) -> "EnsembleState":
        """Returns the state without these results, and with the rest judged and fitted anew.

        The tuning and the pseudo-labels stay as they are. If too few trusted results would be left,
        the state is returned unchanged.
        """
        kept = ~np.isin(self.library.labels.keys, keys)
        library, settled = self.library[kept], int(kept[: self.settled].sum())
        log = self.log[~np.isin(self.log.keys, keys)]
        if library.trusted[:settled].sum() < 2 or not log.trusted.any():
            return self  # nothing would be left; the worker decides what becomes of the model
        state = replace(self, settled=min(settled, len(library) - 1))
        library = state.judge(library, self.variance_model.joint_prior(library)).library()
        log = log.distrusting(library.labels.keys[~library.trusted])
        members = {name: member.fitted(library) for name, member in self.members.items()}
        return replace(state, library=library, members=members, log=log)._with_new_gains()


def _entries(
    library: Library, steps: Sequence[Step], predictions: list[Floats], posterior: RecentPosterior
) -> PrequentialLog:
    """Returns a new log with one row for each step, from each member's predictions (steps,).

    The governed inputs' effect and the expected level shift are added to the predictions.
    """
    rows = library[np.array([step.row for step in steps])]
    latest = [step.visible[library.times[step.visible].argmax()] for step in steps]
    return PrequentialLog(
        labels=rows.labels,
        targets=rows.values,
        trusted=np.array([step.scored for step in steps]),
        withheld=np.array([step.row - 1 - step.visible[-1] for step in steps]),
        predictions=np.column_stack(predictions)
        + (rows.governed + [step.offset for step in steps])[:, None],
        gp_stds=posterior.predict_steps(library, steps)[1],
        last_lab=library.values[latest],
    )
