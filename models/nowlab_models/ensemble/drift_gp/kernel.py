"""The GP kernel for a drifting plant, with its marginal likelihood and gradient."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from nowlab_models.core.arrays import Floats
from nowlab_models.core.compiled import vectorised

OFFSET_VARIANCE = 1.0  # variance of the unknown constant
NOISE_FLOOR = 1e-3  # added to the noise variance, so that the covariance can be factorised
FAR = 30.0  # exp(-FAR) is as good as zero; far smaller numbers are subnormal, and slow


class KernelParams(NamedTuple):
    """Variances of the standardised target, and times in seconds."""

    matern_variance: float
    linear_variance: float
    drift: float
    noise: float
    ageing_matern_variance: float
    ageing_linear_variance: float
    ageing_offset: float
    drift_time: float
    ageing_time: float


@dataclass(frozen=True)
class DriftKernel:
    """With a, b the weighted features, M = Matern(|a - b|) and A = exp(-|dt| / ageing_time):

    (matern_variance + ageing_matern_variance A) M
        + (linear_variance + ageing_linear_variance A) a.b
        + ageing_offset A + drift exp(-|dt| / drift_time) + OFFSET_VARIANCE + noise

    The drift term is a bias update with a learned gain. The ageing terms let the relation itself
    change, so that old results count for less exactly where the plant has moved on.
    """

    weights: Floats
    params: KernelParams

    @property
    def noise(self) -> float:
        """Returns the noise variance plus NOISE_FLOOR."""
        return self.params.noise + NOISE_FLOOR

    def among(self, features: Floats, times: Floats, extra: Floats | float = 0.0) -> Floats:
        """Returns the covariance matrix (n, n) of rows (n, features) drawn at these `times`.

        The noise variance and any `extra` variance are added to the diagonal.
        """
        covariance = self.across(*_products(features * self.weights), ages_among(times))
        covariance.flat[:: len(times) + 1] += self.noise + extra
        return covariance

    def across(self, squares: Floats, dots: Floats, ages: Floats) -> Floats:
        """Returns the noise-free covariance (m, n) between two sets of rows.

        For each pair of weighted rows, `squares` has |a - b|², `dots` a.b and `ages` the time
        apart.
        """
        return _Terms(self.params, squares, dots, ages).covariance()

    def squared_norms(self, features: Floats) -> Floats:
        """Returns the squared length (n,) of each row (n, features), after weighting."""
        return np.asarray(np.square(features * self.weights).sum(axis=1))

    def towards(
        self, features: Floats, norms: Floats, times: Floats, point: Floats, time: float
    ) -> Floats:
        """Returns the covariance (2, n) between one new `point` and each row of `features`.

        The first line is at the point's `time`. The second is long after, with no drift or ageing
        terms. `norms` are the rows' `squared_norms`.
        """
        across = np.empty((2, len(times)))
        _towards(
            features, norms, times, point, time, self._squared_weights, tuple(self.params), across
        )
        return across

    @cached_property
    def _squared_weights(self) -> Floats:
        """Returns the squares of the features' weights, without any trailing zeros."""
        return np.trim_zeros(self.weights, "b") ** 2

    def variance_at(self, point: Floats) -> float:
        """Returns the prior variance of a lab result at one point, with the noise."""
        s, weighted = self.params, point * self.weights
        sloped = (s.linear_variance + s.ageing_linear_variance) * float(weighted @ weighted)
        return (
            s.matern_variance
            + s.ageing_matern_variance
            + s.ageing_offset
            + s.drift
            + OFFSET_VARIANCE
            + sloped
            + self.noise
        )

    def cost(
        self, features: Floats, ages: Floats, z: Floats, extra: Floats | float = 0.0
    ) -> tuple[float, Floats, Floats]:
        """Returns the negative log marginal likelihood of targets `z`, and its two gradients.

        The gradients are by the log params and by the log weights. The work is in the precision of
        `features` and `ages`, except to factorise. Raises LinAlgError if that fails.
        """
        x = features * self.weights.astype(features.dtype)
        terms = _Terms(self.params, *_products(x), ages)
        covariance = terms.covariance()
        covariance.flat[:: len(z) + 1] += self.noise + extra
        factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("the covariance is not positive definite")
        half_log_determinant = np.log(np.diag(factor)).sum()
        alpha, _ = lapack.dpotrs(factor, z, lower=True)
        inverse, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
        return float(z @ alpha / 2 + half_log_determinant), *terms.slopes(inverse.T, alpha, x)


def ages_among(times: Floats) -> Floats:
    """Returns the absolute time difference between each pair of times, as (n, n)."""
    return np.abs(times[:, None] - times)


def _products(x: Floats) -> tuple[Floats, Floats]:
    """Returns the squared distances and the dot products, each (n, n), between the rows of `x`."""
    dots = x @ x.T
    squares = np.diag(dots) - dots
    return squares + squares.T, dots


class _Terms:
    """The kernel's matrices on pairs of rows. numpy takes the exponentials, since it uses SIMD."""

    def __init__(self, params: KernelParams, squares: Floats, dots: Floats, ages: Floats) -> None:
        """Computes the Matern distance r, and the decays with r, drift time and ageing time.

        `squares`, `dots` and `ages` are |a - b|², a.b and |dt| for each pair of weighted rows.
        """
        r = np.abs(squares)
        r *= 3
        np.sqrt(r, out=r)
        decays = _decay(r, 1.0), _decay(ages, params.drift_time), _decay(ages, params.ageing_time)
        self._params, self._matrices = tuple(map(float, params)), (r, dots, ages, *decays)

    def covariance(self) -> Floats:
        """Returns the kernel's value for each pair of rows, without the noise."""
        covariance = np.empty(self._matrices[0].shape)
        _combine(self._params, *self._matrices, covariance)
        return covariance

    def slopes(self, inverse: Floats, alpha: Floats, x: Floats) -> tuple[Floats, Floats]:
        """Returns the negative log likelihood's gradients by the log params and log weights.

        `inverse` holds the upper triangle of K^-1, `alpha` is K^-1 z, and `x` has the weighted
        rows.
        """
        by_params = np.zeros(len(self._params))
        by_dots, by_norms = np.zeros(inverse.shape, x.dtype), np.zeros(len(x), x.dtype)
        _chain_rule(self._params, *self._matrices, inverse, alpha, by_params, by_dots, by_norms)
        return by_params, np.einsum("ij,ij->j", x, by_dots @ x + by_norms[:, None] * x)


