"""Exponential smoothing. scipy.signal has it too, but takes a second to import."""

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.core.compiled import compiled


def smoothed(values: Floats, gain: float) -> Floats:
    """Returns an exponentially smoothed copy of values (n,) or (n, columns), down the rows.

    Each step is s += gain (value - s), starting from s = 0.
    """
    found = np.array(values, float, order="C")
    _smooth(found.reshape(len(found), -1), gain)
    return found


@compiled
def _smooth(rows: Floats, gain: float) -> None:
    """Smooths each column of `rows` exponentially, in place, starting from 0."""
    for column in range(rows.shape[1]):
        state = 0.0
        for row in range(len(rows)):
            state += gain * (rows[row, column] - state)
            rows[row, column] = state
