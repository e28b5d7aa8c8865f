"""Hyperparameters and intervals for a zero-mean Gaussian process with a Matern kernel."""

from math import ceil, inf

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from nowlab_models.core.arrays import Floats
from nowlab_models.core.checks import finite_labeled_rows
from nowlab_models.core.kernels import Matern, matern, squared_distances

_SMALLEST_SIGNAL = 1e-12


def fit_matern(x: Floats, y: Floats, max_rows: int = 600) -> Matern:
    """Returns the Matern kernel with the highest marginal likelihood for `x` and `y`.

    The kernel is fitted on at most `max_rows` rows, which are evenly spaced.
    """
    x, y = finite_labeled_rows(x, y)
    rows = np.linspace(0, len(x) - 1, min(len(x), max_rows)).astype(np.int64)
    squares, y = squared_distances(x[rows], x[rows]), y[rows]
    typical = np.log(np.sqrt(squares.mean()) or 1.0)
    # The likelihood often has one optimum that interpolates and one that smooths.
    starts = [np.array([typical + shift, np.log(0.1)]) for shift in (-1.5, 0.5)]
    bounds = [(typical - 5, typical + 5), (np.log(1e-6), np.log(1e3))]
    runs = [
        minimize(profile_loss, start, (squares, y), "L-BFGS-B", jac=True, bounds=bounds)
        for start in starts
    ]
    length, ratio = map(float, np.exp(min(runs, key=lambda run: run.fun).x))
    factor = cho_factor(matern(squares, length) + ratio * np.eye(len(y)))
    signal = max(float(y @ cho_solve(factor, y)) / len(y), _SMALLEST_SIGNAL)
    return Matern(signal, length, signal * ratio)


def profile_loss(logs: Floats, squares: Floats, y: Floats) -> tuple[float, Floats]:
    """Returns a Matern GP's negative log likelihood, and its gradient by `logs`.

    `logs` are the logarithms of the length and of noise / signal, and `squares` the rows' squared
    distances. The signal variance is at its closed-form optimum, and constants are left out.
    """
    length, ratio = np.exp(logs)
    identity = np.eye(len(y))
    correlation = matern(squares, length)
    factor = cho_factor(correlation + ratio * identity)
    alpha = cho_solve(factor, y)
    signal = max(y @ alpha / len(y), _SMALLEST_SIGNAL)
    loss = 0.5 * len(y) * np.log(signal) + np.log(np.diag(factor[0])).sum()
    slope = 0.5 * (cho_solve(factor, identity) - np.outer(alpha, alpha) / signal)
    r = np.sqrt(3.0 * squares) / length
    by_length = np.vdot(slope, correlation * r * r / (1.0 + r))
    return float(loss), np.array([by_length, ratio * np.trace(slope)])


def interval_factor(errors: Floats, variances: Floats, coverage: float = 0.95) -> float:
    """Returns how many standard deviations cover the share `coverage` of the test errors.

    This is the conformal quantile of |error| / sqrt(variance). It is infinite when there are too
    few errors to promise that coverage.
    """
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, not {coverage!r}")
    rank = ceil((len(errors) + 1) * coverage)
    scores = np.sort(np.abs(errors) / np.sqrt(variances))
    return float(scores[rank - 1]) if rank <= len(scores) else inf
