"""Stationary kernels."""

from dataclasses import dataclass
from math import factorial, log

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.core.checks import require_not_negative, require_positive
from nowlab_models.core.compiled import vectorised

# exp(-300) is as good as zero, and its square is not a subnormal number, which would be slow.
_FAR = 300.0
_LOG_2 = log(2)
# Taylor's coefficients of 2^f, highest first. They reach double precision for |f| <= 1/2.
_SERIES = tuple(_LOG_2**k / factorial(k) for k in range(12, -1, -1))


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


def decay(distances: Floats, scale: float, far: float = _FAR) -> Floats:
    """Returns exp(-distances / scale), but at least exp(-far), for distances of 0 or more.

    Single precision stays single.
    """
    if distances.dtype == np.float32:  # for which numpy's exp uses SIMD on any recent CPU
        found = np.minimum(distances, far * scale)
        found *= -1 / scale
        return np.exp(found, out=found)
    found = np.empty(distances.shape)
    _powers_of_two(distances.ravel(), -1 / (scale * _LOG_2), -far / _LOG_2, found.ravel())
    return found


def gaussian(squares: Floats, width: float) -> Floats:
    """Returns the Gaussian kernel exp(-squares / width), from squared distances."""
    return decay(squares, width)


def matern(squares: Floats, length: float) -> Floats:
    """Returns the Matern 3/2 kernel (1 + r) exp(-r), where r = sqrt(3 squares) / length."""
    r = np.sqrt(squares)
    r *= 3.0**0.5 / length
    kernel = decay(np.minimum(r, _FAR, out=r), 1.0)
    kernel *= np.add(1.0, r, out=r)
    return kernel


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


@vectorised
def _powers_of_two(values: Floats, factor: float, lowest: float, out: Floats) -> None:
    """Fills `out` with 2^max(factor * value, lowest), for powers from -1022 to 0.

    The power's whole part goes straight into a float's exponent bits, and a series gives the rest.
    Unlike a call of `exp`, that compiles to SIMD.
    """
    for i in range(len(values)):
        power = factor * values[i]
        power = lowest if power < lowest else power
        whole = np.rint(power) if power < 0 else 0.0  # NaN has no whole part
        fraction, series = power - whole, 0.0
        for coefficient in _SERIES:
            series = series * fraction + coefficient
        out[i] = series * np.int64((np.int32(whole) + 1023) << 52).view(np.float64)
