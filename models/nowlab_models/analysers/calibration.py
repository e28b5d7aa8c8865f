"""An analyser's offset from the lab, and whether that offset holds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nowlab_models.analysers.readings import AnalyserReadings
from nowlab_models.analysers.tuning import AnalyserTuning, Estimator
from nowlab_models.contract import Regressor
from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import History
from nowlab_models.preprocessing.alignment import MOMENTS, rows_around
from nowlab_models.preprocessing.labels import Labels

COMPARED_RESULTS = 30
FEWEST_COMPARED = 4
RECALIBRATING_RESULTS = 8  # that must agree on a new offset, before it is used again
NEAREST_READINGS = 4
NEAR_INTERVALS = 2.0
# Page's CUSUM and a test for trend, in standard deviations. Chosen on the simulated splitter.
ALLOWANCE, ALARM, TREND = 1.25, 3.5, 4.5
RECENT_RESULTS = 4


@dataclass(frozen=True)
class Calibration:
    tuning: AnalyserTuning
    offset: float  # how much higher than the lab it reads
    offset_std: float
    scatter: float  # of lab results about its calibrated readings
    compared: int  # lab results that the offset rests on
    drifting: bool
    changed: float | None  # the drawn time of the result that last showed a new offset


def estimator_of(model: Regressor, method: str, history: History) -> Estimator:
    def values(times: Floats) -> Floats:
        found = []
        for rows, at in rows_around(history, times, model.window, model.reach):
            distinct = np.unique(at[at >= 0])
            estimates = zip(distinct.tolist(), model.estimate(rows, distinct, method), strict=True)
            sound = {index: one.value for index, one in estimates if one.status != "bad"}
            found += [sound.get(index) for index in at.tolist()]
        return np.array(found, float)

    return values


def calibrate(
    tuning: AnalyserTuning,
    read: Callable[[float, float], AnalyserReadings],
    estimator: Estimator,
    labels: Labels,
    changed: float | None = None,
) -> Calibration | None:
    """Against trusted lab results in drawn order. `read` gives the readings of a time range.

    `changed` is that of the calibration before. It stands, unless its result has been withdrawn.
    """
    labels = labels[-COMPARED_RESULTS:]
    gaps = np.array(
        [
            _gap(tuning, read, estimator, *result)
            for result in zip(labels.drawn, labels.spans, labels.values, strict=True)
        ]
    )
    drawn, gaps = labels.drawn[np.isfinite(gaps)], gaps[np.isfinite(gaps)]
    if len(gaps) < FEWEST_COMPARED:
        return None
    # From successive differences, which neither a step nor a ramp inflates.
    steps = np.abs(np.diff(gaps))
    usual = np.sqrt(np.mean(np.minimum(steps, 3 * np.median(steps)) ** 2) / 2)
    scatter = max(float(usual), tuning.noise / 2) * (1 + 1 / len(gaps))
    kept = ~_lone(gaps / scatter)
    drawn, gaps = drawn[kept], gaps[kept]
    first = int(drawn.searchsorted(changed)) if changed is not None and changed in drawn else 0
    first += _last_change(gaps[first:] / scatter)
    if _has_trend(gaps[first:] / scatter):
        first = len(gaps) - 1
    steady = gaps[first:]
    drifting = first > 0 and len(steady) < RECALIBRATING_RESULTS
    # A drift that is too small to prove yet still makes the offset less sure.
    moved = (steady[-RECENT_RESULTS:].mean() - steady.mean()) ** 2 - scatter**2 / RECENT_RESULTS
    offset_std = float(np.sqrt(scatter**2 / len(steady) + max(moved, 0.0)))
    since = float(drawn[first]) if first else None
    return Calibration(
        tuning, float(steady.mean()), offset_std, scatter, len(steady), drifting, since
    )


def _gap(
    tuning: AnalyserTuning,
    read: Callable[[float, float], AnalyserReadings],
    estimator: Estimator,
    drawn: float,
    span: float,
    value: float,
) -> float:
    """The analyser less one lab result. The model only carries its readings to that sample."""
    near, parts = NEAR_INTERVALS * tuning.interval, int(np.clip(span / tuning.interval, 1, MOMENTS))
    moments = drawn - span * (np.arange(parts, 0, -1) - 0.5) / parts
    readings = read(drawn - span + tuning.delay - 1.5 * near, drawn + tuning.delay + near)
    readings = readings.thinned(max(tuning.interval, span / len(moments)) / 2)
    distances = np.abs(readings.times[:, None] - tuning.delay - moments).min(axis=1)
    readings = readings[np.sort(np.argsort(distances)[: NEAREST_READINGS + len(moments) - 1])]
    times = readings.times - tuning.delay
    every, places = np.unique(np.r_[times, moments], return_inverse=True)
    estimates = estimator(every)[places]
    residuals = readings.values - estimates[: len(times)]
    sound = np.isfinite(residuals)
    if sound.sum() > 2:
        spread = 4 * np.hypot(tuning.noise, tuning.error)
        sound &= np.abs(residuals - np.median(residuals[sound])) < spread
    if not sound.any():
        return np.nan
    weights = _kriging_weights(tuning, times[sound], moments)
    return float(weights @ residuals[sound] + estimates[len(times) :].mean() - value)


def _kriging_weights(tuning: AnalyserTuning, times: Floats, moments: Floats) -> Floats:
    """Those that sum to 1 and best give the model's mean error at the moments."""
    ratio = (tuning.noise / tuning.error) ** 2
    covariance = tuning.correlations(times, times) + ratio * np.eye(len(times))
    towards = tuning.correlations(times, moments).mean(axis=1)
    simple, level = np.linalg.solve(covariance, np.column_stack([towards, np.ones(len(times))])).T
    return np.asarray(simple + level * (1 - simple.sum()) / level.sum())


def _lone(gaps: Floats) -> Bools:
    """Which standardised gaps (n,) stand out from both neighbours. Those are the lab's errors."""
    before, after = gaps[1:-1] - gaps[:-2], gaps[1:-1] - gaps[2:]
    out = (before * after > 0) & (np.minimum(np.abs(before), np.abs(after)) > ALARM)
    return np.asarray(np.r_[False, out, False])


def _last_change(gaps: Floats) -> int:
    """The index from which standardised gaps (n,) have had one mean."""
    first, sums = 0, np.zeros(2)
    for at in range(1, len(gaps)):
        miss = (gaps[at] - gaps[first:at].mean()) / np.sqrt(1 + 1 / (at - first))
        sums = np.maximum(sums + np.array([miss, -miss]) - ALLOWANCE, 0.0)
        if sums.max() > ALARM:
            first, sums = at, np.zeros(2)
    return first


def _has_trend(gaps: Floats) -> bool:
    places = np.arange(len(gaps)) - (len(gaps) - 1) / 2
    return bool(abs(places @ gaps) > TREND * np.linalg.norm(places))
