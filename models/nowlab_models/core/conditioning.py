"""Conditions a zero-mean Gaussian process on n noisy observations y with covariance K."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from nowlab_models.core.arrays import Floats


def cholesky_factor(covariance: Floats) -> Floats:
    """Returns the lower Cholesky factor L (n, n) of a covariance K, so that L L' = K."""
    factor: Floats = cholesky(covariance.T, lower=True, check_finite=False)
    return factor


def condition(factor: Floats, y: Floats, cross: Floats) -> tuple[Floats, Floats]:
    """Returns a GP's posterior means (k,) at k new points, and V = L^-1 cross, as (n, k).

    `factor` is the Cholesky factor L of the covariance of the observations `y`, and `cross` (n, k)
    is their covariance with the points. The points' posterior covariance is their prior covariance
    less V'V.
    """
    solved = solve_triangular(factor, np.column_stack([y, cross]), lower=True, check_finite=False)
    return solved[:, 0] @ solved[:, 1:], solved[:, 1:]


def leave_one_out(precision: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Returns a GP's leave-one-out residuals (n,) and variances (n,) for observations `y`.

    With the `precision` P = K^-1, the variance is 1 / P_ii, and the residual is (P y)_i / P_ii.
    """
    variances = 1 / np.diag(precision)
    return precision @ y * variances, variances
