"""An analyser's delay and noise, from how its readings differ from the model's estimates.

A reading at t is m(t - delay) + e(t - delay) + offset + noise. There m is the model's estimate, and
e is its error: a first-order process that only the lab and the analyser can see.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.ndimage import median_filter

from nowlab_models.analysers.readings import AnalyserReadings
from nowlab_models.core.arrays import Floats

Estimator = Callable[[Floats], Floats]  # the model's values at ascending times, or NaN

FEWEST_READINGS, TUNED_READINGS = 12, 96
LONGEST_DELAY = 7200.0  # seconds, or two of its intervals if that is more
DELAY_STEPS = 11
MEMORIES = 2.0, 6.0, 20.0, 60.0  # of the model's error, in the analyser's intervals
NOISE_SHARES = 0.03, 0.1, 0.25, 0.5, 0.75, 0.9  # of the residuals' variance
SPIKE_STDS = 5.0
STUCK_INTERVALS = 4.0


@dataclass(frozen=True)
class AnalyserTuning:
    """An analyser's timing in seconds, and its noise as standard deviations of the target."""

    interval: float  # between the readings that are used
    silence: float  # with no new value for longer, it is stuck
    delay: float
    noise: float
    error: float  # of the model, as this analyser shows it
    memory: float  # the time constant of that error
    readings: int  # that it rests on
    dead_band: float = 0.0  # of its tag

    def correlations(self, times: Floats, others: Floats) -> Floats:
        """Returns the correlations (times, others) of the model's errors at two sets of times."""
        return np.exp(-np.abs(times[:, None] - others) / self.memory)


def tune_analyser(
    every: AnalyserReadings,
    estimator: Estimator,
    period: float,
    spacing: float,
    delay: float | None,
) -> AnalyserTuning | None:
    """Fits the analyser's delay and noise by maximum likelihood, from its newest readings.

    Returns None if the readings are too few. They are thinned to one in `spacing` seconds. A given
    `delay` is kept. Otherwise multiples of the sampling `period` are tried: first widely spaced
    ones, then some close to the best.
    """
    readings = every.thinned(spacing)[-TUNED_READINGS:]
    if len(readings) < FEWEST_READINGS:
        return None
    interval, times = float(np.median(np.diff(readings.times))), readings.times
    if delay is None:
        longest = max(LONGEST_DELAY, 2 * interval, period) / period
        tried = period * np.unique(np.r_[0, np.geomspace(1, longest, DELAY_STEPS).round()])
        if (rough := _best_fit(readings, estimator, tried, interval)) is None:
            return None
        at = int(tried.searchsorted(rough.delay))
        ends = tried[max(at - 1, 0)], tried[min(at + 1, len(tried) - 1)]
        tried = np.unique(np.r_[period * (np.linspace(*ends, 6) / period).round(), rough.delay])
    else:
        tried = np.array([delay])
    if (fit := _best_fit(readings, estimator, tried, interval)) is None:
        return None
    gaps = np.diff(every.between(times[0], times[-1]).times)
    usual = max(STUCK_INTERVALS * np.median(gaps), 2 * np.quantile(gaps, 0.9))
    silence = float(usual + np.median(readings.known - times))
    noise, error = np.sqrt(fit.variance * np.array([fit.share, 1 - fit.share])).tolist()
    return AnalyserTuning(interval, silence, fit.delay, noise, error, fit.memory, len(times))


class _DelayFit(NamedTuple):
    cost: float
    delay: float
    variance: float
    memory: float
    share: float


def _best_fit(
    readings: AnalyserReadings, estimator: Estimator, delays: Floats, interval: float
) -> _DelayFit | None:
    """Returns the delay and noise settings that best explain the readings, trying all `delays`.

    A reading counts only if it is no spike, and the model has an estimate for it at every delay.
    Returns None if too few readings count.
    """
    wanted, places = np.unique(readings.times[:, None] - delays, return_inverse=True)
    residuals = readings.values[:, None] - estimator(wanted)[places].reshape(-1, len(delays))
    sound = np.isfinite(residuals.sum(axis=1))
    if sound.sum() >= FEWEST_READINGS:
        calmest = np.median(np.abs(np.diff(residuals[sound], axis=0)), axis=0).argmin()
        sound[sound] = ~_spikes(residuals[sound, calmest])
    if sound.sum() < FEWEST_READINGS:
        return None
    return min(
        _fit(readings.times[sound], residuals[sound], delays, memory * interval, share)
        for memory, share in product(MEMORIES, NOISE_SHARES)
    )


def _spikes(residuals: Floats) -> np.ndarray:
    """Marks the residuals that lie far from the median of their neighbours."""
    misses = np.abs(residuals - median_filter(residuals, 5, mode="mirror"))
    return np.asarray(misses > SPIKE_STDS * np.median(np.abs(np.diff(residuals))))


def _fit(
    times: Floats, residuals: Floats, delays: Floats, memory: float, noise_share: float
) -> _DelayFit:
    """Returns the likeliest of `delays` with its cost and variance, for one noise setting.

    `residuals` (n, delays) are the readings less the model's values at each delay, and the cost is
    their negative restricted log likelihood (REML). `noise_share` of their variance is white noise.
    The rest is the model's error, whose time constant is `memory` seconds.
    """
    count = len(times)
    covariance = (1 - noise_share) * np.exp(-np.abs(times[:, None] - times) / memory)
    factor = cho_factor(covariance + noise_share * np.eye(count))
    weights = cho_solve(factor, np.ones(count))
    centred = residuals - weights @ residuals / weights.sum()
    variances = (centred * cho_solve(factor, centred)).sum(axis=0) / (count - 1) + 1e-200
    best = int(variances.argmin())
    volume = np.log(np.diag(factor[0])).sum() + np.log(weights.sum()) / 2
    cost = (count - 1) / 2 * np.log(variances[best]) + volume
    return _DelayFit(float(cost), float(delays[best]), float(variances[best]), memory, noise_share)
