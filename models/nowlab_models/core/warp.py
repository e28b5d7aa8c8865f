"""Output warping: the transform of the target that a member is fitted on."""

from dataclasses import dataclass
from math import cosh, log
from typing import TypeVar

import numpy as np

from nowlab_models.core.arrays import Floats

Values = TypeVar("Values", float, Floats)


@dataclass(frozen=True)
class Warp:
    """A transform of the target y: z = (f(y) - centre) / scale.

    f is the identity, or log(y - origin) if there is an `origin`.
    """

    centre: float
    scale: float
    origin: float | None = None
    floor: float = 0.0  # of y - origin; below it the logarithm continues as a straight line
    ceiling: float = 0.0  # and above this too, so that nothing overflows
    log_std: float = 0.0  # the logarithm's usual error, which lifts the mean above the median

    @classmethod
    def plain(cls, y: Floats) -> "Warp":
        """Returns the warp that only z-scores these targets."""
        return cls(float(y.mean()), _spread(y))

    @classmethod
    def logarithmic(cls, y: Floats) -> "Warp":
        """Returns the warp that z-scores the logarithm of these targets."""
        width = max(float(np.ptp(y)), _spread(y))
        origin = natural_zero(y, width)
        logs = np.log(y - origin)
        limits = float(y.min()) - origin, float(y.max()) - origin
        return cls(float(logs.mean()), _spread(logs), origin, *limits)

    def apply(self, y: Floats) -> Floats:
        """Returns the warped targets z for targets y."""
        if self.origin is None:
            return (y - self.centre) / self.scale
        inside = np.clip(y - self.origin, self.floor, self.ceiling)
        logs = np.log(inside) + (y - self.origin - inside) / inside
        return np.asarray((logs - self.centre) / self.scale)

    def slopes(self, y: Floats) -> Floats:
        """Returns the derivative dz/dy of the transform at each target in `y`."""
        inside = 1.0 if self.origin is None else np.clip(y - self.origin, self.floor, self.ceiling)
        return np.ones(len(y)) / self.scale / inside

    def undo(self, z: Values) -> Values:
        """Transforms warped values `z` back to the target's own unit.

        A logarithmic warp also raises the result from the median to the mean.
        """
        shaped = z * self.scale + self.centre
        if self.origin is None:
            return shaped
        inside = np.minimum(np.maximum(shaped, log(self.floor)), log(self.ceiling))
        y: Values = np.exp(inside) * cosh(self.log_std) * (1 + shaped - inside) + self.origin
        return y


def natural_zero(y: Floats, width: float) -> float:
    """Returns an origin below all of `y`, so that log(y - origin) is defined.

    The origin is just below 0, or one `width` (the range of `y`) below the lowest value if that is
    clearly negative. A lowest value within 5% of `width` below 0 counts as noise about zero.
    """
    lowest = float(y.min())
    return lowest - width if lowest < -0.05 * width else min(0.0, lowest) - 0.02 * width


def _spread(y: Floats) -> float:
    """Returns the standard deviation, but never zero, so that a constant target has a scale."""
    return max(float(y.std()), 1e-6 * float(np.abs(y).max())) or 1.0
