"""Gathers the reasons that an estimate may be wrong, from its inputs and from the lab."""

from dataclasses import dataclass
from math import inf

from nowlab_models.ensemble.combination import Combination
from nowlab_models.ensemble.input_checks import InputChecker
from nowlab_models.ensemble.lab_checks import Suspect
from nowlab_models.preprocessing.preprocessor import LaggedInputs
from nowlab_models.reasons import Code, Reason, duration

# Chosen on the replay cases (docs/accuracy.md). docs/status.md states them for users.
OVERDUE_INTERVALS = 4.0  # usual lab intervals without a result
WORTH_SAMPLING = 1.3  # times the GP's usual standard deviation
WIDE_INTERVAL = 3.0  # times the usual width

SAMPLE_NOW = Code.SAMPLE_NOW.reason(
    "Few lab results resemble this; a sample now would teach the most."
)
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
    latest_span: float = 0.0  # a composite vouches only for what came before its window


@dataclass(frozen=True)
class StatusChecker:
    inputs: InputChecker
    routine: LabRoutine
    suspect: Suspect | None = None

    def reasons(self, lagged: LaggedInputs, gp_std: float, half_width: float) -> list[Reason]:
        """All that holds whichever method answers. `half_width` is that method's usual one."""
        routine, found = self.routine, []
        if self.suspect is not None:
            culprit = self.inputs.culprit(lagged, self.suspect.side, half_width)
            found.append(self.suspect.reason(culprit))
        # With no result at all, none has verified anything.
        verified = routine.latest_lab - routine.latest_span if routine.latest_lab < inf else -inf
        found += self.inputs.reasons(lagged, half_width, verified)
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

    def method_reasons(
        self, lagged: LaggedInputs, combination: Combination, std: float
    ) -> list[Reason]:
        """What speaks against an estimate in its method's errors and its standard deviation."""
        found = [BEHIND_LAST_LAB] if combination.behind_last_lab else []
        usual, run = combination.interval.usual_half_width, combination.disagreement
        if run is not None:
            found.append(run.reason(self.inputs.culprit(lagged, run.side, usual)))
        if (ratio := combination.interval.recent_factor * std / usual) > WIDE_INTERVAL:
            message = f"The interval is {ratio:.1f} times its usual width."
            found.append(Code.WIDE_INTERVAL.reason(message))
        return found
