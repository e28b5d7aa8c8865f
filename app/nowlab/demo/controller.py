"""The PI controller that holds a quality of the demo's column on nowlab's estimate."""

from dataclasses import dataclass

from nowlab.messages.samples import Prediction

SCAN = 5  # seconds between its moves


@dataclass(frozen=True)
class Loop:
    """A control loop's design."""

    handle: str  # the input that it moves
    limits: tuple[float, float]  # of the handle
    gain_bounds: tuple[float, float]  # what the engineer knows of the handle's effect
    setpoint: float
    proportional_gain: float  # in the handle's unit for each of the quality's
    integral_time: float  # seconds


class PiController:
    """A PI controller in velocity form: it adds moves to the handle, so it cannot wind up."""

    def __init__(self, loop: Loop, handle: float) -> None:
        self.handle = handle
        self._loop = loop
        self._last_error: float | None = None

    def scan(self, estimate: Prediction | None) -> None:
        """Runs one PI control step, which moves the output `handle` within its limits.

        The error is the setpoint minus `estimate.heading`, the predicted steady-state value.
        Without a good estimate, the output stays.
        """
        loop = self._loop
        if estimate is None or estimate.status != "good" or estimate.heading is None:
            self._last_error = None  # what the error does meanwhile must not kick the handle
            return
        error = loop.setpoint - estimate.heading  # which has no dead time to wait for
        change = 0.0 if self._last_error is None else error - self._last_error
        move = loop.proportional_gain * (change + error * SCAN / loop.integral_time)
        low, high = loop.limits
        self.handle = min(max(self.handle + move, low), high)
        self._last_error = error
