"""The reasons that an estimate may be wrong."""

from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.combination import Combination
from nowlab_models.ensemble.ranking import Ranking
from nowlab_models.preprocessing.input_reasons import INPUTS_LOST, bad_reading, not_running
from nowlab_models.preprocessing.preprocessor import LaggedInputs, Preprocessor
from nowlab_models.preprocessing.screening import MISSING, STOPPED
from nowlab_models.reasons import Code, Reason, Status

# Chosen on the replay cases (docs/accuracy.md). docs/status.md states them for users.
IMPORTANT_SHARE = 0.1  # of the total importance, from which a tag's bad reading lowers the status
CRIPPLING_SHARE = 0.6  # of the total importance; with so much lost, the estimate is bad
STALE_PERIODS = 10  # sampling periods without a good reading
RANGE_MARGIN = 0.1  # of the range seen
OVERDUE_INTERVALS = 4.0  # usual lab intervals without a result
NOVEL_T_SQUARED = 2.0  # times the usual high T²
NOVEL_SQUARED_RESIDUAL = 9.0  # of each tag given the others, in variances, averaged by importance
WORTH_SAMPLING = 1.3  # times the GP's usual standard deviation
WIDE_INTERVAL = 1.6  # times the usual width

SAMPLE_NOW = Code.SAMPLE_NOW.reason(
    "Few lab results resemble this; a sample now would teach the most."
)
SHORT_HISTORY = Code.SHORT_HISTORY.reason("Earlier samples that the estimate needs are missing.")
MOSTLY_CENSORED = Code.MOSTLY_CENSORED.reason(
    "Most recent lab results are only bounds, so the level is a guess."
)
BEYOND_LIMITS = Code.BEYOND_LIMITS.reason(
    "The whole interval lay outside the target's limits, and was moved to them."
)
BEHIND_LAST_LAB = Code.BEHIND_LAST_LAB.reason(
    "Repeating the last lab value has done better lately."
)


@dataclass(frozen=True)
class LabRoutine:
    """How often and how late this sensor's lab results come. Times are in seconds."""

    latest_lab: float  # drawn time
    lab_interval: float
    lab_delay: float
    usual_gp_std: float = inf  # the median of the variance model's standard deviation
    censored: bool = False  # most recent results are bounds, not values


