"""An analyser's delay and noise, from how its readings differ from the model's estimates.

A reading at t is m(t - delay) + e(t - delay) + offset + noise. There m is the model's estimate, and
e is its error: a first-order process that only the lab and the analyser can see.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.ndimage import median_filter

from nowlab_models.analysers.readings import AnalyserReadings
from nowlab_models.core.arrays import Floats

Estimator = Callable[[Floats], Floats]  # the model's values at ascending times, or NaN

FEWEST_READINGS, TUNED_READINGS = 12, 96
LONGEST_DELAY = 7200.0  # seconds, or two of its intervals if that is more
DELAY_STEPS = 16
MEMORIES = 2.0, 6.0, 20.0, 60.0  # of the model's error, in the analyser's intervals
NOISE_SHARES = 0.03, 0.1, 0.25, 0.5, 0.75, 0.9  # of the residuals' variance
SPIKE_STDS = 5.0
STUCK_INTERVALS = 4.0


@dataclass(frozen=True)
class AnalyserTuning:
    """Times are seconds, and sizes are standard deviations in the target's unit."""

    interval: float  # between the readings that are used
    silence: float  # with no new value for longer, it is stuck
    delay: float
    noise: float
    error: float  # of the model, as this analyser shows it
    memory: float  # the time constant of that error
    readings: int  # that it rests on

    def correlations(self, times: Floats, others: Floats) -> Floats:
        """Of the model's error, as (times, others)."""
        return np.exp(-np.abs(times[:, None] - others) / self.memory)


def tune_analyser(
    every: AnalyserReadings,
    estimator: Estimator,
    period: float,
    spacing: float,
    delay: float | None,
) -> AnalyserTuning | None:
    """By maximum likelihood, on readings at least `spacing` apart. None with too few of them."""
    readings = every.thinned(spacing)[-TUNED_READINGS:]
    if len(readings) < FEWEST_READINGS:
        return None
    interval, times = float(np.median(np.diff(readings.times))), readings.times
    delays = np.array([delay], float)
    if delay is None:
        longest = max(LONGEST_DELAY, 2 * interval)
        delays = np.arange(
            0, longest + period / 2, period * np.ceil(longest / DELAY_STEPS / period)
        )
    residuals = readings.values[:, None] - _delayed(estimator, times, delays, period)
    sound = np.isfinite(residuals.sum(axis=1))
    if sound.sum() >= FEWEST_READINGS:
        calmest = np.median(np.abs(np.diff(residuals[sound], axis=0)), axis=0).argmin()
        sound[sound] = ~_spikes(residuals[sound, calmest])
    if sound.sum() < FEWEST_READINGS:
        return None
    fits = [
        (*_fit(times[sound], residuals[sound], memory * interval, share), memory * interval, share)
        for memory, share in product(MEMORIES, NOISE_SHARES)
    ]
    _, variance, best, memory, share = min(fits)
    gaps = np.diff(every.between(times[0], times[-1]).times)
    usual = max(STUCK_INTERVALS * np.median(gaps), 2 * np.quantile(gaps, 0.9))
    silence = float(usual + np.median(readings.known - times))
    noise, error = np.sqrt(variance * np.array([share, 1 - share])).tolist()
    return AnalyserTuning(interval, silence, float(delays[best]), noise, error, memory, len(times))


def _delayed(estimator: Estimator, times: Floats, delays: Floats, period: float) -> Floats:
    """The estimates (times, delays). Many delays are interpolated on one grid."""
    wanted = times[:, None] - delays
    if len(delays) == 1:
        return estimator(wanted[:, 0])[:, None]
    step = delays[1]
    cells = np.floor((wanted - times[0]) / step + 1e-6)
    grid = times[0] + step * np.unique([cells, cells + (step > period)])
    return np.asarray(np.interp(wanted, grid, estimator(grid)))


def _spikes(residuals: Floats) -> np.ndarray:
    misses = np.abs(residuals - median_filter(residuals, 5, mode="mirror"))
    return np.asarray(misses > SPIKE_STDS * np.median(np.abs(np.diff(residuals))))


def _fit(times: Floats, residuals: Floats, memory: float, share: float) -> tuple[float, float, int]:
    """The restricted cost, variance and column of the residuals (n, delays) that fit best."""
    count = len(times)
    covariance = (1 - share) * np.exp(-np.abs(times[:, None] - times) / memory)
    factor = cho_factor(covariance + share * np.eye(count))
    weights = cho_solve(factor, np.ones(count))
    centred = residuals - weights @ residuals / weights.sum()
    variances = (centred * cho_solve(factor, centred)).sum(axis=0) / (count - 1) + 1e-200
    best = int(variances.argmin())
    volume = np.log(np.diag(factor[0])).sum() + np.log(weights.sum()) / 2
    return float((count - 1) / 2 * np.log(variances[best]) + volume), float(variances[best]), best
