"""Training data for every method in the registry, chosen by what its record says that it needs."""

from dataclasses import dataclass, replace
from functools import cached_property
from io import BytesIO

import joblib
import numpy as np

from nowlab_models.contract import Source, TrainingData
from nowlab_models.data import BatchLayout, Rows
from nowlab_models.method import Method
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.registry import METHODS, train
from nowlab_models.serialization import from_plain, to_plain
from tests.models import simulated
from tests.support import plants

PLANT = simulated.simulate()
COUNT = 40  # of its results that a model is trained on


@dataclass(frozen=True, eq=False)
class MethodCase:
    method: Method
    data: TrainingData
    later: TrainingData  # the same, once more labels have come
    rows: Rows  # to ask about
    at: np.ndarray
    truth: np.ndarray  # the target or the class at those rows

    def __str__(self):
        return self.method.name + ("-batch" if self.data.spec.batch else "")

    @cached_property
    def model(self):
        return train(self.data)

    def answers(self, model, rows=None, at=None):
        rows, at = self.rows if rows is None else rows, self.at if at is None else np.asarray(at)
        if self.method.classifies:
            return model.diagnose(rows, at)
        return model.estimate(rows, at, self.method.name)

    def numbers(self, model):
        """(value, lower, upper) for each row."""
        return np.array([(one.value, one.lower, one.upper) for one in self.answers(model)], float)


def stored_and_loaded(model):
    file = BytesIO()
    joblib.dump(to_plain(model), file)
    file.seek(0)
    return from_plain(joblib.load(file))


def _regression(method, spec, rows, results, count, at, truth, source=None):
    data = TrainingData(spec, MemoryHistory(rows), results[:count], source=source)
    return MethodCase(method, data, replace(data, results=results[: count + 8]), rows, at, truth)


def _continuous(method):
    spec, at = simulated.spec_for(method.name), PLANT.after(COUNT, 60)
    return _regression(method, spec, PLANT.rows, PLANT.results, COUNT, at, PLANT.truth[at])


def _new_mode(method):
    old, old_quality = plants.mode(300, 0)
    source = Source(MemoryHistory(old), plants.lab_results(old, old_quality, range(0, 300, 3)))
    rows, quality = plants.mode(300, 1, level=20.5)
    results, at = plants.lab_results(rows, quality, range(10, 240, 10)), np.arange(240, 300)
    spec = plants.spec_for(method.name)
    return _regression(method, spec, rows, results, 14, at, quality[at], source)


def _batches(method):
    rows, results = plants.batch_run(62, 0, lines=2)
    del results[1:23]  # with no unlabeled batches, a semi-supervised method would use later ones
    source = None
    if method.needs.source:
        old, old_results = plants.batch_run(40, 1, level=61)
        source = Source(MemoryHistory(old), old_results)
    at = np.array([np.flatnonzero(rows.batches == result.batch)[-1] for result in results[28:]])
    truth = np.array([result.value for result in results[28:]])
    spec = plants.spec_for(method.name, batch=BatchLayout())
    return _regression(method, spec, rows, results, 20, at, truth, source)


def _faults(method):
    rows, at = plants.faulty(0), np.r_[0:200:10, 220:300:8, 520:600:8]
    labels = plants.fault_marks(rows)
    data = TrainingData(plants.spec_for(method.name), MemoryHistory(rows), fault_labels=labels[1:])
    truth = np.repeat(["normal", "leak", "shake"], [20, 10, 10])
    return MethodCase(method, data, replace(data, fault_labels=labels), plants.faulty(1), at, truth)


def _cases_of(method):
    if method.classifies:
        return [_faults(method)]
    return [_new_mode(method) if method.needs.source else _continuous(method), _batches(method)]


CASES = [case for method in METHODS.values() for case in _cases_of(method)]
