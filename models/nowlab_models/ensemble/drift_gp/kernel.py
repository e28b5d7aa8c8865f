"""The GP kernel for a drifting plant, with its marginal likelihood and gradient."""

from dataclasses import dataclass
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
        return self.params.noise + NOISE_FLOOR

    def among(self, features: Floats, times: Floats) -> Floats:
        """The covariance (n, n) of rows (n, features), with the noise."""
        return _Terms(self.params, features * self.weights, ages_among(times)).covariance()

    def towards(self, features: Floats, times: Floats, point: Floats, time: float) -> Floats:
        """The covariance (n,) between rows and one new point."""
        across = np.empty(len(times))
        _towards(features, times, point, time, self.weights**2, tuple(self.params), across)
        return across

    def variance_at(self, point: Floats) -> float:
        """The prior variance of a lab result at one point, with the noise."""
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

    def cost(self, features: Floats, ages: Floats, z: Floats) -> tuple[float, Floats, Floats]:
        """Negative log marginal likelihood, and its gradients by log params and log weights.

        It works in the precision of `features` and `ages`, except to factorise.
        """
        x = features * self.weights.astype(features.dtype)
        terms = _Terms(self.params, x, ages)
        factor, failed = lapack.dpotrf(terms.covariance().T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("the covariance is not positive definite")
        half_log_determinant = np.log(np.diag(factor)).sum()
        inverse, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
        inverse = inverse + inverse.T
        inverse.flat[:: len(z) + 1] /= 2
        alpha = inverse @ z
        slope = np.asarray(inverse - np.outer(alpha, alpha), dtype=x.dtype) / 2
        return float(z @ alpha / 2 + half_log_determinant), *terms.slopes(slope)


def ages_among(times: Floats) -> Floats:
    """|t_i - t_j| as (n, n)."""
    return np.abs(times[:, None] - times)


class _Terms:
    """The kernel's matrices on one set of rows."""

    def __init__(self, params: KernelParams, x: Floats, ages: Floats) -> None:
        self.params, self.x, self.ages = params, x, ages
        self.gram = x @ x.T
        norms = np.diag(self.gram)
        r = np.sqrt(3 * np.abs(norms[:, None] + norms - 2 * self.gram))
        self.fading = _decay(r)
        self.matern = self.fading * (1 + r)
        self.drift = _decay(ages / params.drift_time)
        self.ageing = _decay(ages / params.ageing_time)
        self.matern_variance = params.matern_variance + params.ageing_matern_variance * self.ageing
        self.linear_variance = params.linear_variance + params.ageing_linear_variance * self.ageing

    def covariance(self) -> Floats:
        total = self.matern_variance * self.matern
        total += self.linear_variance * self.gram
        total += self.params.drift * self.drift
        total += self.params.ageing_offset * self.ageing
        covariance: Floats = np.add(total, OFFSET_VARIANCE, dtype=float)
        covariance.flat[:: len(total) + 1] += self.params.noise + NOISE_FLOOR
        return covariance

    def slopes(self, slope: Floats) -> tuple[Floats, Floats]:
        """Those gradients by the chain rule, from the one (n, n) by the covariance's entries."""
        s, x = self.params, self.x
        drifting, aged = slope * self.drift, slope * self.ageing
        dated = aged * self.ages
        by_age = (
            s.ageing_matern_variance * np.vdot(dated, self.matern) + s.ageing_offset * dated.sum()
        )
        by_age += s.ageing_linear_variance * np.vdot(dated, self.gram)
        by_params = [
            s.matern_variance * np.vdot(slope, self.matern),
            s.linear_variance * np.vdot(slope, self.gram),
            s.drift * drifting.sum(),
            s.noise * np.trace(slope),
            s.ageing_matern_variance * np.vdot(aged, self.matern),
            s.ageing_linear_variance * np.vdot(aged, self.gram),
            s.ageing_offset * aged.sum(),
            s.drift * np.vdot(drifting, self.ages) / s.drift_time,
            by_age / s.ageing_time,
        ]
        pull = 6 * slope * self.matern_variance * self.fading
        by_weights = (x * ((pull + 2 * slope * self.linear_variance) @ x)).sum(axis=0)
        return np.array(by_params, dtype=float), by_weights - pull.sum(axis=0) @ x**2


def _decay(distances: Floats) -> Floats:
    return np.exp(-np.minimum(distances, FAR))


@vectorised
def _towards(
    features: Floats,
    times: Floats,
    point: Floats,
    time: float,
    squared_weights: Floats,
    params: tuple[float, ...],
    out: Floats,
) -> None:
    matern_variance, linear_variance, drift, _ = params[:4]
    aged_matern, aged_linear, aged_offset, drift_time, aged_time = params[4:]
    for i in range(len(times)):
        square = dot = 0.0
        for j in range(len(point)):
            gap = features[i, j] - point[j]
            square += squared_weights[j] * gap * gap
            dot += squared_weights[j] * point[j] * features[i, j]
        r, age = np.sqrt(3 * square), abs(times[i] - time)
        ageing = np.exp(-min(age / aged_time, FAR))
        out[i] = (matern_variance + aged_matern * ageing) * (1 + r) * np.exp(-min(r, FAR))
        out[i] += (linear_variance + aged_linear * ageing) * dot + aged_offset * ageing
        out[i] += drift * np.exp(-min(age / drift_time, FAR)) + OFFSET_VARIANCE
