"""Conditions a zero-mean Gaussian process on n noisy observations y with covariance K."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from nowlab_models.core.arrays import Floats


def cholesky_factor(covariance: Floats) -> Floats:
    """Returns the lower triangle L (n, n) with L L' = K."""
    factor: Floats = cholesky(covariance.T, lower=True, check_finite=False)
    return factor


def condition(factor: Floats, y: Floats, cross: Floats) -> tuple[Floats, Floats]:
    """Returns posterior means (k,) at points whose covariance with y is `cross` (n, k), and V.

    V = L^-1 cross. The points' posterior covariance is their prior covariance less V'V.
    """
    solved = solve_triangular(factor, np.column_stack([y, cross]), lower=True, check_finite=False)
    return solved[:, 0] @ solved[:, 1:], solved[:, 1:]


def leave_one_out(precision: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Returns each observation's residual (n,) and variance (n,) given the others, from P = K^-1.

    The variance is 1 / P_ii, and the residual is (P y)_i / P_ii.
    """
    variances = 1 / np.diag(precision)
    return precision @ y * variances, variances
