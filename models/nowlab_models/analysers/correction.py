"""Adjusts an estimate by what analysers have read lately, as a Gaussian process would."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, sqrt

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from nowlab_models.analysers.calibration import Calibration
from nowlab_models.analysers.readings import AnalyserReadings
from nowlab_models.answers import Adjustment, Estimate
from nowlab_models.contract import MAX_WINDOW, Model, Regressor
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import Rows, SensorSpec
from nowlab_models.preprocessing.alignment import joined_row
from nowlab_models.reasons import Code, Reason, duration

USED_READINGS = 6  # of each analyser; each costs one more estimate
SPIKE_STDS = 4.0
# Half-widths by which an analyser may differ from the model: its last reading, and its last three.
LONE_DISAGREEMENT, DISAGREEMENT = 2.0, 1.5


@dataclass(frozen=True)
class Analyser:
    name: str
    calibration: Calibration
    posted: AnalyserReadings | None  # None if its readings come in a tag
    verified: float  # the drawn time of the last lab result
    patience: float  # seconds in which the lab should have settled a disagreement

    @property
    def lookback(self) -> float:
        """Returns how many seconds of past readings an estimate uses."""
        tuning = self.calibration.tuning
        return max(USED_READINGS * tuning.interval, tuning.silence, self.patience)


@dataclass(frozen=True)
class _Residuals:
    """One analyser's calibrated readings minus the model's estimates, at their samples' times."""

    analyser: Analyser
    times: Floats
    values: Floats
    in_use: bool  # else it is stuck, and can only raise a doubt

    def without_spikes(self) -> "_Residuals":
        """Returns a copy without lone outliers.

        An outlier stays if the residual just before or after it is an outlier of the same sign.
        """
        tuning = self.analyser.calibration.tuning
        sides = np.trunc(self.values / (SPIKE_STDS * np.hypot(tuning.noise, tuning.error)))
        agree = sides[1:] * sides[:-1] > 0
        kept = (sides == 0) | (np.r_[agree, False] | np.r_[False, agree])[: len(sides)]
        return replace(self, times=self.times[kept], values=self.values[kept])

    def disagreement(self, half_width: float, factor: float) -> float:
        """Returns the analyser's reading minus the model's if that is too large, or else 0.

        Only residuals since the last lab sample count: the newest, or else the mean of the last
        three. The limit grows with the estimate's `half_width` and the analyser's noise. `factor`
        turns a standard deviation into a half-width.
        """
        noise = factor * self.analyser.calibration.tuning.noise
        recent = self.values[self.times > self.analyser.verified]
        if len(recent) and abs(recent[-1]) > LONE_DISAGREEMENT * np.hypot(half_width, noise):
            return float(recent[-1])
        kept = self.without_spikes()
        last = kept.values[kept.times > self.analyser.verified][-3:]
        far = len(last) and abs(last.mean()) > DISAGREEMENT * np.hypot(
            half_width, noise / sqrt(len(last))
        )
        return float(last.mean()) if far else 0.0


def extra_rows(model: Model, analysers: Sequence[Analyser]) -> int:
    """Returns how many samples the analysers' corrections need beyond the model's own window."""
    seconds = max((one.lookback + one.calibration.tuning.delay for one in analysers), default=0.0)
    return min(ceil(1.1 * seconds / model.period), MAX_WINDOW - model.window)


def corrections(
    model: Regressor,
    method: str,
    analysers: Sequence[Analyser],
    rows: Rows,
    tag_columns: Mapping[str, Floats],
    at: Ints,
    estimates: Sequence[Estimate],
    bias_shift: Callable[[float], float],
) -> list[Adjustment]:
    """Returns the adjustment that recent analyser readings make to each of the `estimates`.

    The estimates are for the rows `at`, and a `bad` one is not adjusted. `tag_columns` has the
    readings (n,) of each analyser that is a tag. `bias_shift` gives what serving adds to the
    model's bias at a time.
    """
    extra, target, found = extra_rows(model, analysers), model.spec.target, []
    known = dict(zip(at.tolist(), estimates, strict=True))

    def value_at(index: int) -> float:
        """Returns the model's value at a row, with the bias shift, clipped to the limits.

        The value is NaN if the estimate is `bad`. Each estimate is cached in `known`.
        """
        if index not in known:
            [known[index]] = model.estimate(rows, np.array([index]), method)
        value = known[index].before_limits + bias_shift(rows.times[index])
        return np.nan if known[index].status == "bad" else min(max(value, target.low), target.high)

    for index, estimate in zip(at.tolist(), estimates, strict=True):
        if estimate.status == "bad":
            found.append(Adjustment())
            continue
        past = slice(max(index - extra, 0), index + 1)
        times, residuals, reasons = rows.times[past], [], []
        for analyser in analysers:
            readings = _recent(
                analyser,
                model.spec,
                times,
                tag_columns[analyser.name][past] if analyser.name in tag_columns else None,
            )
            if trouble := _trouble(analyser, readings, float(times[-1])):
                reasons.append(trouble)
            tuning = analyser.calibration.tuning
            readings = readings.thinned(0.9 * tuning.interval)[-USED_READINGS:]
            if not analyser.calibration.drifting:
                sampled = readings.times - tuning.delay
                joined = [joined_row(times, time) for time in sampled.tolist()]
                values = np.array(
                    [value_at(past.start + at) if at >= 0 else np.nan for at in joined]
                )
                values = readings.values - analyser.calibration.offset - values
                sound = np.isfinite(values)
                residuals.append(_Residuals(analyser, sampled[sound], values[sound], not trouble))
        half = estimate.half_width + abs(bias_shift(times[-1]))
        found.append(_adjustment(model.spec, half, float(times[-1]), residuals, reasons))
    return found


