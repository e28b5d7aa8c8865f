"""Summaries of errors."""

import numpy as np
from numpy.typing import ArrayLike

NORMAL_Q90 = 1.645  # half of a normal 90% interval, in standard deviations


def rms(errors: ArrayLike) -> float:
    """The root of the mean square, or 0 when there are no errors."""
    squares = np.square(errors)
    return float(np.sqrt(squares.mean())) if squares.size else 0.0
