"""Partial least squares with sample weights, for one output.

It equals weighted NIPALS. The covariance S is only ever applied to a vector, one pass over
the rows a component, so the cost is O(rows x inputs x components) and nothing is square.
"""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.core.checks import as_floats, labeled_rows
from nowlab_models.core.compiled import vectorised

# Relative to where they began, so that small units are not mistaken for lost rank.
_COLLAPSED = 1e-12


@dataclass(frozen=True)
class LinearModel:
    x_mean: Floats  # (m,)
    y_mean: float
    coefficients: Floats  # (m,)
    components: int  # fewer than were asked for when the rank ran out

    def predict(self, rows: Floats) -> Floats:
        return self.y_mean + (rows - self.x_mean) @ self.coefficients


def fit_pls(x: Floats, y: Floats, components: int, weights: Floats | None = None) -> LinearModel:
    """Fits a PLS regression of targets (n,) on rows (n, m), and returns it as a linear model.

    The rows' `weights` (n,) must not be negative, and may have any sum above 0.
    """
    x, y = labeled_rows(x, y)
    weights = np.ones(len(y)) if weights is None else as_floats(weights)
    total = weights.sum()
    if weights.shape != y.shape or not total > 0 or weights.min() < 0:
        raise ValueError("expected one weight a row, none negative and not all zero")
    weights = weights / total
    x_mean, cross, coefficients = np.zeros((3, x.shape[1]))
    y_mean, total_variance = _moments(x, y, weights, int(weights.argmax()), x_mean, cross)
    directions, loadings = np.zeros((2, min(components, *x.shape), x.shape[1]))
    used = _extract(x, weights, x_mean, cross, total_variance, directions, loadings, coefficients)
    return LinearModel(x_mean, y_mean, coefficients, used)


@vectorised
def _moments(
    x: Floats, y: Floats, weights: Floats, anchor: int, x_mean: Floats, cross: Floats
) -> tuple[float, float]:
    """Fills `x_mean` and `cross` with the weighted mean of x and its covariance with y.

    Returns the mean of y and the total variance of x. `anchor` is the index of the heaviest row.
    """
    # Sums are taken about the heaviest row, so that a constant column centres to exactly zero.
    y_shift = total_variance = 0.0
    for i in range(len(x)):
        y_shift += weights[i] * (y[i] - y[anchor])
    origin = x[anchor]
    for i in range(len(x)):
        weight, pull, square = weights[i], weights[i] * (y[i] - y[anchor] - y_shift), 0.0
        for j in range(x.shape[1]):
            offset = x[i, j] - origin[j]
            x_mean[j] += weight * offset
            cross[j] += pull * offset
            square += offset * offset
        total_variance += weight * square
    for j in range(x.shape[1]):
        total_variance -= x_mean[j] * x_mean[j]
        x_mean[j] += origin[j]
    return y[anchor] + y_shift, total_variance


@vectorised
def _extract(
    x: Floats,
    weights: Floats,
    x_mean: Floats,
    cross: Floats,
    total_variance: float,
    directions: Floats,
    loadings: Floats,
    coefficients: Floats,
) -> int:
    """Adds PLS components to `coefficients` in place, and returns how many it added.

    It stops early if the rank runs out. `directions` and `loadings` (components, inputs) start as
    zeros, and get a row for each component. `cross`, the covariance of x with y, is deflated in
    place.
    """
    first_norm = np.sqrt(_dot(cross, cross))
    for k in range(len(directions)):
        norm = np.sqrt(_dot(cross, cross))
        if not norm > _COLLAPSED * first_norm:
            return k
        direction, loading = directions[k], loadings[k]
        _add(direction, 1.0 / norm, cross)
        for earlier in range(k):  # stands in for deflating X
            _add(direction, -_dot(loadings[earlier], direction), directions[earlier])
        variance = _apply_covariance(x, weights, x_mean, direction, loading)
        if not variance > max(_COLLAPSED * total_variance, 1e-300):
            return k
        for j in range(len(loading)):
            loading[j] /= variance
        covariance = _dot(cross, direction)
        _add(coefficients, covariance / variance, direction)
        _add(cross, -covariance, loading)
    return len(directions)


@vectorised
def _apply_covariance(
    x: Floats, weights: Floats, x_mean: Floats, direction: Floats, out: Floats
) -> float:
    """Multiplies `direction` by the weighted covariance of x, and adds the product to `out`.

    Returns the weighted variance of x along `direction`.
    """
    variance = 0.0
    for i in range(len(x)):
        if weights[i] == 0.0:
            continue
        score = 0.0
        for j in range(x.shape[1]):
            score += (x[i, j] - x_mean[j]) * direction[j]
        pull = weights[i] * score
        variance += pull * score
        for j in range(x.shape[1]):
            out[j] += pull * (x[i, j] - x_mean[j])
    return variance


@vectorised
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@vectorised
def _add(target: Floats, factor: float, values: Floats) -> None:
    """Adds `factor` times `values` to `target`, in place."""
    for j in range(len(target)):
        target[j] += factor * values[j]
