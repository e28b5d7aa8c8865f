"""Z-scores, and the range of the history."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats


@dataclass(frozen=True)
class Scaler:
    mean: Floats
    scale: Floats

    @classmethod
    def fit(cls, values: Floats, ddof: int = 0) -> "Scaler":
        """Learns the mean and scale of each column of (n, m), or of all (n,).

        A constant gets scale 1.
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
        return cls(rows.min(axis=0), rows.max(axis=0))

    def outside(self, rows: Floats) -> Bools:
        """Marks the readings that lie outside the box, in the shape of `rows`."""
        return (rows < self.low) | (rows > self.high)
