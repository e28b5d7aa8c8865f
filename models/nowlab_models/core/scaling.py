"""Z-scores, and the range of the history."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats


@dataclass(frozen=True)
class Scaler:
    """Turns values into z-scores, and back."""

    mean: Floats
    scale: Floats

    @classmethod
    def fit(cls, values: Floats, ddof: int = 0) -> "Scaler":
        """Returns a scaler with the mean and standard deviation of each column of `values`.

        `values` are (n, m), or one column (n,). A constant column gets scale 1.
        """
        mean = values.mean(axis=0)
        spread = values.std(axis=0, ddof=min(ddof, len(values) - 1))
        # Relative to the mean, so that tiny engineering units do not pass for a constant.
        varies = (spread > 1e-14 * np.abs(mean)) & (np.ptp(values, axis=0) > 0)
        return cls(np.asarray(mean), np.where(varies, spread, 1.0))

    def apply(self, values: Floats) -> Floats:
        return (values - self.mean) / self.scale

    def undo(self, scaled: Floats) -> Floats:
        return scaled * self.scale + self.mean


@dataclass(frozen=True)
class BoundingBox:
    """The box that the history spans. A local model beyond it extrapolates."""

    low: Floats
    high: Floats

    @classmethod
    def fit(cls, rows: Floats) -> "BoundingBox":
        """Returns the box from each column's lowest value to its highest."""
        return cls(rows.min(axis=0), rows.max(axis=0))

    def outside(self, rows: Floats) -> Bools:
        """Marks the readings that lie outside the box, in the shape of `rows`."""
        return (rows < self.low) | (rows > self.high)
