"""Exponential smoothing. scipy.signal has it too, but takes a second to import."""

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.core.compiled import compiled


def smoothed(values: Floats, gain: float) -> Floats:
    """s += gain (value - s) from s = 0, after each row of (n,) or (n, columns)."""
    found = np.array(values, float, order="C")
    _smooth(found.reshape(len(found), -1), gain)
    return found


@compiled
def _smooth(rows: Floats, gain: float) -> None:
    for column in range(rows.shape[1]):
        state = 0.0
        for row in range(len(rows)):
            state += gain * (rows[row, column] - state)
            rows[row, column] = state
