"""The reasons that every kind of model gives for inputs that it cannot use."""

from math import isfinite

from nowlab_models.data import SensorSpec
from nowlab_models.preprocessing.reading_checks import FROZEN, IMPOSSIBLE, MISSING, SPIKE
from nowlab_models.reasons import Code, Reason, Status

INPUTS_LOST = Code.INPUTS_LOST.reason("Most of what it relies on is unusable.", "bad")

_COMPLAINTS = {
    MISSING: (Code.MISSING, "has no good reading"),
    IMPOSSIBLE: (Code.OUT_OF_RANGE, "reads {:.4g}, which cannot be right"),
    SPIKE: (Code.SPIKE, "jumped to {:.4g}"),
    FROZEN: (Code.FROZEN, "is stuck at {:.6g}"),
}


def bad_reading(
    tag: str, reading: float, remedy: str, matters: bool = True, state: int | None = None
) -> Reason:
    """Returns the reason that says why a reading was not used, and what the model did instead.

    `state` is from `reading_checks`. Without one, the reading was absent or outside its valid
    range. It is only a remark unless the loss `matters`.
    """
    code, _ = _COMPLAINTS[_state(reading, state)]
    severity: Status = "uncertain" if matters else "good"
    return code.reason(f"{tag} {complaint(reading, state)}; {remedy}.", severity, tag)


def complaint(reading: float, state: int | None) -> str:
    """Returns words for what is wrong with a reading, to follow its tag's name."""
    return _COMPLAINTS[_state(reading, state)][1].format(reading)


def _state(reading: float, state: int | None) -> int:
    return state or (IMPOSSIBLE if isfinite(reading) else MISSING)


def not_running(spec: SensorSpec) -> Reason:
    """Returns the reason for a sample at which the sensor's `running` condition is not met."""
    assert spec.running is not None
    name = spec.running.name
    return Code.NOT_RUNNING.reason(f"{name} says that the plant is stopped.", tag=name)


def no_flow(tag: str, reading: float, severity: Status | None = None) -> Reason:
    """Returns the reason for a throughput or an inflow at or below zero."""
    message = f"{tag} is {reading:.4g}, so nothing flows to the sample point."
    return Code.NO_FLOW.reason(message, severity, tag)
