"""Moves an estimate by what analysers have read lately, as a Gaussian process would."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, sqrt

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from nowlab_models.analysers.calibration import Calibration
from nowlab_models.analysers.readings import AnalyserReadings
from nowlab_models.answers import Estimate
from nowlab_models.contract import MAX_WINDOW, Model, Regressor
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import Rows, SensorSpec
from nowlab_models.preprocessing.alignment import joined_row
from nowlab_models.reasons import Code, Reason, duration

USED_READINGS = 6  # of each analyser; each costs one more estimate
SPIKE_STDS = 4.0
DISAGREEMENT = 1.5  # half-widths of the model, by which the analysers may differ from it


@dataclass(frozen=True)
class Analyser:
    name: str
    calibration: Calibration
    posted: AnalyserReadings | None  # None if a tag holds its readings

    @property
    def lookback(self) -> float:
        """Seconds of readings that an estimate looks at."""
        tuning = self.calibration.tuning
        return max(USED_READINGS * tuning.interval, tuning.silence)


@dataclass(frozen=True)
class _Residuals:
    """One analyser's calibrated readings less the model's estimates, at their samples' times."""

    analyser: Analyser
    times: Floats
    values: Floats


def extra_rows(model: Model, analysers: Sequence[Analyser]) -> int:
    """How many samples `corrected` needs before the model's own window."""
    seconds = max((one.lookback + one.calibration.tuning.delay for one in analysers), default=0.0)
    return min(ceil(1.1 * seconds / model.period), MAX_WINDOW - model.window)


def corrected(
    model: Regressor,
    method: str,
    analysers: Sequence[Analyser],
    rows: Rows,
    held: Mapping[str, Floats],
    at: Ints,
    estimates: Sequence[Estimate],
) -> list[Estimate]:
    """The model's estimates at these rows. `held` are the columns (n,) of the analysers' tags."""
    extra, found = extra_rows(model, analysers), []
    known = {index: _value(one) for index, one in zip(at.tolist(), estimates, strict=True)}

    def value_at(index: int) -> float:
        if index not in known:
            known[index] = _value(model.estimate(rows, np.array([index]), method)[0])
        return known[index]

    for index, estimate in zip(at.tolist(), estimates, strict=True):
        if estimate.status == "bad":
            found.append(estimate)
            continue
        past = slice(max(index - extra, 0), index + 1)
        times, seen, reasons = rows.times[past], [], []
        for one in analysers:
            readings = one.posted
            if readings is None:
                readings = AnalyserReadings.of(
                    model.spec.target, times, times, held[one.name][past]
                )
            readings = readings.between(times[-1] - one.lookback, times[-1])
            readings = readings[readings.known <= times[-1]]
            if trouble := _trouble(one, readings, float(times[-1])):
                reasons.append(trouble)
                continue
            tuning = one.calibration.tuning
            readings = readings.thinned(0.9 * tuning.interval)[-USED_READINGS:]
            joined = [joined_row(times, time) for time in (readings.times - tuning.delay).tolist()]
            values = [value_at(past.start + row) if row >= 0 else np.nan for row in joined]
            seen.append(_residuals(one, readings, np.array(values)))
        estimate = replace(estimate, reasons=(*estimate.reasons, *reasons))
        seen = [one for one in seen if len(one.times)]
        found.append(_moved(model.spec, estimate, float(times[-1]), seen) if seen else estimate)
    return found


def _value(estimate: Estimate) -> float:
    return np.nan if estimate.value is None or estimate.status == "bad" else estimate.value


def _trouble(analyser: Analyser, readings: AnalyserReadings, time: float) -> Reason | None:
    name, calibration = analyser.name, analyser.calibration
    if not len(readings) or time - readings.times[-1] > calibration.tuning.silence:
        silence = duration(calibration.tuning.silence)
        message = f"{name} has given no new value for {silence} or more, so it is not used."
        return Code.ANALYSER_STUCK.reason(message, tag=name)
    if calibration.drifting:
        message = f"{name} has drifted from the lab. It is not used until its offset is steady."
        return Code.ANALYSER_DRIFT.reason(message, tag=name)
    return None


def _residuals(analyser: Analyser, readings: AnalyserReadings, estimates: Floats) -> _Residuals:
    """A lone spike is left out. So is a step, until a second reading bears it out."""
    tuning = analyser.calibration.tuning
    values = readings.values - analyser.calibration.offset - estimates
    times, values = readings.times[np.isfinite(values)], values[np.isfinite(values)]
    spread = SPIKE_STDS * np.hypot(tuning.noise, tuning.error)
    agree = np.abs(np.diff(values)) < spread
    kept = (np.r_[agree, False] | np.r_[False, agree])[: len(values)] | (np.abs(values) < spread)
    return _Residuals(analyser, times[kept] - tuning.delay, values[kept])


def _moved(spec: SensorSpec, estimate: Estimate, time: float, seen: list[_Residuals]) -> Estimate:
    """What the interval holds beyond the lab's scatter is the model's error, which they can see."""
    assert estimate.value is not None
    factor, half = float(ndtri(0.5 + spec.coverage / 2)), estimate.half_width
    best = min((one.analyser.calibration for one in seen), key=lambda one: one.scatter)
    total, passing = (half / factor) ** 2, best.tuning.error**2
    lasting = max(total - best.scatter**2 - passing, 0.0)
    times, values = np.concatenate([np.array([one.times, one.values]) for one in seen], axis=1)
    own = [
        calibration.offset_std**2 + calibration.tuning.noise**2 * np.eye(len(one.times))
        for one in seen
        for calibration in [one.analyser.calibration]
    ]
    covariance = lasting + passing * best.tuning.correlations(times, times) + block_diag(*own)
    towards = lasting + passing * best.tuning.correlations(times, np.array([time]))[:, 0]
    weights = np.linalg.solve(covariance, towards)
    shift, reasons = float(weights @ values), estimate.reasons
    left = factor * sqrt(min(best.scatter**2 + lasting + passing - float(weights @ towards), total))
    ends = estimate.value + shift - left, estimate.value + shift + left
    worst = max(seen, key=lambda one: abs(one.values[-3:].mean()))
    gap, calibration = float(worst.values[-3:].mean()), worst.analyser.calibration
    noise = factor * calibration.tuning.noise / sqrt(len(worst.values[-3:]))
    if abs(gap) > DISAGREEMENT * np.hypot(half, noise):
        name = worst.analyser.name
        message = (
            f"{name} reads {gap:+.3g} from the model, beyond its offset, so one of them is wrong. "
            "A lab result will show which."
        )
        reasons = (*reasons, Code.ANALYSER_DISAGREES.reason(message, tag=name))
        sides = estimate.value, estimate.value + gap
        ends = min(*sides, ends[0] + half) - half, max(*sides, ends[1] - half) + half

    def limited(number: float) -> float:
        return min(max(number, spec.target.low), spec.target.high)

    why = estimate.explanation
    return replace(
        estimate,
        value=limited(estimate.value + shift),
        lower=limited(ends[0]),
        upper=limited(ends[1]),
        reasons=reasons,
        bias=None if estimate.bias is None else estimate.bias + shift,
        heading=None if estimate.heading is None else limited(estimate.heading + shift),
        explanation=why and replace(why, lab_correction=why.lab_correction + shift),
    )
