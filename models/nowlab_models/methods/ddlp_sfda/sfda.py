"""Semi-supervised Fisher discriminant analysis, with a Gaussian Bayes classifier on top."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from nowlab_models.core.arrays import Floats

POOLED_SHARE = 0.1  # of the within-class scatter, in each class's covariance
NEGLIGIBLE = 1e-6  # memberships below this are skipped, which makes many classes cheap


@dataclass(frozen=True)
class Scatter:
    """The size, mean and covariance of each of c classes, over s columns."""

    counts: Floats  # (c,) sums of memberships
    means: Floats  # (c, s)
    covariances: Floats  # (c, s, s)

    @property
    def shares(self) -> Floats:
        """Returns each class's share of the total membership."""
        return self.counts / float(self.counts.sum())

    @property
    def within(self) -> Floats:
        """Returns the within-class scatter matrix, Sw."""
        return np.tensordot(self.shares, self.covariances, 1)

    @property
    def between(self) -> Floats:
        """Returns the between-class scatter matrix, Sb."""
        offsets = self.means - self.shares @ self.means
        between: Floats = (offsets.T * self.shares) @ offsets
        return between

    @property
    def shrunk(self) -> Floats:
        """Returns each class's covariance shrunk towards the pooled one, as classes may be tiny."""
        return (1 - POOLED_SHARE) * self.covariances + POOLED_SHARE * self.within


@dataclass(frozen=True)
class FisherBayes:
    """A Bayes classifier with one normal distribution for each class, on Fisher directions."""

    directions: Floats  # Q, (s, r)
    means: Floats  # (c, s)
    whiteners: Floats  # (c, r, r); each Wᵀ W is the inverse of a class's projected covariance
    log_scales: Floats  # (c,) -½ log det of that covariance

    def log_densities(self, rows: Floats, tails: float | None = None) -> Floats:
        """Returns each row's log density in each class (n, c), up to a constant.

        The density is Gaussian, or Student's t with `tails` degrees of freedom. `rows` is (n, s),
        or (c, n, s) to give each class its own version of the rows.
        """
        offsets = rows @ self.directions - (self.means @ self.directions)[:, None]
        white = offsets @ self.whiteners.transpose(0, 2, 1)
        distances: Floats = np.einsum("cnr,cnr->nc", white, white)
        if tails is not None:
            distances = (tails + white.shape[2]) * np.log1p(distances / tails)
        return self.log_scales - 0.5 * distances

    def contributions(self, row: Floats, verdict: int, reference: int) -> Floats:
        """Returns each column's part in the log odds of class `verdict` against `reference`.

        The parts leave out the difference of the two classes' `log_scales`.
        """
        return 0.5 * (self._distance_terms(row, reference) - self._distance_terms(row, verdict))

    def _distance_terms(self, row: Floats, label: int) -> Floats:
        """Returns each column's term of the row's squared Mahalanobis distance from a class."""
        offset, whitener = row - self.means[label], self.whiteners[label]
        white = whitener @ (offset @ self.directions)
        terms: Floats = offset * (self.directions @ (white @ whitener))
        return terms


def class_scatter(rows: Floats, memberships: Floats) -> Scatter:
    """Returns each class's size, mean and covariance, with rows weighed by their memberships."""
    totals = memberships.sum(axis=0)
    means = memberships.T @ rows / totals[:, None]
    covariances = np.empty((len(means), rows.shape[1], rows.shape[1]))
    for label, weights in enumerate(memberships.T):
        members = weights > NEGLIGIBLE
        weighted = (rows[members] - means[label]) * np.sqrt(weights[members, None])
        covariances[label] = weighted.T @ weighted / totals[label]
    return Scatter(totals, means, covariances)


def fisher_directions(scatter: Scatter, omega: float, rank: int) -> Floats:
    """Returns the `rank` directions (s, rank) that best separate the classes, best first.

    They solve (ω Sb + (1-ω) St) q = λ (ω Sw + (1-ω) I) q, for the between-class, total and
    within-class scatter. ω = 1 is Fisher's discriminant analysis and ω = 0 is principal component
    analysis.
    """
    within, between = scatter.within, scatter.between
    size = len(within)
    spread = omega * between + (1 - omega) * (within + between)
    noise = omega * within + max(1 - omega, 1e-10) * np.eye(size)
    directions: Floats = eigh(spread, noise, subset_by_index=(max(size - rank, 0), size - 1))[1]
    return directions[:, ::-1].copy()


def fit_fisher_bayes(scatter: Scatter, omega: float, rank: int) -> FisherBayes:
    """Returns a classifier with a normal distribution for each class, on Fisher directions."""
    directions = fisher_directions(scatter, omega, rank)
    projected = directions.T @ scatter.shrunk @ directions
    factors = np.linalg.cholesky(projected + 1e-6 * np.eye(directions.shape[1]))
    log_scales = -np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
    return FisherBayes(directions, scatter.means, np.linalg.inv(factors), log_scales)
