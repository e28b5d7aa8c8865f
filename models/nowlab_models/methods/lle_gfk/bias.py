"""Corrects the source ensemble with the first lab results of a new mode.

A Gaussian process on that ensemble's residuals has an unknown offset, the ensemble's basis, a
drift and noise. Its overall scale is estimated too, so predictions follow Student's t.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.core.conditioning import cholesky_factor, condition, leave_one_out
from nowlab_models.ensemble.outliers import OutlierDetector, corroborating_pairs
from nowlab_models.preprocessing.labels import Labels

# Chosen on the cases of `benchmarks.transfer_accuracy`.
PRIOR_RESULTS = 4.0  # the source's error counts as much as this many target results
DRIFT_SHARE = 0.5  # of the unexplained variance; the rest is white noise

OFFSET_VARIANCE = 1e6  # in units of the unexplained variance: in effect a flat prior


@dataclass(frozen=True)
class TargetResults:
    """The target's lab results, each with the source ensemble's prior at its sample."""

    times: Floats  # (n,)
    means: Floats  # (n,)
    basis: Floats  # (n, b)
    values: Floats  # (n,)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, which: Ints | Bools) -> "TargetResults":
        return TargetResults(
            self.times[which], self.means[which], self.basis[which], self.values[which]
        )


@dataclass(frozen=True)
class ResidualKernel:
    """k = basis.basis' + variance (OFFSET_VARIANCE + DRIFT_SHARE exp(-|dt| / drift_time))."""

    variance: float  # of what no source model explains
    drift_time: float  # seconds

    def covariance(self, results: TargetResults, times: Floats, basis: Floats) -> Floats:
        """(n, k) between the results and k points, without the white noise."""
        drift = np.exp(-np.abs(results.times[:, None] - times) / self.drift_time)
        return results.basis @ basis.T + self.variance * (OFFSET_VARIANCE + DRIFT_SHARE * drift)


@dataclass(frozen=True)
class BiasGp:
    """That process, conditioned on some results."""

    kernel: ResidualKernel
    results: TargetResults
    offset: float  # the median residual
    residuals: Floats  # (n,) about the offset
    factor: Floats  # (n, n) the Cholesky factor of their covariance K
    chi_square: float  # residuals' K^-1 residuals

    @classmethod
    def fit(cls, kernel: ResidualKernel, results: TargetResults) -> "BiasGp":
        covariance = kernel.covariance(results, results.times, results.basis)
        covariance += (1 - DRIFT_SHARE) * kernel.variance * np.eye(len(results))
        offset = float(np.median(results.values - results.means))
        residuals, factor = results.values - results.means - offset, cholesky_factor(covariance)
        chi_square = float(residuals @ cho_solve((factor, True), residuals))
        return cls(kernel, results, offset, residuals, factor, chi_square)

    @property
    def degrees_of_freedom(self) -> float:
        return PRIOR_RESULTS + len(self.results) - 1

    @property
    def variance_ratio(self) -> float:
        """The variance of the residuals, as a multiple of what the source led it to expect."""
        return (PRIOR_RESULTS + self.chi_square) / self.degrees_of_freedom

    def predict(self, times: Floats, means: Floats, basis: Floats) -> tuple[Floats, Floats]:
        """Means (k,) and standard deviations (k,) at points with this prior."""
        cross = self.kernel.covariance(self.results, times, basis)
        shifts, whitened = condition(self.factor, self.residuals, cross)
        prior = (basis**2).sum(axis=1) + self.kernel.variance * (OFFSET_VARIANCE + 1)
        variances = np.maximum(prior - (whitened**2).sum(axis=0), 0.1 * self.kernel.variance)
        return means + self.offset + shifts, np.sqrt(self.variance_ratio * variances)

    def left_out(self) -> tuple[Floats, Floats]:
        """Each result's mean and standard deviation given all the others. Needs two results."""
        precision = cho_solve((self.factor, True), np.eye(len(self.results)))
        errors, variances = leave_one_out(precision, self.residuals)
        others = np.maximum(self.chi_square - errors**2 / variances, 0)
        ratios = (PRIOR_RESULTS + others) / (self.degrees_of_freedom - 1)
        return self.results.values - errors, np.sqrt(ratios * variances)


def trusted_results(
    detector: OutlierDetector,
    kernel: ResidualKernel,
    results: TargetResults,
    labels: Labels,
    source_mean: float,
) -> Bools:
    """Which results (n,) to learn from: outliers are dropped one at a time, the worst first.

    Of only two that disagree, the one farther from `source_mean` goes.
    """
    trusted = np.ones(len(results), dtype=bool)
    while len(kept := np.flatnonzero(trusted)) >= 2:
        values = results.values[kept]
        means, stds = BiasGp.fit(kernel, results[kept]).left_out()
        flagged = detector.flags(labels[kept], values, means, stds)
        if not flagged.any():
            break
        blame = np.abs(values - source_mean) if len(kept) == 2 else np.abs(values - means) / stds
        trusted[kept[np.where(flagged, blame, -1).argmax()]] = False
    if trusted.all():
        return trusted
    gp = BiasGp.fit(kernel, results[trusted])
    means, stds = gp.predict(results.times, results.means, results.basis)
    # Two results in a row that are off alike show a change in the plant, not two typos.
    by_next, by_previous = corroborating_pairs(results.values - means)
    credible = ~trusted & ~detector.like_typo(results.values, means, stds)
    pairs = by_next & by_previous & credible[:-1] & credible[1:]
    return np.asarray(trusted | np.r_[pairs, False] | np.r_[False, pairs])
