"""The part of an ensemble that each lab result updates between tunings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.ensemble.composition import VARIANCE_MODEL
from nowlab_models.ensemble.drift_gp.member import DriftGp, RecentPosterior
from nowlab_models.ensemble.library import Library, Step, visible_rows
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.ensemble.outliers import OutlierDetector, corroborates, impute_censored
from nowlab_models.ensemble.prequential import PrequentialLog
from nowlab_models.ensemble.tuning import Tuning, recent_steps
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.training_inputs import read_lagged_inputs

VALIDATION_LOG_ROWS = 16  # results that each tuning predicts again, to compare it with the last


@dataclass(frozen=True)
class EnsembleState:
    tuning: Tuning
    library: Library
    members: dict[str, Member]
    log: PrequentialLog
    # The last results before the tuning, predicted again with its settings.
    validation_log: PrequentialLog

    @classmethod
    def start(
        cls,
        tuning: Tuning,
        library: Library,
        members: dict[str, Member],
        log: PrequentialLog | None,
    ) -> "EnsembleState":
        """The state just after a tuning. With no earlier log, the validation log starts one."""
        steps = recent_steps(library, VALIDATION_LOG_ROWS)
        gp = cast(DriftGp, members[VARIANCE_MODEL])
        posterior = gp.joint_prior(library).posterior(library, steps[0].row)
        predictions = [member.predict_steps(library, steps) for member in members.values()]
        validation_log = _entries(library, steps, predictions, posterior)
        if log is not None:
            log = log.trusting(library.labels.keys, library.trusted)
        return cls(tuning, library, members, log or validation_log, validation_log)

    @property
    def variance_model(self) -> DriftGp:
        """The GP whose variance scales every interval and checks every result."""
        return cast(DriftGp, self.members[VARIANCE_MODEL])

    def read(self, reader: HistoryReader, labels: Labels) -> Library:
        """Library rows for new results, not yet trusted."""
        times, lagged_inputs = read_lagged_inputs(self.tuning.preprocessor, reader, labels)
        features = np.array(
            [self.tuning.dynamics.features(lagged) for lagged in lagged_inputs], np.float32
        )
        return Library(labels, times, features, labels.values.copy(), np.zeros(len(labels), bool))

    def updated(self, arrivals: Library, quick: bool = False) -> "EnsembleState":
        """Predict each new result, check it for an outlier, then learn from it.

        With `quick`, slow members are fitted only once.
        """
        library = self.library + arrivals
        joint_prior = self.variance_model.joint_prior(library)
        posterior = joint_prior.posterior(library, len(self.library))
        library, steps = _check_in_turn(self.tuning.detector, library, posterior, len(self.library))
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
        log = log.trusting(library.labels.keys, library.trusted)
        return replace(self, library=library, members=members, log=log)

    def without(self, keys: Ints) -> "EnsembleState":
        """Forget results, except in the tuning and the pseudo-labels."""
        library = self.library[~np.isin(self.library.labels.keys, keys)]
        log = self.log[~np.isin(self.log.keys, keys)]
        if library.trusted.sum() < 4 or not log.trusted.any():
            return self  # nothing would be left; the worker decides what becomes of the model
        members = {name: member.fitted(library) for name, member in self.members.items()}
        return replace(self, library=library, members=members, log=log)


def _check_in_turn(
    detector: OutlierDetector, library: Library, posterior: RecentPosterior, first: int
) -> tuple[Library, list[Step]]:
    """Impute and check the rows from `first` on. One may corroborate the suspect before it."""
    labels, targets, trusted = library.labels, library.targets.copy(), library.trusted.copy()
    steps = []
    for row in range(first, len(library)):
        visible, given = visible_rows(labels, trusted, row), np.flatnonzero(trusted[:row])
        mean, gp_std = np.array(posterior.predict(row, given, targets))[:, None]
        label = labels[row : row + 1]
        targets[row] = impute_censored(label, mean, gp_std)[0]
        trusted[row] = not detector.flags(label, targets[row : row + 1], mean, gp_std)[0]
        if not trusted[row - 1]:
            miss = targets[row] - mean
            earlier_miss = targets[row - 1 : row] - posterior.predict(row - 1, given, targets)[0]
            if corroborates(earlier_miss, miss)[0]:
                trusted[row - 1] = True
                trusted[row] |= corroborates(miss, earlier_miss)[0]
        steps.append(Step(row, visible, np.flatnonzero(trusted[: row + 1])))
    return library.with_checks(targets, trusted), steps


def _entries(
    library: Library, steps: Sequence[Step], predictions: list[Floats], posterior: RecentPosterior
) -> PrequentialLog:
    """The log's rows for these steps, from each member's predictions (steps,)."""
    rows = library[np.array([step.row for step in steps])]
    latest = [step.visible[library.times[step.visible].argmax()] for step in steps]
    return PrequentialLog(
        keys=rows.labels.keys,
        times=rows.times.copy(),
        targets=rows.targets,
        trusted=rows.trusted,
        withheld=np.array([step.row - 1 - step.visible[-1] for step in steps]),
        predictions=np.column_stack(predictions),
        gp_stds=posterior.predict_steps(library, steps)[1],
        last_lab=library.targets[latest],
    )