@dataclass(frozen=True)
class StatusChecker:
    """Finds the reasons to distrust an estimate, in its inputs and in the lab's record."""

    spec: SensorSpec
    preprocessor: Preprocessor
    ranking: Ranking
    routine: LabRoutine

    @cached_property
    def _usual_range(self) -> tuple[Floats, Floats]:
        profile = self.preprocessor.profile
        margin = RANGE_MARGIN * np.maximum(profile.seen_high - profile.seen_low, profile.scale)
        return profile.seen_low - margin, profile.seen_high + margin

    @cached_property
    def _important(self) -> Bools:
        shares = self.ranking.shares
        return np.asarray(shares >= min(IMPORTANT_SHARE, 0.7 * shares.max()))

    @cached_property
    def _imputation_variances(self) -> Floats:
        """What inferring each tag from the others adds to the estimate's variance."""
        return np.asarray(self.ranking.effects**2 / np.diag(self.preprocessor.profile.precision))

    def refusal(self, lagged: LaggedInputs) -> tuple[Reason, ...]:
        """Why no estimate can be made; empty when one can."""
        if lagged.states[0] == STOPPED:
            return (not_running(self.spec),)
        if lagged.states.all() and (lagged.last_good > self._stale_ages()).all():
            blind = Code.NO_INPUTS.reason("No input has a usable reading.")
            return (blind, *self._bad_readings(lagged))
        return ()

    def added_variance(self, lagged: LaggedInputs) -> float:
        """What imputed readings and absent rows add to the estimate's variance."""
        variance = self._gap_variance(lagged)
        if lagged.states.any():
            variance += float(
                self._imputation_variances
                @ np.minimum(lagged.last_good / self.preprocessor.profile.hold, 1.0)
            )
        return variance

    def reasons(self, lagged: LaggedInputs, gp_std: float) -> list[Reason]:
        """All that speaks against an estimate made from these inputs."""
        found = self._bad_readings(lagged) if lagged.states.any() else []
        found += self._unusual_readings(lagged)
        if self._gap_variance(lagged) > gp_std**2:
            found.append(SHORT_HISTORY)
        routine = self.routine
        age = lagged.time - routine.latest_lab
        if age > OVERDUE_INTERVALS * routine.lab_interval + routine.lab_delay:
            usual = duration(routine.lab_interval)
            message = f"The last lab sample is {duration(age)} old; one comes every {usual}."
            found.append(Code.LAB_OVERDUE.reason(message))
        if routine.censored:
            found.append(MOSTLY_CENSORED)
        if gp_std > WORTH_SAMPLING * routine.usual_gp_std:
            found.append(SAMPLE_NOW)
        return found

    def _gap_variance(self, lagged: LaggedInputs) -> float:
        variances = self.ranking.gap_variances
        return 0.0 if variances is None else float(variances @ lagged.gaps)

    def _stale_ages(self) -> Floats:
        return np.minimum(
            self.preprocessor.profile.hold, STALE_PERIODS * self.preprocessor.grid.period
        )

    def _bad_readings(self, lagged: LaggedInputs) -> list[Reason]:
        found = []
        for tag in np.flatnonzero(lagged.states).tolist():
            name, age = self.spec.inputs[tag].name, lagged.last_good[tag]
            held = age <= self.preprocessor.profile.hold[tag]
            remedy = "its last good reading is used" if held else "it is inferred from other tags"
            state = lagged.states[tag]
            found.append(bad_reading(name, lagged.raw[tag], remedy, self._important[tag], state))
            silent = min(age, self.preprocessor.grid.lags[~lagged.gaps].max())
            if state == MISSING and silent > STALE_PERIODS * self.preprocessor.grid.period:
                message = f"{name} has had no good reading for {duration(silent)} or more."
                found.append(Code.STALE.reason(message, found[-1].severity, name))
        bad, lost = lagged.states > 0, lagged.last_good > self._stale_ages()
        if bad.all() or self.ranking.shares[lost].sum() >= CRIPPLING_SHARE:
            found.append(INPUTS_LOST)
        elif (
            self.ranking.shares[bad].sum() >= 2 * IMPORTANT_SHARE and not self._important[bad].any()
        ):
            found.append(Code.INPUTS_LOST.reason("Many minor tags are unusable at once."))
        return found

    def _unusual_readings(self, lagged: LaggedInputs) -> list[Reason]:
        profile, found = self.preprocessor.profile, []
        outside = (lagged.raw < self._usual_range[0]) | (lagged.raw > self._usual_range[1])
        for tag in np.flatnonzero(outside & (lagged.states == 0)).tolist():
            name = self.spec.inputs[tag].name
            seen = f"{profile.seen_low[tag]:.4g} to {profile.seen_high[tag]:.4g}"
            message = f"{name} is {lagged.raw[tag]:.4g}; the model has seen {seen}."
            severity: Status = "uncertain" if self._important[tag] else "good"
            found.append(Code.OUT_OF_RANGE.reason(message, severity, name))
        if profile.t_squared(lagged.scores[0]) > NOVEL_T_SQUARED * profile.usual_t_squared:
            found.append(self._novelty(lagged.scores[0]))
        return found

    def _novelty(self, scores: Floats) -> Reason:
        """Only a remark, unless tags that matter are the ones out of line with the rest."""
        precision = self.preprocessor.profile.precision
        squared_residuals = (precision @ scores) ** 2 / np.diag(precision)
        matters = squared_residuals @ self.ranking.shares > NOVEL_SQUARED_RESIDUAL
        culprit = np.argmax(
            squared_residuals * self.ranking.shares if matters else squared_residuals
        )
        name = self.spec.inputs[culprit].name
        message = f"These readings have not been seen together; {name} fits least."
        return Code.NOVEL_COMBINATION.reason(message, "uncertain" if matters else "good", name)


def combination_reasons(combination: Combination, std: float) -> list[Reason]:
    """What speaks against an estimate in its method's errors and its standard deviation."""
    found = [BEHIND_LAST_LAB] if combination.behind_last_lab else []
    if (ratio := std / combination.interval.usual_std) > WIDE_INTERVAL:
        found.append(
            Code.WIDE_INTERVAL.reason(f"The interval is {ratio:.1f} times its usual width.")
        )
    return found


def duration(seconds: float) -> str:
    """A time span for a message, such as "90 s" or "2.5 h"."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"
