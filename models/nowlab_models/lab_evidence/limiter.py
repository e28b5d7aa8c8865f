"""Limits how far and how fast a served bias follows the one that the lab calls for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Ramp:
    """A bias that goes from `origin` to `goal` in a straight line, in sample time."""

    origin: float
    goal: float
    start: float = 0.0
    duration: float = 0.0

    def at(self, time: float) -> float:
        """Returns the bias at this time: `origin` before the ramp, `goal` after, linear between."""
        if time >= self.start + self.duration:
            return self.goal
        done = (time - self.start) / self.duration if time > self.start else 0.0
        return self.origin + done * (self.goal - self.origin)


def limited(
    before: Ramp,
    wanted: float,
    steps: int,
    time: float,
    max_step: float,
    ramp: float,
    period: float,
) -> Ramp:
    """Returns a rate-limited ramp that takes the bias towards the value `wanted`, from `time` on.

    It starts where the ramp `before` then is, and ends at most `steps` times `max_step` beyond what
    `before` had still to cover. A step takes `ramp` seconds. With a `ramp` of 0 the first step acts
    at once, and one more each `period` seconds.
    """
    origin, reach = before.at(time), steps * max_step if steps else 0.0
    goal = min(max(wanted, min(origin, before.goal) - reach), max(origin, before.goal) + reach)
    if ramp:
        return Ramp(origin, goal, time, ramp * max(abs(goal - origin) / max_step, 1.0))
    origin = min(max(goal, origin - max_step), origin + max_step)
    return Ramp(origin, goal, time + period, period * abs(goal - origin) / max_step)
