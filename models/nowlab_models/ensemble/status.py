"""The reasons that an estimate may be wrong."""

from dataclasses import dataclass
from math import inf

import numpy as np

from nowlab_models.answers import Reason, Status
from nowlab_models.core.arrays import Floats
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.combination import Combination
from nowlab_models.ensemble.tuning import Tuning
from nowlab_models.preprocessing.preprocessor import LaggedInputs
from nowlab_models.preprocessing.screening import FROZEN, IMPOSSIBLE, MISSING, SPIKE, STOPPED

IMPORTANT_SHARE = 0.1
CRIPPLING_SHARE = 0.6
STALE_PERIODS = 10
RANGE_MARGIN = 0.1  # of the range seen
OVERDUE_INTERVALS = 4.0
NOVEL_MISFIT = 2.0  # times the usual high misfit
NOVEL_ODDNESS = 9.0  # squared surprise of each tag given the others, averaged by importance
WORTH_SAMPLING = 1.3  # times the usual spread
WIDE_INTERVAL = 1.6  # times the usual width

SAMPLE_NOW = Reason(
    "sample_now", "Few lab results resemble this; a sample now would teach the most.", "good"
)
SHORT_HISTORY = Reason("short_history", "Earlier samples that the estimate needs are missing.")
MOSTLY_CENSORED = Reason(
    "mostly_censored", "Most recent lab results are only bounds, so the level is a guess."
)
BEYOND_LIMITS = Reason(
    "beyond_limits", "The whole interval lay outside the target's limits, and was moved to them."
)
BEHIND_LAST_LAB = Reason("behind_last_lab", "Repeating the last lab value has done better lately.")


@dataclass(frozen=True)
class LabRoutine:
    """What is usual for this sensor's lab and for its doubt."""

    latest_lab: float  # drawn time
    lab_interval: float
    lab_delay: float
    usual_spread: float = inf  # of the model's own standard deviation
    censored: bool = False  # most recent results are bounds, not values


