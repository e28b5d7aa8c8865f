"""Twin support vector regression (Peng, 2010), with a ridge.

One function bounds the targets from below and one from above; the estimate is their mean.
Inputs are already scaled. Scale the targets too: `penalty` and `epsilon` are in their unit.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, eigh, lapack

from nowlab_models.core.arrays import Floats
from nowlab_models.core.checks import (
    finite_labeled_rows,
    require_finite,
    require_not_negative,
    require_positive,
    rows_of_width,
)
from nowlab_models.core.conditioning import cholesky_factor
from nowlab_models.core.kernels import gaussian, squared_distances
from nowlab_models.methods.tsvr.dual import TOLERANCE, DualSolution, solve_dual

# Times the squared count of rows, which bounds H'H. Rounding in H'H would swamp a smaller ridge.
_LEAST_DIRECT_RIDGE = 1e-9


@dataclass(frozen=True)
class TsvrSettings:
    width: float = 3.0  # s2 in exp(-|a - b|^2 / s2)
    ridge: float = 0.01
    penalty: float = 0.5  # C, for both bounds
    epsilon: float = 0.1  # for both bounds
    cutoff: float = 1e-4  # kernel eigenvalues below cutoff * sqrt(ridge) may be dropped

    def __post_init__(self) -> None:
        """Raises ValueError unless width and ridge are positive, and the rest not negative."""
        require_positive(width=self.width, ridge=self.ridge)
        require_not_negative(penalty=self.penalty, epsilon=self.epsilon, cutoff=self.cutoff)


@dataclass(frozen=True)
class TsvrModel:
    rows: Floats  # (n, m)
    weights: Floats  # (n,)
    intercept: float
    settings: TsvrSettings
    converged: bool

    def predict(self, queries: Floats) -> Floats:
        """Returns estimates (k,) at queries (k, m).

        Queries are computed one by one, so an estimate is the same to the bit in any batch.
        """
        queries = rows_of_width(queries, self.rows.shape[1])
        require_finite(queries, "queries")
        return np.array([self._estimate(query) for query in queries])

    def _estimate(self, query: Floats) -> float:
        """Returns one query's estimate: the weighted sum of Gaussian kernels plus the intercept."""
        offsets = self.rows - query
        kernel = gaussian(np.einsum("ij,ij->i", offsets, offsets), self.settings.width)
        return float(kernel @ self.weights + self.intercept)


@dataclass(frozen=True)
class Basis:
    """The kernel features of the training rows, transformed so that ridge fits need no inverse.

    With H = [K 1]: Z = HT and TT' = (H'H + ridge I)^-1 on the eigenvectors kept.
    """

    z: Floats  # (n, rank + 1)
    t: Floats  # (n + 1, rank + 1)

    def project(self, kernel_rows: Floats) -> Floats:
        """Returns new rows in the basis, [k(x, A) 1] T, from their kernel with training rows A."""
        projected: Floats = kernel_rows @ self.t[:-1] + self.t[-1]
        return projected


@dataclass(frozen=True)
class Bounds:
    """The duals of both bounds. The upper is solved as the lower bound of -y."""

    lower: DualSolution
    upper: DualSolution

    @property
    def coordinates(self) -> Floats:
        """Returns the estimate's coordinates in the basis: the mean of both bounds."""
        return (self.lower.coordinates - self.upper.coordinates) / 2


@dataclass(frozen=True)
class TsvrFit:
    """A model with the basis and duals that help-training reuses. Store only the model."""

    model: TsvrModel
    basis: Basis
    bounds: Bounds


def fit_tsvr(x: Floats, y: Floats, settings: TsvrSettings) -> TsvrModel:
    """Returns a twin SVR fitted to rows (n, m) and targets (n,), in O(n^3)."""
    return solve_tsvr(x, y, settings).model


def solve_tsvr(x: Floats, y: Floats, settings: TsvrSettings) -> TsvrFit:
    """Fits a twin SVR to rows (n, m) and targets (n,), and returns it with its basis and duals."""
    x, y = finite_labeled_rows(x, y)
    kernel = gaussian(squared_distances(x, x), settings.width)
    # The default cutoff changes a fit only by its square, so it need not be applied.
    keeps_all = settings.cutoff <= TsvrSettings.cutoff
    if keeps_all and settings.ridge >= _LEAST_DIRECT_RIDGE * len(x) ** 2:
        basis = direct_basis(kernel, settings.ridge)
    else:
        basis = ridge_basis(*spectrum(kernel), settings)
    bounds = solve_bounds(basis.z, y, settings)
    weights = basis.t @ bounds.coordinates
    converged = bounds.lower.converged and bounds.upper.converged
    model = TsvrModel(x.copy(), weights[:-1], float(weights[-1]), settings, converged)
    return TsvrFit(model, basis, bounds)