def _recent(
    analyser: Analyser, spec: SensorSpec, times: Floats, column: Floats | None
) -> AnalyserReadings:
    """Returns the analyser's recent readings that had arrived by the last of `times`.

    `column` has the analyser's readings at `times` if they come in a tag. It is None if they are
    sent separately, and so are in `analyser.posted`.
    """
    readings, band = analyser.posted, analyser.calibration.tuning.dead_band
    if readings is None:
        assert column is not None
        readings = AnalyserReadings.of(spec.target, times, times, column, band)
    readings = readings.between(times[-1] - analyser.lookback, times[-1])
    return readings[readings.known <= times[-1]]


def _trouble(analyser: Analyser, readings: AnalyserReadings, time: float) -> Reason | None:
    """Returns the reason not to use the analyser at this time (stuck or drifting), or None."""
    name, calibration = analyser.name, analyser.calibration
    if not len(readings) or time - readings.times[-1] > calibration.tuning.silence:
        silence = duration(calibration.tuning.silence)
        message = f"{name} has given no new value for {silence} or more, so it is not used."
        return Code.ANALYSER_STUCK.reason(message, tag=name)
    if calibration.drifting:
        message = f"{name} has drifted from the lab. It is not used until its offset is steady."
        return Code.ANALYSER_DRIFT.reason(message, tag=name)
    return None


def _shift(residuals: list[_Residuals], time: float, variance: float) -> tuple[float, float]:
    """Estimates the model's error at `time` from the analysers' residuals, as a GP would.

    Returns that error, and the estimate's variance once it is corrected. `variance` is the one
    before. Its excess over the lab's scatter is taken as the model's error, of which one part fades
    with time and the other lasts. Where an analyser's residuals vary more than `variance`, the
    excess is taken as the analyser's own error.
    """
    best = min((one.analyser.calibration for one in residuals), key=lambda one: one.scatter)
    fading = min(best.tuning.error**2, variance)
    lasting = max(variance - best.scatter**2 - fading, 0.0)
    times, values = np.concatenate([np.array([one.times, one.values]) for one in residuals], axis=1)
    own = [
        calibration.offset_std**2
        + tuning.noise**2 * np.eye(len(one.times))
        + max(tuning.error**2 - variance, 0.0) * tuning.correlations(one.times, one.times)
        for one in residuals
        for calibration in [one.analyser.calibration]
        for tuning in [calibration.tuning]
    ]
    covariance = lasting + fading * best.tuning.correlations(times, times) + block_diag(*own)
    towards = lasting + fading * best.tuning.correlations(times, np.array([time]))[:, 0]
    weights = np.linalg.solve(covariance, towards)
    left = best.scatter**2 + lasting + fading - float(weights @ towards)
    # Only half of the gain is taken, since the scatter is of results that the model has learned.
    return float(weights @ values), (min(left, variance) + variance) / 2


def _adjustment(
    spec: SensorSpec,
    half_width: float,
    time: float,
    residuals: list[_Residuals],
    reasons: list[Reason],
) -> Adjustment:
    """Returns the shift and the change of interval that the analysers call for in one estimate.

    If all analysers agree with the model, the interval narrows. If one disagrees, the interval
    widens to cover both the model's value and the analyser's, and a reason is appended to
    `reasons`.
    """
    factor = float(ndtri(0.5 + spec.coverage / 2))
    used = [kept for one in residuals if one.in_use and len((kept := one.without_spikes()).times)]
    disagreements = {
        one.analyser.name: off for one in residuals if (off := one.disagreement(half_width, factor))
    }
    if not (used or disagreements):
        return Adjustment(tuple(reasons))
    shift, variance = _shift(used, time, (half_width / factor) ** 2) if used else (0.0, 0.0)
    for name, off in disagreements.items():
        message = (
            f"{name} reads {off:+.3g} from the model, beyond its offset, so one of them is wrong. "
            "A lab result will show which."
        )
        reasons.append(Code.ANALYSER_DISAGREES.reason(message, tag=name))
    if not disagreements:
        return Adjustment(
            tuple(reasons), shift, scale=factor * sqrt(variance) / (half_width or 1.0)
        )
    centres = 0.0, shift, *disagreements.values()
    return Adjustment(tuple(reasons), shift, shift - min(centres), max(centres) - shift)
