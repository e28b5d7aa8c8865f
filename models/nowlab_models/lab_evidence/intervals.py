"""Prediction intervals: the GP's standard deviation, scaled by a conformal quantile of errors."""

from dataclasses import dataclass, fields

import numpy as np

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.smoothing import smoothed
from nowlab_models.core.warp import Values, natural_zero
from nowlab_models.preprocessing.labels import Labels

LOG_ROWS = 150  # all memory of past errors ends here, so a rebuild need replay no more

# Chosen on the replay cases (docs/accuracy.md).
FORGETTING = 0.96  # a score's weight in the quantile shrinks by this factor with each result
DISAGREEMENT = 1.5  # the weight of the members' standard deviation beside the GP's
VOLATILITY_GAIN = 0.1  # of the moving average that follows the size of recent errors
VOLATILITY_POWER = 0.6  # below 1, so that the interval follows that average only in part
POWERS = np.array([0.0, 0.25, 0.5, 0.75])  # tried for the variance function
LEAST_FACTOR = 0.05  # for a lab that rounds so coarsely that most errors are nearly 0


def remembered(scored: Bools) -> Bools:
    """Returns a mask (n,) of the rows to keep: the newest LOG_ROWS, and the last scored row."""
    kept = np.arange(len(scored))[::-1] < LOG_ROWS
    kept[np.flatnonzero(scored)[-1:]] = True
    return kept


@dataclass(frozen=True)
class ErrorRecord:
    """One method's estimates for recent results, oldest first. Each field is (n,)."""

    labels: Labels
    scored: Bools  # False where a result was suspect, so that its error says nothing of the noise
    values: Floats
    targets: Floats  # the reported values, or a censored one's likeliest
    gp_stds: Floats  # the variance model's standard deviation
    member_stds: Floats  # that of its members about the estimate
    last_lab: Floats

    def __getitem__(self, which: slice | Bools) -> "ErrorRecord":
        return ErrorRecord(*(getattr(self, field.name)[which] for field in fields(self)))

    def __add__(self, later: "ErrorRecord") -> "ErrorRecord":
        """Returns this record followed by `later`, cut to the rows that `remembered` keeps."""
        pairs = ((getattr(self, f.name), getattr(later, f.name)) for f in fields(self)[1:])
        whole = ErrorRecord(self.labels + later.labels, *map(np.concatenate, pairs))
        return whole[remembered(whole.scored)]

    @property
    def errors(self) -> Floats:
        """Returns each estimate minus its lab value."""
        return self.values - self.targets

    @property
    def last_lab_errors(self) -> Floats:
        """Returns the errors that repeating the last lab value would have made."""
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

    def std(self, value: Values, gp_std: Values, member_std: Values) -> Values:
        """Returns the uncalibrated standard deviation of an estimate's error."""
        clipped = np.minimum(np.maximum(value, self.low), self.high)
        relative = (clipped - self.origin) / (self.middle - self.origin)
        std: Values = np.hypot(gp_std * relative**self.power, DISAGREEMENT * member_std)
        return std


@dataclass(frozen=True)
class Interval:
    variance_function: VarianceFunction
    factor: float  # half the interval, in standard deviations
    factor_90: float  # the same at 90% coverage, whatever the sensor's own

    def stds(self, record: ErrorRecord) -> Floats:
        """Returns the uncalibrated standard deviations (n,) of the record's estimates."""
        return self.variance_function.std(record.values, record.gp_stds, record.member_stds)


def calibrate(record: ErrorRecord, coverage: float, latest: int = 0) -> tuple[Interval, float]:
    """Fits the interval, value ± factor * std, that would have covered `coverage` of the results.

    Returns that interval, and a reference factor for 90% coverage. The reference leaves out the
    last `latest` results, and any widening for a recent run of large errors.
    """
    scored = record[record.scored]
    variance_function = _fit_variance_function(scored)
    stds = variance_function.std(scored.values, scored.gp_stds, scored.member_stds)
    scores = np.abs(scored.errors) / stds
    # Volatility rises after large errors and sinks in calm spells, faster than a quantile can.
    excess = np.minimum(scores / (scores.mean() or 1.0), 5.0) - 1
    volatility = (1 + smoothed(np.r_[0, excess], VOLATILITY_GAIN)) ** VOLATILITY_POWER
    scores /= volatility[:-1]

    def factor(share: float, count: int, most: float = np.inf) -> float:
        """Returns the half-width in stds that covers `share` of the first `count` scaled errors.

        It is multiplied by the volatility (the relative size of the latest errors), which is capped
        at `most`. The result is at least LEAST_FACTOR.
        """
        found = recent_quantile(scores[:count], share) * min(float(volatility[count]), most)
        return max(found, LEAST_FACTOR)

    earlier = max(int(record.scored[: -latest or None].sum()), 1)
    factors = factor(coverage, len(scores)), factor(0.9, len(scores))
    return Interval(variance_function, *factors), factor(0.9, earlier, 1.0)


def recent_quantile(scores: Floats, coverage: float) -> float:
    """Returns the conformal `coverage` quantile of `scores`, with older scores weighing less.

    With too few scores for that quantile, the tail is extrapolated.
    """
    memory = FORGETTING ** np.arange(len(scores))[::-1]
    order = np.argsort(scores)
    covered = np.cumsum(memory[order]) / (memory.sum() + 0.7)
    beyond = max(1.0, np.log1p(-coverage) / np.log1p(-covered[-1])) ** 0.7
    return float(np.interp(coverage, covered, scores[order]) * beyond)


def _fit_variance_function(record: ErrorRecord) -> VarianceFunction:
    """Fits how errors grow with the value, by choosing the most probable of POWERS."""
    targets = record.targets
    origin = natural_zero(targets, float(np.ptp(targets)) or 1.0)
    low, middle, high = np.quantile(targets, [0.1, 0.5, 1.0]).tolist()
    relative = (np.clip(record.values, low, high) - origin) / (middle - origin)
    scales = record.gp_stds * relative ** POWERS[:, None]
    # Laplace likelihood, so that one wild miss does not decide, and a prior near the middle.
    costs = len(relative) * np.log((np.abs(record.errors) / scales).mean(axis=1) + 1e-300)
    costs += np.log(scales).sum(axis=1) + ((POWERS - 0.3) / 0.3) ** 2 / 2
    return VarianceFunction(origin, low, middle, high, float(POWERS[costs.argmin()]))
