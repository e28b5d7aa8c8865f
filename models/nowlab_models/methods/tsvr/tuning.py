"""Cross-validation of TSVR's kernel width and ridge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.checks import finite_labeled_rows
from nowlab_models.core.kernels import gaussian, squared_distances
from nowlab_models.methods.tsvr.maths import TsvrSettings, ridge_basis, solve_bounds, spectrum

Split = tuple[Ints, Ints]  # rows to train on, rows to score

# Multiples of the mean squared distance between rows, so that they suit any number of inputs.
# The smoothest settings come first and win ties.
RELATIVE_WIDTHS = (8.0, 2.0, 1.0, 0.5, 0.25, 0.125, 0.0625)
RIDGES = (10.0, 1.0, 0.1, 0.01, 0.001)
_TOLERANCE = 1e-3  # enough to rank settings


@dataclass(frozen=True)
class TsvrTuning:
    settings: TsvrSettings
    rmse: float  # on the held-out rows; NaN when there were too few rows to hold any out


def shuffled_splits(rows: int, folds: int = 5, seed: int = 0) -> list[Split]:
    """Returns shuffled K-fold (train, test) index pairs, for rows that are independent."""
    fold_of = np.random.default_rng(seed).permutation(rows) % folds
    held_out = [fold_of == fold for fold in range(min(folds, rows))] if rows > 1 else []
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in held_out]


def forward_splits(rows: int, folds: int = 4) -> list[Split]:
    """Returns (train, test) index pairs for forward validation of rows in time order.

    The later half is cut into `folds` test blocks, and each trains on all rows before it.
    """
    edges = np.unique(np.linspace((rows + 1) // 2, rows, folds + 1).astype(np.int64))
    return [(np.arange(start), np.arange(start, end)) for start, end in pairwise(edges)]


def tune_tsvr(
    x: Floats,
    y: Floats,
    splits: Sequence[Split],
    base: TsvrSettings | None = None,
    widths: Sequence[float] | None = None,
    ridges: Sequence[float] = RIDGES,
) -> TsvrTuning:
    """Grid-searches the kernel width and ridge, and returns the best settings with their RMSE.

    Other settings come from `base`. A list of one value fixes that setting. With no `splits`, the
    first width and ridge are returned, with an RMSE of NaN.
    """
    x, y = finite_labeled_rows(x, y)
    base, squares = base or TsvrSettings(), squared_distances(x, x)
    if widths is None:
        widths = [share * (float(squares.mean()) or 1.0) for share in RELATIVE_WIDTHS]
    grid = [[replace(base, width=width, ridge=ridge) for ridge in ridges] for width in widths]
    if not splits:
        return TsvrTuning(grid[0][0], np.nan)
    errors = np.zeros((len(widths), len(ridges)))
    for index, width in enumerate(widths):
        kernel = gaussian(squares, width)
        for split in splits:
            errors[index] += list(_squared_errors(kernel, y, split, grid[index]))
    best_width, best_ridge = np.unravel_index(errors.argmin(), errors.shape)
    scored = sum(len(test) for _, test in splits)
    return TsvrTuning(grid[best_width][best_ridge], float(np.sqrt(errors.min() / scored)))


def _squared_errors(
    kernel: Floats, y: Floats, split: Split, path: Sequence[TsvrSettings]
) -> Iterator[float]:
    """Yields one split's sum of squared test errors for each of the settings in `path`.

    The settings share one `kernel` matrix, and each fit is warm-started from the one before.
    """
    train, test = split
    values, vectors = spectrum(kernel[np.ix_(train, train)])
    across, bounds = kernel[np.ix_(test, train)], None
    for settings in path:
        basis = ridge_basis(values, vectors, settings)
        bounds = solve_bounds(basis.z, y[train], settings, bounds, _TOLERANCE)
        weights = basis.t @ bounds.coordinates
        misses = across @ weights[:-1] + weights[-1] - y[test]
        yield float(misses @ misses)
