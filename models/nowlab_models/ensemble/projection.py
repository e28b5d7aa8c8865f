"""Projects features on a few principal axes, so that local models stay quick."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats

MAX_AXES = 16


@dataclass(frozen=True)
class Space:
    """A linear projection of features on a few axes."""

    axes: np.ndarray  # (features, axes), in single precision for a smaller model
    origin: Floats
    spread: float = 1.0  # of the weighted features, which is 1 here

    def points(self, features: Floats) -> Floats:
        """Projects features (..., features) on the axes, and returns coordinates (..., axes)."""
        return np.asarray(np.matmul(features, self.axes, dtype=float) - self.origin)


def principal_space(features: Floats, weights: Floats) -> Space:
    """Returns a projection on the main principal axes of the features times their `weights`.

    It has at most MAX_AXES axes, and scales the weighted features to a total variance of 1.
    """
    centre = features.mean(axis=0, dtype=float)
    _, singular_values, directions = np.linalg.svd(
        (features - centre) * weights, full_matrices=False
    )
    directions = directions[
        : max(1, min(MAX_AXES, int(np.sum(singular_values > 1e-6 * singular_values[0]))))
    ]
    largest = np.abs(directions).argmax(axis=1)
    directions *= np.sign(directions[np.arange(len(directions)), largest])[:, None]
    spread = float(np.sqrt(np.sum(singular_values**2) / len(features))) or 1.0
    axes = np.ascontiguousarray((directions * weights).T / spread, np.float32)
    return Space(axes, centre @ axes, spread)