def direct_basis(kernel: Floats, ridge: float) -> Basis:
    """Returns the ridge regression's whole `Basis`, from the Cholesky factor of H'H + ridge I.

    That takes a third of the time of an eigendecomposition, but serves only this one ridge.
    """
    transposed = np.vstack([kernel, np.ones(len(kernel))])
    gram = transposed @ transposed.T
    gram.flat[:: len(gram) + 1] += ridge
    inverse, _ = lapack.dtrtri(cholesky_factor(gram), lower=True)
    return Basis(blas.dtrmm(1.0, inverse, transposed, lower=True).T, inverse.T)


def spectrum(kernel: Floats) -> tuple[Floats, Floats]:
    """Returns the eigenvalues and eigenvectors of a kernel matrix."""
    values, vectors = eigh(kernel, driver="evd", check_finite=False)
    return values, vectors


def ridge_basis(values: Floats, vectors: Floats, settings: TsvrSettings) -> Basis:
    """Returns the ridge regression's `Basis`, in O(n^2) from the kernel matrix's eigenpairs.

    Eigenvalues below the cutoff are dropped. In the kernel's eigenvectors, H'H is diagonal but for
    the intercept's row and column. Eliminating those by hand saves an SVD, and lets tuning share
    one eigendecomposition among all ridges.
    """
    ridge = settings.ridge
    kept = values > settings.cutoff * np.sqrt(ridge)
    values, vectors = values[kept], vectors[:, kept]
    damped, ones = values**2 + ridge, vectors.sum(axis=0)
    beyond = 1.0 - vectors @ ones  # the part of the intercept that no eigenvector spans
    # The Schur complement, as a sum of positive terms: a difference would lose a small ridge.
    norm = np.sqrt(ridge + beyond @ beyond + ridge * (ones**2 / damped).sum())
    z, t = np.empty((len(vectors), len(values) + 1)), np.zeros((len(vectors) + 1, len(values) + 1))
    t[:-1, :-1] = vectors / np.sqrt(damped)
    t[:-1, -1] = -(vectors @ (values * ones / damped)) / norm
    t[-1, -1] = 1.0 / norm
    z[:, :-1] = t[:-1, :-1] * values
    z[:, -1] = (beyond + vectors @ (ridge * ones / damped)) / norm
    return Basis(z, t)


def solve_bounds(
    z: Floats,
    y: Floats,
    settings: TsvrSettings,
    start: Bounds | None = None,
    tolerance: float = TOLERANCE,
) -> Bounds:
    """Solves the dual problems of the twin SVR's lower and upper bounding functions.

    `start` is a warm start, and may come from a problem with only the first rows of this one.
    """

    def solve(targets: Floats, earlier: DualSolution | None) -> DualSolution:
        """Solves the dual of the lower bound of `targets`, warm-started from `earlier`."""
        warm = np.zeros(len(y))
        if earlier is not None:
            warm[: len(earlier.multipliers)] = earlier.multipliers
        return solve_dual(z, targets - settings.epsilon, settings.penalty, warm, tolerance)

    lower, upper = (start.lower, start.upper) if start else (None, None)
    return Bounds(solve(y, lower), solve(-y, upper))


def refit_with_row(fit: TsvrFit, y: Floats, row: Floats, label: float) -> Floats:
    """Returns the fitted values (n,) at the old training rows, after a refit with `row` added.

    The new row does not become a kernel centre, which turns the refit into a rank-one change of
    basis and a warm start.
    """
    settings = fit.model.settings
    kernel_row = gaussian(squared_distances(row[None], fit.model.rows), settings.width)
    added = fit.basis.project(kernel_row)[0]
    z = np.vstack([fit.basis.z, added])
    root = np.sqrt(1.0 + added @ added)
    z -= np.outer(z @ added, added / (root * (root + 1.0)))  # times (I + added added')^-1/2
    fitted: Floats = z[:-1] @ solve_bounds(z, np.append(y, label), settings, fit.bounds).coordinates
    return fitted
