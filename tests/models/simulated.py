"""A small simulated plant for the tests of the lab-trained methods."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter

from nowlab_models.contract import TrainingData
from nowlab_models.data import LabResult, Rows, SensorSpec, Tag
from nowlab_models.preprocessing.memory_history import MemoryHistory
from nowlab_models.registry import train

TAGS = ("feed", "heat", "twin", "idle", "setpoint")
FEED, HEAT, TWIN, IDLE, SETPOINT = range(5)
PERIOD = 600.0
DEAD_ROWS = 5


@dataclass(frozen=True)
class Plant:
    rows: Rows
    truth: np.ndarray
    results: list[LabResult]

    def learn(self, count, method="auto", results=None, spec=None, **data):
        results = self.results[:count] if results is None else results
        return train(TrainingData(spec or spec_for(method), self.history, results, **data))

    @property
    def history(self):
        return MemoryHistory(self.rows)

    def after(self, count, rows=10):
        """The rows just after the last of so many results became known."""
        first = self.rows.times.searchsorted(self.results[count - 1].known)
        return np.arange(first, first + rows)

    def with_readings(self, where, tag, value):
        values = self.rows.values.copy()
        values[where, tag] = value
        return replace(self, rows=Rows(self.rows.times, values))

    def with_result(self, index, **changes):
        results = list(self.results)
        results[index] = replace(results[index], **changes)
        return replace(self, results=results)


def spec_for(method="auto", **settings):
    settings.setdefault("target", Tag("quality"))
    return SensorSpec(tuple(map(Tag, TAGS)), method=method, **settings)


def wander(random, count, memory):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=count))


def simulate(results=80, every=10, delay=6, seed=0):
    """Quality follows feed after a dead time, and heat at once. Twin copies heat."""
    random, count = np.random.default_rng(seed), results * every + 140
    feed, heat, idle = (wander(random, count, 0.85) for _ in range(3))
    twin = heat + 0.3 * random.normal(size=count)
    setpoint = np.where(np.arange(count) // 150 % 2, 5.0, 6.0)
    values = np.column_stack([100 + 5 * feed, 60 + 2 * heat, twin, idle, setpoint])
    drift = 0.3 * wander(random, count, 0.997)
    truth = 20 + 2 * np.roll(feed, DEAD_ROWS) + np.tanh(heat) + drift
    times = 1.7e9 + PERIOD * np.arange(count)
    labs = [
        LabResult(row, times[row], times[row] + delay * PERIOD, truth[row] + random.normal(0, 0.1))
        for row in range(40, 40 + results * every, every)
    ]
    return Plant(Rows(times, values), truth, labs)


def numbers(model, plant, at, method=None):
    """(value, lower, upper) for each row."""
    estimates = model.estimate(plant.rows, np.asarray(at), method or model.spec.method)
    return np.array([(e.value, e.lower, e.upper) for e in estimates], dtype=float)


def codes(estimate):
    return {(reason.code, reason.tag) for reason in estimate.reasons}
