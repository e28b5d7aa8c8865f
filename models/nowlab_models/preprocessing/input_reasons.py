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
    """Returns a status reason that says why a tag's reading was not used, followed by `remedy`.

    `state` is from `reading_checks`; without it, the reading was missing or out of range. The
    severity is "uncertain" if the loss `matters`, and otherwise "good".
    """
    code, _ = _COMPLAINTS[_state(reading, state)]
    severity: Status = "uncertain" if matters else "good"
    return code.reason(f"{tag} {complaint(reading, state)}; {remedy}.", severity, tag)


def complaint(reading: float, state: int | None) -> str:
    """Returns a phrase for what is wrong with a reading, such as "is stuck at 5"."""
    return _COMPLAINTS[_state(reading, state)][1].format(reading)


def _state(reading: float, state: int | None) -> int:
    """Returns `state` if it names a fault, else IMPOSSIBLE for a finite reading, else MISSING."""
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
