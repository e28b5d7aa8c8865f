"""The part of an ensemble that each lab result updates between tunings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.ensemble.arrivals import check_arrivals, without_unproven_shift
from nowlab_models.ensemble.composition import VARIANCE_MODEL
from nowlab_models.ensemble.drift_gp.member import DriftGp, RecentPosterior
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.ensemble.prequential import PrequentialLog
from nowlab_models.ensemble.tuning import Tuning, recent_steps
from nowlab_models.gains.model import GainFit
from nowlab_models.gains.risk import GainRisk
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.training_inputs import read_lagged_inputs

VALIDATION_LOG_ROWS = 16  # results that each tuning predicts again, to compare it with the last


@dataclass(frozen=True)
class EnsembleState:
    tuning: Tuning
    library: Library
    gain_fit: GainFit
    members: dict[str, Member]
    log: PrequentialLog
    # The last results before the tuning, predicted again with its settings.
    validation_log: PrequentialLog

    @classmethod
    def start(
        cls,
        tuning: Tuning,
        library: Library,
        gain_fit: GainFit,
        members: dict[str, Member],
        earlier: "EnsembleState | None",
    ) -> "EnsembleState":
        """The state just after a tuning. With no earlier one, the validation log starts the log."""
        steps = recent_steps(library, VALIDATION_LOG_ROWS)
        gp = cast(DriftGp, members[VARIANCE_MODEL])
        posterior = gp.joint_prior(library).posterior(library, steps[0].row)
        predictions = [member.predict_steps(library, steps) for member in members.values()]
        validation_log = _entries(library, steps, predictions, posterior)
        log = validation_log
        if earlier is not None:
            # A member may leave at a tuning. One that joins starts with the main GP's record.
            names = list(earlier.members)
            columns = [names.index(one if one in names else VARIANCE_MODEL) for one in members]
            log = replace(earlier.log, predictions=earlier.log.predictions.take(columns, axis=1))
            log = log.distrusting(library.labels.keys[~library.trusted])
        return cls(tuning, library, gain_fit, members, log, validation_log)

    @property
    def variance_model(self) -> DriftGp:
        """The GP whose variance scales every interval and checks every result."""
        return cast(DriftGp, self.members[VARIANCE_MODEL])

    @cached_property
    def last_drawn(self) -> float:
        """Of the results that it has learned from."""
        return float(self.library.times[self.library.trusted].max())

    def present_scores(self, rows: Library) -> Floats:
        """The rows' z-scores (n, tags). A governed input has only its response to show."""
        model = self.tuning.gain_model
        scores = rows.features[:, : len(self.tuning.preprocessor.spec.inputs)].astype(float)
        scores[:, model.tags[model.governed]] = rows.responses[:, model.governed]
        return scores

    def read(self, reader: HistoryReader, labels: Labels) -> Library:
        """Library rows for new results, not yet trusted."""
        times, lagged_inputs = read_lagged_inputs(self.tuning.preprocessor, reader, labels)
        rows = Library.of(labels, times, np.zeros(len(labels), bool))
        return rows.with_inputs(self.tuning.dynamics, lagged_inputs)

    def updated(self, arrivals: Library, quick: bool = False) -> "EnsembleState":
        """Predict each new result, check it for an outlier, then learn from it.

        With `quick`, slow members are fitted only once.
        """
        if not self.tuning.gain_model.governed.any():
            return self._learned(arrivals, quick, None)._with_new_gains()
        # Each result moves the governed gains, and so what is left for the members to learn.
        state, size = self, len(arrivals) if quick else 1
        for row in range(0, len(arrivals), size):
            some = arrivals[row : row + size].with_gains(state.gain_fit.gains)
            state = state._learned(some, quick, state.gain_fit.risk)._with_new_gains()
        return state

    def _with_new_gains(self) -> "EnsembleState":
        gain_fit = self.tuning.gain_model.fit(self.library.observations)
        if not self.tuning.gain_model.governed.any():
            return replace(self, gain_fit=gain_fit)
        library = self.library.with_gains(gain_fit.gains)
        members = {name: member.fitted(library) for name, member in self.members.items()}
        return replace(self, library=library, gain_fit=gain_fit, members=members)

    def _learned(self, arrivals: Library, quick: bool, risk: GainRisk | None) -> "EnsembleState":
        library = self.library + arrivals
        joint_prior = self.variance_model.joint_prior(library)
        posterior = joint_prior.posterior(library, len(self.library))
        library, steps = check_arrivals(
            self.tuning.detector,
            library,
            posterior,
            len(self.library),
            risk,
            self.tuning.gain_model.spot_allowance,
            [
                one
                for one in self.members.values()
                if isinstance(one, DriftGp) and not one.has_variance
            ],
        )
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

    def without(self, keys: Ints) -> "EnsembleState":
        """Forget results, except in the tuning and the pseudo-labels."""
        library = self.library[~np.isin(self.library.labels.keys, keys)]
        log = self.log[~np.isin(self.log.keys, keys)]
        if library.trusted.sum() < 4 or not log.trusted.any():
            return self  # nothing would be left; the worker decides what becomes of the model
        library = without_unproven_shift(library)
        log = log.distrusting(library.labels.keys[~library.trusted])
        members = {name: member.fitted(library) for name, member in self.members.items()}
        return replace(self, library=library, members=members, log=log)._with_new_gains()


def _entries(
    library: Library, steps: Sequence[Step], predictions: list[Floats], posterior: RecentPosterior
) -> PrequentialLog:
    """The log's rows for these steps, from each member's predictions (steps,)."""
    rows = library[np.array([step.row for step in steps])]
    latest = [step.visible[library.times[step.visible].argmax()] for step in steps]
    return PrequentialLog(
        keys=rows.labels.keys,
        times=rows.times.copy(),
        targets=rows.values,
        trusted=np.array([step.trusted_after[-1] == step.row for step in steps]),
        withheld=np.array([step.row - 1 - step.visible[-1] for step in steps]),
        predictions=np.column_stack(predictions)
        + (rows.governed + [step.offset for step in steps])[:, None],
        gp_stds=posterior.predict_steps(library, steps)[1],
        last_lab=library.values[latest],
    )