class StatusChecker:
    def __init__(self, spec: SensorSpec, tuning: Tuning, routine: LabRoutine) -> None:
        profile, shares = tuning.preprocessor.profile, tuning.ranking.shares
        margin = RANGE_MARGIN * np.maximum(profile.seen_high - profile.seen_low, profile.scale)
        self.routine = routine
        self._spec, self._profile, self._shares = spec, profile, shares
        self._period, self._lags = tuning.preprocessor.grid.period, tuning.preprocessor.grid.lags
        self._low, self._high = profile.seen_low - margin, profile.seen_high + margin
        self._important = shares >= min(IMPORTANT_SHARE, 0.7 * shares.max())
        self._tap_variances = tuning.ranking.tap_variances
        self._doubt = tuning.ranking.effects**2 / np.diag(profile.precision)

    def refusal(self, lagged: LaggedInputs) -> tuple[Reason, ...]:
        """Why no estimate can be made; empty when one can."""
        if lagged.states[0] == STOPPED and self._spec.running is not None:
            name = self._spec.running.name
            return (Reason("not_running", f"{name} says that the plant is stopped.", "bad", name),)
        if lagged.states.all() and (lagged.last_good > self._stale_ages()).all():
            blind = Reason("no_inputs", "No input has a usable reading.", "bad")
            return (blind, *self._bad_readings(lagged))
        return ()

    def added_variance(self, lagged: LaggedInputs) -> float:
        """What guessing bad readings and absent rows adds to the estimate's variance."""
        variance = self._gap_variance(lagged)
        if lagged.states.any():
            variance += float(self._doubt @ np.minimum(lagged.last_good / self._profile.hold, 1.0))
        return variance

    def reasons(self, lagged: LaggedInputs, spread: float) -> list[Reason]:
        found = self._bad_readings(lagged) if lagged.states.any() else []
        found += self._unusual_readings(lagged)
        if self._gap_variance(lagged) > spread**2:
            found.append(SHORT_HISTORY)
        routine = self.routine
        age = lagged.time - routine.latest_lab
        if age > OVERDUE_INTERVALS * routine.lab_interval + routine.lab_delay:
            usual = duration(routine.lab_interval)
            message = f"The last lab sample is {duration(age)} old; one comes every {usual}."
            found.append(Reason("lab_overdue", message))
        if routine.censored:
            found.append(MOSTLY_CENSORED)
        if spread > WORTH_SAMPLING * routine.usual_spread:
            found.append(SAMPLE_NOW)
        return found

    def _gap_variance(self, lagged: LaggedInputs) -> float:
        return 0.0 if self._tap_variances is None else float(self._tap_variances @ lagged.gaps)

    def _stale_ages(self) -> Floats:
        return np.minimum(self._profile.hold, STALE_PERIODS * self._period)

    def _bad_readings(self, lagged: LaggedInputs) -> list[Reason]:
        found = []
        for tag in np.flatnonzero(lagged.states).tolist():
            name, age = self._spec.inputs[tag].name, lagged.last_good[tag]
            code, what = _complaint(lagged.states[tag], lagged.raw[tag])
            held = age <= self._profile.hold[tag]
            remedy = "its last good reading is used" if held else "it is inferred from other tags"
            found.append(
                Reason(code, f"{name} {what}; {remedy}.", self._severity(lagged, tag), name)
            )
            silent = min(age, self._lags[~lagged.gaps].max())
            if code == "missing" and silent > STALE_PERIODS * self._period:
                message = f"{name} has had no good reading for {duration(silent)} or more."
                found.append(Reason("stale", message, found[-1].severity, name))
        bad, lost = lagged.states > 0, lagged.last_good > self._stale_ages()
        if bad.all() or self._shares[lost].sum() >= CRIPPLING_SHARE:
            found.append(Reason("inputs_lost", "Most of what it relies on is unusable.", "bad"))
        elif self._shares[bad].sum() >= 2 * IMPORTANT_SHARE and not self._important[bad].any():
            found.append(Reason("inputs_lost", "Many minor tags are unusable at once."))
        return found

    def _severity(self, lagged: LaggedInputs, tag: int) -> Status:
        return "uncertain" if self._important[tag] or lagged.states[tag] == IMPOSSIBLE else "good"

    def _unusual_readings(self, lagged: LaggedInputs) -> list[Reason]:
        profile, found = self._profile, []
        outside = (lagged.raw < self._low) | (lagged.raw > self._high)
        for tag in np.flatnonzero(outside & (lagged.states == 0)).tolist():
            name = self._spec.inputs[tag].name
            seen = f"{profile.seen_low[tag]:.4g} to {profile.seen_high[tag]:.4g}"
            message = f"{name} is {lagged.raw[tag]:.4g}; the model has seen {seen}."
            found.append(Reason("out_of_range", message, self._severity(lagged, tag), name))
        if profile.misfit(lagged.scores[0]) > NOVEL_MISFIT * profile.usual_misfit:
            found.append(self._novelty(lagged.scores[0]))
        return found

    def _novelty(self, scores: Floats) -> Reason:
        """Only a remark, unless tags that matter are the ones out of line with the rest."""
        precision = self._profile.precision
        oddness = (precision @ scores) ** 2 / np.diag(precision)
        matters = oddness @ self._shares > NOVEL_ODDNESS
        culprit = np.argmax(oddness * self._shares if matters else oddness)
        name = self._spec.inputs[culprit].name
        message = f"These readings have not been seen together; {name} fits least."
        return Reason("novel_combination", message, "uncertain" if matters else "good", name)


def combination_reasons(combination: Combination, std: float) -> list[Reason]:
    found = [BEHIND_LAST_LAB] if combination.behind_last_lab else []
    if (ratio := std / combination.interval.usual_std) > WIDE_INTERVAL:
        found.append(Reason("wide_interval", f"The interval is {ratio:.1f} times its usual width."))
    return found


def _complaint(state: int, reading: float) -> tuple[str, str]:
    return {
        MISSING: ("missing", "has no good reading"),
        IMPOSSIBLE: ("out_of_range", f"reads {reading:.4g}, which cannot be right"),
        SPIKE: ("spike", f"jumped to {reading:.4g}"),
        FROZEN: ("frozen", f"is stuck at {reading:.6g}"),
    }[state]


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"