def _decay(distances: Floats, scale: float) -> Floats:
    """Returns exp(-distances / scale). It reuses one array, since fresh memory is the main cost."""
    decay = np.minimum(distances, FAR * scale)
    decay *= -1 / scale
    return np.exp(decay, out=decay)


@vectorised
def _combine(
    params: tuple[float, ...],
    r: Floats,
    dots: Floats,
    _ages: Floats,
    fading: Floats,
    drifting: Floats,
    ageing: Floats,
    out: Floats,
) -> None:
    """Fills `out` with the formula of `DriftKernel` for each pair of rows, without the noise.

    `r` is the Matern distance and `fading` is exp(-r). `drifting` and `ageing` are the decays in
    time.
    """
    matern, linear, drift, _, aged_matern, aged_linear, aged_offset = params[:7]
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = (
                (matern + aged_matern * ageing[i, j]) * (1 + r[i, j]) * fading[i, j]
                + (linear + aged_linear * ageing[i, j]) * dots[i, j]
                + (aged_offset * ageing[i, j] + drift * drifting[i, j] + OFFSET_VARIANCE)
            )


@vectorised
def _chain_rule(
    params: tuple[float, ...],
    r: Floats,
    dots: Floats,
    ages: Floats,
    fading: Floats,
    drifting: Floats,
    ageing: Floats,
    inverse: Floats,
    alpha: Floats,
    by_params: Floats,
    by_dots: Floats,
    by_norms: Floats,
) -> None:
    """Accumulates the negative log likelihood's gradient into the three `by_` arrays.

    `inverse` has the upper triangle of K^-1, and `alpha` is K^-1 z. The arrays before those are as
    in `_combine`. The gradient by an entry of K is (K^-1 - alpha alpha') / 2, and each pair of rows
    is visited once. `by_params` receives the gradient by the log params. The gradient by the log
    weights is the sum over rows of x (by_dots x + by_norms x).
    """
    matern, linear, drift, noise, aged_matern, aged_linear, aged_offset = params[:7]
    for i in range(len(alpha)):
        slopes = inverse[i, i:] - alpha[i] * alpha[i:]
        slopes[0] /= 2
        by_params[3] += noise * slopes[0]
        ri, di, ti, fi, wi, ai = (
            r[i, i:],
            dots[i, i:],
            ages[i, i:],
            fading[i, i:],
            drifting[i, i:],
            ageing[i, i:],
        )
        out, norms = by_dots[i, i:], by_norms[i:]
        # Sums for the Matern, dot and drift terms, the three ageing terms, and the two times.
        m = d = w = am = ad = a = wt = at = pulls = 0.0
        for j in range(len(slopes)):
            slope, shape = slopes[j], (1 + ri[j]) * fi[j]
            aged = slope * ai[j]
            m, d, w = m + slope * shape, d + slope * di[j], w + slope * wi[j]
            am, ad, a = am + aged * shape, ad + aged * di[j], a + aged
            wt += slope * wi[j] * ti[j]
            at += aged * ti[j] * (aged_matern * shape + aged_linear * di[j] + aged_offset)
            pull = 3 * (matern * slope + aged_matern * aged) * fi[j]
            out[j] = 2 * (pull + linear * slope + aged_linear * aged)
            norms[j] -= pull
            pulls += pull
        by_norms[i] -= pulls
        by_params[0] += matern * m
        by_params[1] += linear * d
        by_params[2] += drift * w
        by_params[4] += aged_matern * am
        by_params[5] += aged_linear * ad
        by_params[6] += aged_offset * a
        by_params[7] += drift * wt / params[7]
        by_params[8] += at / params[8]


@vectorised
def _towards(
    features: Floats,
    norms: Floats,
    times: Floats,
    point: Floats,
    time: float,
    squared_weights: Floats,
    params: tuple[float, ...],
    out: Floats,
) -> None:
    """Fills `out` (2, n) with the covariance between each row and one new point.

    `out[0]` is at the point's `time`. `out[1]` is long after, with no drift or ageing terms.
    """
    matern_variance, linear_variance, drift, _ = params[:4]
    aged_matern, aged_linear, aged_offset, drift_time, aged_time = params[4:]
    pulls = squared_weights * point[: len(squared_weights)]
    own = (pulls * point[: len(pulls)]).sum()
    for i in range(len(times)):
        row, dot = features[i], 0.0
        for j in range(len(pulls)):
            dot += pulls[j] * row[j]
        r, age = np.sqrt(3 * abs(norms[i] + own - 2 * dot)), abs(times[i] - time)
        matern, ageing = (1 + r) * np.exp(-min(r, FAR)), np.exp(-min(age / aged_time, FAR))
        out[1, i] = matern_variance * matern + linear_variance * dot + OFFSET_VARIANCE
        out[0, i] = out[1, i] + ageing * (aged_matern * matern + aged_linear * dot + aged_offset)
        out[0, i] += drift * np.exp(-min(age / drift_time, FAR))
