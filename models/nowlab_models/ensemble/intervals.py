"""Intervals that follow the model's own doubt, sized by its recent misses."""

from dataclasses import dataclass, fields
from math import hypot

import numpy as np
from scipy.signal import lfilter

from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.prequential import LOG_ROWS
from nowlab_models.ensemble.warp import natural_zero

FORGETTING = 0.98
DISAGREEMENT = 1.5  # how much the members' scatter counts beside the model's own spread
MOOD_GAIN = 0.1
MOOD_POWER = 0.6
LEVEL_POWERS = np.array([0.0, 0.25, 0.5, 0.75])
USUAL_RESULTS = 60


@dataclass(frozen=True)
class ErrorRecord:
    """One method's estimates for recent results, oldest first."""

    values: Floats
    targets: Floats
    spreads: Floats  # the model's own standard deviation
    scatters: Floats  # that of its members about the estimate
    last_lab: Floats

    def __add__(self, later: "ErrorRecord") -> "ErrorRecord":
        pairs = ((getattr(self, f.name), getattr(later, f.name)) for f in fields(self))
        return ErrorRecord(*(np.concatenate(pair)[-LOG_ROWS:] for pair in pairs))

    @property
    def errors(self) -> Floats:
        return self.values - self.targets

    @property
    def last_lab_errors(self) -> Floats:
        return self.last_lab - self.targets


@dataclass(frozen=True)
class Growth:
    """Many lab values scatter more when they are large: as the level to a learned power."""

    origin: float
    low: float
    middle: float
    high: float
    power: float = 0.0

    def std(self, value: float, spread: float, scatter: float) -> float:
        level = (min(max(value, self.low), self.high) - self.origin) / (self.middle - self.origin)
        return hypot(spread * level**self.power, DISAGREEMENT * scatter)


@dataclass(frozen=True)
class Interval:
    growth: Growth
    factor: float  # half the interval, in units of doubt
    usual_std: float


def calibrate(record: ErrorRecord, coverage: float) -> Interval:
    growth, misses = _growth(record), np.abs(record.errors)
    columns = record.values.tolist(), record.spreads.tolist(), record.scatters.tolist()
    stds = np.array(list(map(growth.std, *columns)))
    scores = misses / stds
    # The mood rises after large misses and sinks in calm spells, faster than a quantile can.
    surprise = np.minimum(scores / (scores.mean() or 1.0), 5.0) - 1
    mood = (1 + lfilter([MOOD_GAIN], [1, MOOD_GAIN - 1], np.r_[0, surprise])) ** MOOD_POWER
    factor = recent_quantile(scores / mood[:-1], coverage) * mood[-1]
    return Interval(growth, max(float(factor), 0.05), float(np.median(stds[-USUAL_RESULTS:])))


def recent_quantile(scores: Floats, coverage: float) -> float:
    """A conformal quantile in which old scores fade. With too few, the tail is extrapolated."""
    memory = FORGETTING ** np.arange(len(scores))[::-1]
    order = np.argsort(scores)
    covered = np.cumsum(memory[order]) / (memory.sum() + 0.7)
    beyond = max(1.0, np.log1p(-coverage) / np.log1p(-covered[-1])) ** 0.7
    return float(np.interp(coverage, covered, scores[order]) * beyond)


def _growth(record: ErrorRecord) -> Growth:
    targets = record.targets
    origin = natural_zero(targets, float(np.ptp(targets)) or 1.0)
    low, middle, high = np.quantile(targets, [0.1, 0.5, 1.0]).tolist()
    levels = (np.clip(record.values, low, high) - origin) / (middle - origin)
    scales = record.spreads * levels ** LEVEL_POWERS[:, None]
    # Laplace likelihood, so that one wild miss does not decide, and a prior near the middle.
    costs = len(levels) * np.log((np.abs(record.errors) / scales).mean(axis=1) + 1e-300)
    costs += np.log(scales).sum(axis=1) + ((LEVEL_POWERS - 0.3) / 0.3) ** 2 / 2
    return Growth(origin, low, middle, high, float(LEVEL_POWERS[costs.argmin()]))
