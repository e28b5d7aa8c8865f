"""Locally weighted PLS, with distances that can favour the inputs that matter to the output.

Inputs are already scaled. The target may be in any unit.
"""

from dataclasses import dataclass
from math import ceil, isfinite, sqrt
from typing import Literal, get_args

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.core.checks import (
    labeled_rows,
    query_of_width,
    require_choice,
    require_count,
    require_positive,
    rows_of_width,
)
from nowlab_models.core.compiled import vectorised
from nowlab_models.core.neighbours import nearest
from nowlab_models.core.pls import LinearModel, fit_pls
from nowlab_models.params import Count

Distance = Literal["plain", "regression", "correlation"]
Weighting = Literal["exponential", "gaussian", "inverse", "tricube"]
DISTANCES: tuple[Distance, ...] = get_args(Distance)
WEIGHTINGS: tuple[Weighting, ...] = get_args(Weighting)

_FEWEST_NEIGHBOURS = 10
_CORRELATION_SHARE = 0.2


@dataclass(frozen=True)
class LwplsSettings:
    components: Count = 3
    phi: float = 0.4  # the bandwidth, in standard deviations of the distances
    distance: Distance = "plain"
    power: float = 2.0  # the exponent p on each input's relevance
    weighting: Weighting = "exponential"

    def __post_init__(self) -> None:
        """Raises ValueError for a number that is out of range, or an unknown choice."""
        require_count(1, components=self.components)
        require_positive(phi=self.phi, power=self.power)
        require_choice("distance", self.distance, DISTANCES)
        require_choice("weighting", self.weighting, WEIGHTINGS)


@dataclass(frozen=True)
class LwplsEstimate:
    value: float
    model: LinearModel  # the local model
    weights: Floats  # (n,) of the rows; the largest is 1
    theta: Floats  # (m,) of the inputs in the distance; the largest is 1


def estimate_lwpls(x: Floats, y: Floats, query: Floats, settings: LwplsSettings) -> LwplsEstimate:
    """Returns the locally weighted PLS estimate at a query (m,), from rows (n, m) and y (n,)."""
    x, y = labeled_rows(x, y)
    query = query_of_width(query, x.shape[1])
    return estimate_in_metric(x, y, query, _input_weights(x, y, query, settings), settings)


def predict_lwpls(x: Floats, y: Floats, queries: Floats, settings: LwplsSettings) -> Floats:
    """Returns estimates (k,) at queries (k, m), each from its own local model."""
    x, y = labeled_rows(x, y)
    queries = rows_of_width(queries, x.shape[1])
    return np.array([estimate_lwpls(x, y, query, settings).value for query in queries])


def estimate_in_metric(
    x: Floats, y: Floats, query: Floats, theta: Floats, settings: LwplsSettings
) -> LwplsEstimate:
    """Fits PLS with rows weighted by their nearness to `query`, and returns its estimate there.

    `theta` weights the inputs in the distances, never in the regression. Raises ValueError if the
    estimate is not finite.
    """
    weights = sample_weights(distances(x, query, theta), settings.phi, settings.weighting)
    model = fit_pls(x, y, settings.components, weights)
    value = float(model.predict(query))
    if not isfinite(value):
        raise ValueError("inputs and targets must be finite")
    return LwplsEstimate(value, model, weights, theta)


def distances(x: Floats, query: Floats, theta: Floats) -> Floats:
    """Returns each row's Euclidean distance from `query`, with squares weighted by `theta`."""
    x = rows_of_width(x, len(query))
    squares = np.empty(len(x))
    point, scales = rows_of_width((query, theta), len(query))
    _weighted_squares(x, point, scales, squares)
    return np.sqrt(squares, out=squares)


def sample_weights(distance: Floats, phi: float, weighting: Weighting) -> Floats:
    """Returns the rows' weights from their distances, scaled so that the largest is 1."""
    mean = distance.sum() / len(distance)
    centred = distance - mean
    spread = sqrt(centred @ centred / max(len(distance) - 1, 1))
    if not spread > 1e-14 * mean:
        return np.ones(len(distance))
    u = distance / (phi * spread)
    if weighting == "tricube":
        return _tricube(u)
    if weighting == "gaussian":
        u *= u
    elif weighting == "inverse":
        u = np.log(np.maximum(u, 1e-8)) / phi
    # Without the shift, a far query would see every weight underflow to zero.
    weights: Floats = np.exp(np.subtract(u.min(), u, out=u), out=u)
    weights[weights < 1e-150] = 0.0  # products of these would be subnormal, which is slow
    return weights


def _tricube(u: Floats) -> Floats:
    """Returns the tricube weights (1 - u³)³ of scaled distances, rescaled to a maximum of 1.

    The bandwidth is widened until at least ten rows have a weight above 0.
    """
    last = min(_FEWEST_NEIGHBOURS, len(u)) - 1
    ratio = u / max(1.0, 1.0001 * np.partition(u, last)[last])
    inside = np.maximum(0.0, 1.0 - ratio * ratio * ratio)
    weights: Floats = inside * inside * inside
    return weights / float(weights.max())


def _input_weights(x: Floats, y: Floats, query: Floats, settings: LwplsSettings) -> Floats:
    """Returns theta (m,): each input's weight in the distance, by its local relevance to y."""
    plain = np.ones(len(query))
    if settings.distance == "plain":
        return plain
    if settings.distance == "regression":
        relevance = np.abs(estimate_in_metric(x, y, query, plain, settings).model.coefficients)
    else:
        count = max(_FEWEST_NEIGHBOURS, ceil(_CORRELATION_SHARE * len(x)))
        near = nearest(distances(x, query, plain), count)
        relevance = np.abs(correlations(x[near], y[near]))
    largest = float(relevance.max())
    # Dividing first keeps a high power from overflowing or underflowing them all.
    return (relevance / largest) ** settings.power if largest > 0 else plain


def correlations(x: Floats, y: Floats) -> Floats:
    """Returns Pearson's correlation of each column with y, or zero where either is constant."""
    x, y = x - x[0], y - y[0]  # makes a constant exactly zero, which its rounded mean may not
    x -= x.mean(axis=0)
    y -= y.mean()
    norms = np.sqrt(np.einsum("ij,ij->j", x, x) * (y @ y))
    rho: Floats = np.divide(y @ x, norms, out=np.zeros(len(norms)), where=norms > 0)
    return rho


@vectorised
def _weighted_squares(x: Floats, query: Floats, theta: Floats, out: Floats) -> None:
    """Fills `out` with each row's squared distance from `query`, weighted by `theta`."""
    for i in range(len(x)):
        total = 0.0
        for j in range(x.shape[1]):
            gap = x[i, j] - query[j]
            total += theta[j] * gap * gap
        out[i] = total
