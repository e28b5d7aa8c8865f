"""Stationary kernels."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.core.checks import require_not_negative, require_positive

# exp(-300) is as good as zero, and its square is not a subnormal number, which would be slow.
_FAR = 300.0


def squared_distances(a: Floats, b: Floats) -> Floats:
    """Returns |a_i - b_j|^2 as (len(a), len(b)), by one matrix product."""
    # Measuring from a row of b keeps a large common offset from cancelling the digits.
    shifted_b = b - b[-1]
    shifted_a = shifted_b if a is b else a - b[-1]
    squares: Floats = shifted_a @ shifted_b.T  # half the work when both are the same array
    if a is b:
        norms_a = norms_b = squares.diagonal().copy()
    else:
        norms_a, norms_b = np.vecdot(shifted_a, shifted_a), np.vecdot(shifted_b, shifted_b)
    squares *= -2.0
    squares += norms_a[:, None]
    squares += norms_b
    return np.abs(squares, out=squares)  # rounding can take a zero below zero


def gaussian(squares: Floats, width: float) -> Floats:
    """Returns the Gaussian kernel exp(-squares / width), from squared distances."""
    return np.exp(np.maximum(squares / -width, -_FAR))


def matern(squares: Floats, length: float) -> Floats:
    """Returns the Matern 3/2 kernel (1 + r) exp(-r), where r = sqrt(3 squares) / length."""
    r = np.sqrt(squares)
    r *= -(3.0**0.5) / length
    decay: Floats = np.exp(np.maximum(r, -_FAR, out=r))
    decay *= np.subtract(1.0, r, out=r)
    return decay


@dataclass(frozen=True)
class Matern:
    """signal * Matern 3/2, plus white noise. `signal` and `noise` are variances."""

    signal: float = 1.0
    length: float = 1.0
    noise: float = 0.1

    def __post_init__(self) -> None:
        require_positive(signal=self.signal, length=self.length)
        require_not_negative(noise=self.noise)

    @property
    def noise_ratio(self) -> float:
        """Returns noise / signal, kept large enough that repeated rows can still be factorised."""
        return max(self.noise / self.signal, 1e-10)
