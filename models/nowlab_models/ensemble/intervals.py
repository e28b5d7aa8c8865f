"""Prediction intervals: the GP's standard deviation, scaled by a conformal quantile of errors."""

from dataclasses import dataclass, fields
from math import hypot

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.core.smoothing import smoothed
from nowlab_models.ensemble.prequential import LOG_ROWS
from nowlab_models.ensemble.warp import natural_zero

# Chosen on the replay cases (docs/accuracy.md).
FORGETTING = 0.96  # a score's weight in the quantile shrinks by this factor with each result
STATUS_FORGETTING = 0.98  # slower for the status, lest a few large errors alone raise an alarm
DISAGREEMENT = 1.5  # the weight of the members' standard deviation beside the GP's
VOLATILITY_GAIN = 0.1  # of the moving average that follows the size of recent errors
VOLATILITY_POWER = 0.6  # below 1, so that the interval follows that average only in part
POWERS = np.array([0.0, 0.25, 0.5, 0.75])  # tried for the variance function
HEAVY_TAIL = 3.3  # a Laplace error's 90% quantile, in medians; it keeps a fault out of the norm
EXCUSED_WIDTH = 1.25  # times the usual; a still wider interval excuses no larger miss
CALMEST = 0.6  # times the usual; in a calm spell a smaller miss counts, as the interval is narrower
LEAST_FACTOR = 0.8  # for a lab that rounds so coarsely that most errors are nearly 0


@dataclass(frozen=True)
class ErrorRecord:
    """One method's estimates for recent results, oldest first. Each field is (n,)."""

    values: Floats
    targets: Floats
    gp_stds: Floats  # the variance model's standard deviation
    member_stds: Floats  # that of its members about the estimate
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
class VarianceFunction:
    """Errors that grow with the value, as ((value - origin) / (middle - origin)) ** power.

    The value is first clipped to [low, high].
    """

    origin: float
    low: float
    middle: float
    high: float
    power: float = 0.0

    def std(self, value: float, gp_std: float, member_std: float) -> float:
        """The uncalibrated standard deviation of an estimate's error."""
        clipped = min(max(value, self.low), self.high)
        relative = (clipped - self.origin) / (self.middle - self.origin)
        return hypot(gp_std * relative**self.power, DISAGREEMENT * member_std)


@dataclass(frozen=True)
class Interval:
    variance_function: VarianceFunction
    factor: float  # half the interval, in standard deviations
    # The rest is for the status. It is at 90% coverage, whatever the sensor's own.
    recent_factor: float
    usual_half_width: float  # over the whole record
    misses: Floats  # (n,) the record's errors, in half-widths of the long run or of a calm spell


def calibrate(record: ErrorRecord, coverage: float) -> Interval:
    """The factor with which value ± factor * std would have covered this share of results."""
    variance_function, misses = _fit_variance_function(record), np.abs(record.errors)
    columns = record.values.tolist(), record.gp_stds.tolist(), record.member_stds.tolist()
    stds = np.array(list(map(variance_function.std, *columns)))
    scores = misses / stds
    # Volatility rises after large errors and sinks in calm spells, faster than a quantile can.
    excess = np.minimum(scores / (scores.mean() or 1.0), 5.0) - 1
    volatility = (1 + smoothed(np.r_[0, excess], VOLATILITY_GAIN)) ** VOLATILITY_POWER
    factor = recent_quantile(scores / volatility[:-1], coverage, FORGETTING) * volatility[-1]
    recent = recent_quantile(scores / volatility[:-1], 0.9, STATUS_FORGETTING) * volatility[-1]
    usual = max(
        min(float(np.quantile(scores, 0.9)), HEAVY_TAIL * float(np.median(scores))), LEAST_FACTOR
    )
    excused = np.minimum(stds, EXCUSED_WIDTH * np.median(stds)) * volatility[:-1].clip(CALMEST, 1)
    return Interval(
        variance_function,
        max(float(factor), 0.05),
        float(recent),
        usual * float(np.median(stds)),
        record.errors / (usual * excused),
    )


def recent_quantile(scores: Floats, coverage: float, forgetting: float) -> float:
    """A conformal quantile in which old scores fade. With too few, the tail is extrapolated."""
    memory = forgetting ** np.arange(len(scores))[::-1]
    order = np.argsort(scores)
    covered = np.cumsum(memory[order]) / (memory.sum() + 0.7)
    beyond = max(1.0, np.log1p(-coverage) / np.log1p(-covered[-1])) ** 0.7
    return float(np.interp(coverage, covered, scores[order]) * beyond)


def _fit_variance_function(record: ErrorRecord) -> VarianceFunction:
    """The power of highest posterior density, given the recorded errors."""
    targets = record.targets
    origin = natural_zero(targets, float(np.ptp(targets)) or 1.0)
    low, middle, high = np.quantile(targets, [0.1, 0.5, 1.0]).tolist()
    relative = (np.clip(record.values, low, high) - origin) / (middle - origin)
    scales = record.gp_stds * relative ** POWERS[:, None]
    # Laplace likelihood, so that one wild miss does not decide, and a prior near the middle.
    costs = len(relative) * np.log((np.abs(record.errors) / scales).mean(axis=1) + 1e-300)
    costs += np.log(scales).sum(axis=1) + ((POWERS - 0.3) / 0.3) ** 2 / 2
    return VarianceFunction(origin, low, middle, high, float(POWERS[costs.argmin()]))
