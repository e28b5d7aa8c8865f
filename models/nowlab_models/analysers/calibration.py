"""Measures an analyser's offset from the lab, and checks whether that offset is drifting."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nowlab_models.analysers.readings import AnalyserReadings
from nowlab_models.analysers.tuning import AnalyserTuning, Estimator
from nowlab_models.contract import Regressor
from nowlab_models.core.arrays import Floats
from nowlab_models.data import History, Tag
from nowlab_models.lab_evidence.filter import FAR
from nowlab_models.lab_evidence.verdicts import UNKNOWN_LEVEL, review
from nowlab_models.preprocessing.alignment import MOMENTS, rows_around
from nowlab_models.preprocessing.labels import Labels

COMPARED_RESULTS = 30
FEWEST_COMPARED = 4
RECALIBRATING_RESULTS = 8  # that must agree on a new offset, before it is used again
NEAREST_READINGS = 4
NEAR_INTERVALS = 2.0
RECENT_RESULTS = 4


@dataclass(frozen=True)
class Calibration:
    tuning: AnalyserTuning
    offset: float  # how much higher than the lab it reads
    offset_std: float
    scatter: float  # of lab results about its calibrated readings
    compared: int  # lab results that the offset rests on
    drifting: bool


def estimator_of(model: Regressor, method: str, history: History) -> Estimator:
    """Returns a function that gives the model's values at ascending times.

    The value is NaN at a time that has no sample, or whose estimate is `bad`.
    """

    def values(times: Floats) -> Floats:
        """Returns the model's value at each time, or NaN with no sample or a `bad` estimate."""
        found, ready = [], model
        for rows, at in rows_around(history, times, model.window, model.reach):
            ready = model.recalling(history, float(rows.times.min(initial=np.inf)), ready)
            distinct = np.unique(at[at >= 0])
            estimates = zip(distinct.tolist(), ready.estimate(rows, distinct, method), strict=True)
            sound = {index: one.value for index, one in estimates if one.status != "bad"}
            found += [sound.get(index) for index in at.tolist()]
        return np.array(found, float)

    return values


def calibrate(
    tuning: AnalyserTuning,
    read: Callable[[float, float], AnalyserReadings],
    estimator: Estimator,
    labels: Labels,
) -> Calibration | None:
    """Measures an analyser's offset from the lab, and whether that offset is drifting.

    The offset is the mean of reading minus result, over the trusted results since the offset last
    shifted. The analyser is `drifting` if a shift has under RECALIBRATING_RESULTS results after it,
    or if the newest differences are in doubt. Returns None if too few results can be compared.
    `labels` are in drawn order, and `read` gives the analyser's readings in a time range.
    """
    labels = labels[-COMPARED_RESULTS:]
    differences = np.array(
        [
            _gap(tuning, read, estimator, *result)
            for result in zip(labels.drawn, labels.spans, labels.values, strict=True)
        ]
    )
    labels, differences = labels[np.isfinite(differences)], differences[np.isfinite(differences)]
    if len(differences) < FEWEST_COMPARED:
        return None
    # From successive differences, which neither a step nor a ramp inflates.
    steps = np.abs(np.diff(differences))
    usual = np.sqrt(np.mean(np.minimum(steps, 3 * np.median(steps)) ** 2) / 2)
    scatter = max(float(usual), tuning.noise / 2) * (1 + 1 / len(differences))
    covariance = scatter**2 * (np.eye(len(differences)) + UNKNOWN_LEVEL)
    # Nothing follows an analyser's drift, so a smaller step than a model's counts as a shift.
    means = labels.values + differences - np.median(differences)
    judgement = review(Tag(""), labels, means, covariance, far=FAR / 2)
    trusted, offsets = judgement.trusted(), judgement.offsets()
    steady = differences[trusted & (np.abs(offsets - offsets[-1]) < 1e-6 * scatter)]
    drifting = bool(offsets.any() and len(steady) < RECALIBRATING_RESULTS)
    drifting = drifting or judgement.unsettled or not trusted[-1]
    # A drift that is too small to prove yet still makes the offset less sure.
    moved = (steady[-RECENT_RESULTS:].mean() - steady.mean()) ** 2 - scatter**2 / RECENT_RESULTS
    offset_std = float(np.sqrt(scatter**2 / len(steady) + max(moved, 0.0)))
    return Calibration(tuning, float(steady.mean()), offset_std, scatter, len(steady), drifting)


def _gap(
    tuning: AnalyserTuning,
    read: Callable[[float, float], AnalyserReadings],
    estimator: Estimator,
    drawn: float,
    span: float,
    value: float,
) -> float:
    """Returns the analyser's reading minus one lab result, or NaN if no reading is near in time.

    The analyser seldom samples just when the lab does. So its reading for that time is the model's
    estimate, plus a weighted mean of how far the nearest readings lay from the model. `drawn`,
    `span` and `value` are the lab result's.
    """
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
    """Returns weights for the model's errors at `times`, to predict its mean error at `moments`.

    The weights sum to 1, as in ordinary kriging.
    """
    ratio = (tuning.noise / tuning.error) ** 2
    covariance = tuning.correlations(times, times) + ratio * np.eye(len(times))
    towards = tuning.correlations(times, moments).mean(axis=1)
    simple, level = np.linalg.solve(covariance, np.column_stack([towards, np.ones(len(times))])).T
    return np.asarray(simple + level * (1 - simple.sum()) / level.sum())
