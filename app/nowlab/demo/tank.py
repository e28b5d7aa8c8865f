"""The product tank that the simulated column's gasoline runs down to."""

import math

RUNDOWN, LEVEL = "FI108 rundown", "LI109 tank level"
TANK_UNITS = {RUNDOWN: "m³/h", LEVEL: "%"}
SPEED = 300  # of the simulation: a second stands for five minutes
VOLUME = 6.0  # m³ for each percent of level
_YIELD = 1.3  # m³ of gasoline for each tonne of feed
_USUAL_LEVEL, _USUAL_DRAW = 50.0, 56.0
_LOADING_CYCLE = 290.0  # steps in which the draw rises and falls


class ProductTank:
    """A well-mixed tank. It is drawn faster when it is fuller, and as trucks come and go."""

    def __init__(self) -> None:
        self._steps = 0
        self._level = _USUAL_LEVEL
        self._quality: float | None = None

    def step(self, feed: float, quality: float) -> tuple[dict[str, float], float]:
        """Runs one step of the column's product into the tank.

        Returns the tank's readings, and the true quality of its mixed contents.
        """
        self._steps += 1
        rundown, hours = _YIELD * feed, SPEED / 3600
        loading = 1 + 0.3 * math.sin(2 * math.pi * self._steps / _LOADING_CYCLE)
        draw = _USUAL_DRAW * loading * self._level / _USUAL_LEVEL
        self._level += (rundown - draw) * hours / VOLUME
        before = quality if self._quality is None else self._quality
        self._quality = before + (quality - before) * rundown * hours / (VOLUME * self._level)
        return {RUNDOWN: round(rundown, 3), LEVEL: round(self._level, 3)}, self._quality
