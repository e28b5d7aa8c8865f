"""Finds each tag's dead time and lag, by greedy regression on first-order responses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from nowlab_models.core.arrays import Floats
from nowlab_models.core.metrics import median
from nowlab_models.preprocessing.lag_grid import LagGrid

MAX_RESPONSES = 8
MIN_LOG_ODDS = 2.0  # that a response must reach; chosen on the replay cases (docs/accuracy.md)
# Time constants tried, as shares of the dead time: in the search, and to refine what it found.
LAG_SHARES = (0.0, 0.25, 1.0, 3.0)
FINE_LAG_SHARES = (0.0, 0.06, 0.12, 0.25, 0.5, 1.0, 1.7, 3.0)

Delay = tuple[float, float]  # dead time and lag, in seconds


@dataclass(frozen=True)
class Response:
    """The target follows this tag after `dead_time` seconds, through a first-order `lag`."""

    tag: int
    dead_time: float
    lag: float
    log_odds: float  # log of the odds that it is real


def filter_weights(grid: LagGrid, delays: Sequence[Delay]) -> Floats:
    """Returns weights (delays, lags) that apply each dead time and first-order lag on the grid.

    A weight is the impulse response, integrated over the time that its grid point stands for. Each
    row sums to 1.
    """
    edges = (grid.lags[1:] + grid.lags[:-1]) / 2
    dead_times, lags = np.array(delays, float).reshape(-1, 2, 1).swapaxes(0, 1)
    lags = np.maximum(lags, 1e-6 * grid.period)
    passed = np.ones((len(delays), len(grid.lags)))
    passed[:, :-1] = -np.expm1(-np.maximum(edges - dead_times, 0) / lags)
    passed[:, 1:] -= passed[:, :-1].copy()
    return passed


def find_responses(
    grid: LagGrid, lagged_inputs: Floats, times: Floats, y: Floats
) -> tuple[Response, ...]:
    """Returns the tags, with dead times and lags, that explain the targets (n,), strongest first.

    They are picked by greedy regression, and each delay is then refined. `lagged_inputs` are
    z-scores (n, lags, tags) of the results that were drawn at `times`.
    """
    tags = lagged_inputs.shape[2]
    whitener = drift_whitener(times, y)
    whitened = np.empty(lagged_inputs.shape, np.float32)
    for lag in range(len(grid.lags)):  # in pieces, which spares a wide sensor's memory
        whitened[:, lag] = whitener @ lagged_inputs[:, lag]
    y, intercept = whitener @ y, whitener.sum(axis=1)
    coarse = Shapes.of(grid, np.r_[grid.lags[:16], grid.lags[16::2]], LAG_SHARES)
    candidates = _Candidates(coarse.filters, whitened)
    chosen = _select(candidates, y, intercept, np.repeat(coarse.log_prior - np.log(tags), tags))
    known = np.column_stack([intercept, *(candidates.column(index) for index, _ in chosen)])
    fine, responses = Shapes.of(grid, grid.lags, FINE_LAG_SHARES), []
    for place, (column, log_odds) in enumerate(chosen, start=1):
        options = whitened[:, :, column % tags] @ fine.filters.T
        best = _best_given(np.delete(known, place, axis=1), options, y, fine.log_prior)
        known[:, place] = options[:, best]
        responses.append(
            Response(column % tags, fine.pairs[best][0], fine.pairs[best][1], log_odds)
        )
    return tuple(responses)


def find_shifts(prior: Floats, inputs: np.ndarray, times: Floats, y: Floats) -> list[int]:
    """Returns the indices of the time shifts (delays) at which some tag explains the results `y`.

    `inputs` (n, shifts, tags) are z-scores at each candidate shift before the lab `times`, and
    `prior` (shifts,) is each shift's prior weight. The shifts are picked by greedy regression.
    """
    whitener, tags = drift_whitener(times, y), inputs.shape[2]
    whitened = np.tensordot(whitener.astype(np.float32), inputs, 1)
    log_prior = np.repeat(np.log(prior / prior.sum() / tags), tags)
    columns = whitened.reshape(len(y), -1)
    chosen = select_columns(columns, whitener @ y, whitener.sum(axis=1), log_prior)
    return [column // tags for column, _ in chosen]


def select_columns(
    matrix: np.ndarray, y: Floats, intercept: Floats, log_prior: Floats
) -> list[tuple[int, float]]:
    """Picks the columns of `matrix` that explain y, and returns (index, log odds) for each.

    The selection is greedy. `matrix` (n, columns), `y` and `intercept` must be whitened already.
    """
    return _select(_Columns(matrix), y, intercept, log_prior)


@dataclass(frozen=True)
class Shapes:
    """Candidate (dead time, lag) pairs, with their filter weights and a prior over them."""

    pairs: list[Delay]
    filters: np.ndarray  # (pairs, lags)
    log_prior: Floats  # flat in the logarithm of the total delay

    @classmethod
    def of(cls, grid: LagGrid, dead_times: Floats, shares: tuple[float, ...]) -> "Shapes":
        """Builds the candidate (dead time, time constant) pairs, with their filters and priors.

        Each dead time gets time constants of `shares` times (dead time + sampling period). Pairs
        that reach beyond the grid's longest lag are left out.
        """
        longest = float(grid.lags[-1])
        pairs = [
            (dead_time, lag)
            for dead_time in dead_times.tolist()
            for lag in _lags_after(grid, dead_time, shares)
            if dead_time + 1.5 * lag <= longest
        ]
        filters = filter_weights(grid, pairs).astype(np.float32)
        dead, lag = np.array(pairs).T
        prior = np.interp(dead, dead_times, np.gradient(dead_times)) / (dead + lag + grid.period)
        return cls(pairs, filters, np.log(prior / prior.sum()))


def _lags_after(grid: LagGrid, dead_time: float, shares: tuple[float, ...]) -> list[float]:
    """Returns the time constants to try with a dead time: `shares` times (dead time + period).

    After a far delay the response may still be quick, so `shares` of an eighth of the horizon are
    added.
    """
    scales = [dead_time + grid.period]
    if grid.far_delays and dead_time > grid.horizon / 2:
        scales.append(grid.horizon / 8)
    return sorted({share * scale for share in shares for scale in scales})


def _best_given(known: Floats, options: np.ndarray, y: Floats, log_prior: Floats) -> int:
    """Returns the index of the column of `options` that best explains y beside the `known` ones.

    The best has the highest log likelihood plus `log_prior`.
    """
    basis, _ = np.linalg.qr(known)
    y, options = y - basis @ (basis.T @ y), options - basis @ (basis.T @ options)
    explained = (y @ options) ** 2 / (np.square(options).sum(axis=0) + 1e-6)
    unexplained = np.maximum(y @ y - explained, 1e-12)
    return int(np.argmax(log_prior - (len(y) - known.shape[1]) / 2 * np.log(unexplained)))


def drift_whitener(times: Floats, y: Floats) -> Floats:
    """Returns a matrix (n, n) that removes slow drift from values at these `times`.

    It models `y` as AR(1) drift plus white noise, with the likeliest of three drift shares. Without
    whitening, any tag that wanders would seem to explain a target that wanders.
    """
    gaps = np.abs(times[:, None] - times)
    drift = np.exp(-gaps / (10 * lab_interval(times)))
    best, best_cost = np.eye(len(y)), np.inf
    for share in (0.1, 0.5, 0.9):
        factor = np.linalg.cholesky(share * drift + (1 - share) * np.eye(len(y)))
        whitener = solve_triangular(factor, np.eye(len(y)), lower=True)
        power = np.sum((whitener @ (y - y.mean())) ** 2) + 1e-300
        cost = len(y) / 2 * np.log(power) + np.log(np.diag(factor)).sum()
        if cost < best_cost:
            best, best_cost = whitener, cost
    return best


def lab_interval(times: Floats) -> float:
    """Returns the median seconds between distinct lab `times`, or 1 with fewer than two."""
    steps = np.diff(np.unique(times))
    return median(steps) if len(steps) else 1.0


@dataclass(frozen=True)
class _Candidates:
    """Every tag through every filter: a matrix (n, filters * tags) that is too large to build."""

    filters: np.ndarray  # (filters, lags)
    inputs: np.ndarray  # (n, lags, tags)

    def column(self, index: int) -> Floats:
        """Computes one column (n,): the tag and filter at `index` = filter * tags + tag."""
        shape, tag = divmod(index, self.inputs.shape[2])
        return np.asarray(self.inputs[:, :, tag] @ self.filters[shape], float)

    def dots(self, vector: Floats) -> Floats:
        """Returns the dot product of every column with `vector`."""
        summed = np.tensordot(vector.astype(np.float32), self.inputs, 1)
        return np.asarray(self.filters @ summed, float).ravel()

    def squares(self) -> Floats:
        """Returns the sum of squares of every column."""
        return np.ravel(sum(np.square(self.filters @ row, dtype=float) for row in self.inputs))


@dataclass(frozen=True)
class _Columns:
    """Offers the columns of a plain matrix (n, columns) as candidates."""

    matrix: np.ndarray

    def column(self, index: int) -> Floats:
        return self.matrix[:, index].astype(float)

    def dots(self, vector: Floats) -> Floats:
        """Returns the dot product of every column with `vector`."""
        return np.asarray(vector.astype(np.float32) @ self.matrix, float)

    def squares(self) -> Floats:
        """Returns the sum of squares of every column."""
        return np.asarray(np.einsum("ij,ij->j", self.matrix, self.matrix), float)


def _select(
    candidates: _Candidates | _Columns, y: Floats, intercept: Floats, prior_log_odds: Floats
) -> list[tuple[int, float]]:
    """Picks columns that explain y by forward selection, and returns (index, log odds) for each.

    It stops when the best column's Bayes factor and prior give less than MIN_LOG_ODDS, or at
    MAX_RESPONSES columns, or at one column for every eight rows.
    """
    count = len(y)
    left = candidates.squares()
    floor = 1e-3 * left + 1e-9
    basis, column = np.empty((count, 0)), intercept
    chosen: list[tuple[int, float]] = []
    while len(chosen) < min(MAX_RESPONSES, count // 8):
        column = column - basis @ (basis.T @ column)
        column = column / np.linalg.norm(column)
        basis = np.column_stack([basis, column])
        y = y - column * (column @ y)
        left -= candidates.dots(column) ** 2
        explained = candidates.dots(y) ** 2 / np.maximum(left, floor)
        share = np.minimum(explained / (y @ y + 1e-12), 1 - 1e-6) * (left > floor)
        log_odds = (
            -(count - len(chosen) - 1) / 2 * np.log1p(-share) - np.log(count) / 2 + prior_log_odds
        )
        best = int(log_odds.argmax())
        if log_odds[best] < MIN_LOG_ODDS:
            break
        chosen.append((best, float(log_odds[best])))
        column = candidates.column(best)
    return chosen
