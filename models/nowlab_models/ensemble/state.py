"""A tuned model taking in lab results, one after another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.ensemble.composition import VARIANCE_MODEL
from nowlab_models.ensemble.drift_gp.member import DriftGp, Tail
from nowlab_models.ensemble.library import Library, Step, visible_rows
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.ensemble.outliers import OutlierDetector, corroborates, impute_censored
from nowlab_models.ensemble.prequential import PrequentialLog
from nowlab_models.ensemble.tuning import Tuning, recent_steps
from nowlab_models.preprocessing.history_reader import HistoryReader
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.training_inputs import read_lagged_inputs

REHEARSED_ROWS = 16


@dataclass(frozen=True)
class EnsembleState:
    tuning: Tuning
    library: Library
    members: dict[str, Member]
    log: PrequentialLog
    rehearsal: (
        PrequentialLog  # the last results before the tuning, foreseen again with its settings
    )

    @classmethod
    def start(
        cls,
        tuning: Tuning,
        library: Library,
        members: dict[str, Member],
        log: PrequentialLog | None,
    ) -> "EnsembleState":
        """With no ledger to carry on, the rehearsal is the first evidence."""
        steps = recent_steps(library, REHEARSED_ROWS)
        tail = cast(DriftGp, members[VARIANCE_MODEL]).belief(library).tail(library, steps[0].row)
        predictions = [member.predict_steps(library, steps) for member in members.values()]
        rehearsal = _entries(library, steps, predictions, tail)
        if log is not None:
            log = log.trusting(library.labels.keys, library.trusted)
        return cls(tuning, library, members, log or rehearsal, rehearsal)

    @property
    def variance_model(self) -> DriftGp:
        """The member whose variance sizes every interval and judges every result."""
        return cast(DriftGp, self.members[VARIANCE_MODEL])

    def read(self, reader: HistoryReader, labels: Labels) -> Library:
        times, lagged_inputs = read_lagged_inputs(self.tuning.preprocessor, reader, labels)
        features = np.array(
            [self.tuning.dynamics.features(lagged) for lagged in lagged_inputs], np.float32
        )
        return Library(labels, times, features, labels.values.copy(), np.zeros(len(labels), bool))

    def taking(self, arrivals: Library, quick: bool = False) -> "EnsembleState":
        """Foresee, judge and learn each new result. `quick` fits slow members only once."""
        library = self.library + arrivals
        belief = self.variance_model.belief(library)
        tail = belief.tail(library, len(self.library))
        library, steps = _judge_in_turn(self.tuning.detector, library, tail, len(self.library))
        members, predictions = dict(self.members), []
        for name, member in self.members.items():
            if name == VARIANCE_MODEL:
                members[name], predicted = (
                    belief.fitted(library),
                    tail.predict_steps(library, steps)[0],
                )
            elif quick and member.slow:
                predicted = np.array([member.predict(Query.of(library, s.row)) for s in steps])
                members[name] = member.fitted(library)
            else:
                members[name], predicted = member.follow(library, steps)
            predictions.append(predicted)
        log = self.log + _entries(library, steps, predictions, tail)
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


def _judge_in_turn(
    detector: OutlierDetector, library: Library, tail: Tail, first: int
) -> tuple[Library, list[Step]]:
    labels, targets, trusted = library.labels, library.targets.copy(), library.trusted.copy()
    steps = []
    for row in range(first, len(library)):
        visible, given = visible_rows(labels, trusted, row), np.flatnonzero(trusted[:row])
        mean, spread = np.array(tail.predict(row, given, targets))[:, None]
        label = labels[row : row + 1]
        targets[row] = impute_censored(label, mean, spread)[0]
        trusted[row] = not detector.flags(label, targets[row : row + 1], mean, spread)[0]
        if not trusted[row - 1]:
            miss = targets[row] - mean
            earlier_miss = targets[row - 1 : row] - tail.predict(row - 1, given, targets)[0]
            if corroborates(earlier_miss, miss)[0]:
                trusted[row - 1] = True
                trusted[row] |= corroborates(miss, earlier_miss)[0]
        steps.append(Step(row, visible, np.flatnonzero(trusted[: row + 1])))
    return library.judged(targets, trusted), steps


def _entries(
    library: Library, steps: Sequence[Step], predictions: list[Floats], tail: Tail
) -> PrequentialLog:
    rows = library[np.array([step.row for step in steps])]
    latest = [step.visible[library.times[step.visible].argmax()] for step in steps]
    return PrequentialLog(
        keys=rows.labels.keys,
        times=rows.times.copy(),
        targets=rows.targets,
        trusted=rows.trusted,
        withheld=np.array([step.row - 1 - step.visible[-1] for step in steps]),
        predictions=np.column_stack(predictions),
        spreads=tail.predict_steps(library, steps)[1],
        last_lab=library.targets[latest],
    )
