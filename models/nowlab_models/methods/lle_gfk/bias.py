"""What the first lab results of a new mode add to the source's knowledge.

A Gaussian process on the misses of the source blend: an unknown level, the blend's basis, a
drift and noise. The size of all that is uncertain too, so its intervals are Student's t.
"""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.ensemble.outliers import corroborates, looks_like_slip

PRIOR_RESULTS = 4.0  # the source's error counts as much as this many target results
FLAT = 1e6  # the level's prior variance, in units of the noise
DRIFT_SHARE = 0.5
FAR_SPREADS = 6.0


@dataclass(frozen=True)
class Evidence:
    """Target results beside the prior at their samples."""

    times: Floats
    means: Floats
    basis: Floats
    values: Floats

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, which: Ints | Bools) -> "Evidence":
        return Evidence(self.times[which], self.means[which], self.basis[which], self.values[which])


@dataclass(frozen=True)
class Noise:
    variance: float  # of what no source model explains
    memory: float  # seconds over which it is correlated

    def covariance(self, times: Floats, basis: Floats, other: Evidence) -> Floats:
        drift = np.exp(-np.abs(times[:, None] - other.times) / self.memory)
        return basis @ other.basis.T + self.variance * (FLAT + DRIFT_SHARE * drift)


@dataclass(frozen=True)
class Level:
    noise: Noise
    evidence: Evidence
    centre: float
    whitener: Floats  # the inverse Cholesky factor of the evidence's covariance
    white_misses: Floats

    @classmethod
    def fit(cls, noise: Noise, evidence: Evidence) -> "Level":
        covariance = noise.covariance(evidence.times, evidence.basis, evidence)
        covariance += (1 - DRIFT_SHARE) * noise.variance * np.eye(len(evidence))
        whitener = np.linalg.inv(np.linalg.cholesky(covariance))
        misses = evidence.values - evidence.means
        centre = float(np.median(misses))
        return cls(noise, evidence, centre, whitener, whitener @ (misses - centre))

    @property
    def freedom(self) -> float:
        return PRIOR_RESULTS + len(self.evidence) - 1

    @property
    def size(self) -> float:
        """The variance of the misses, as a multiple of what the source led it to expect."""
        return (PRIOR_RESULTS + float(self.white_misses @ self.white_misses)) / self.freedom

    def predict(self, times: Floats, means: Floats, basis: Floats) -> tuple[Floats, Floats]:
        """Estimates and their spreads."""
        white = self.noise.covariance(times, basis, self.evidence) @ self.whitener.T
        prior = (basis**2).sum(axis=1) + self.noise.variance * (FLAT + 1)
        variances = np.maximum(prior - (white**2).sum(axis=1), 0.1 * self.noise.variance)
        return means + self.centre + white @ self.white_misses, np.sqrt(self.size * variances)

    def left_out(self) -> tuple[Floats, Floats]:
        """Each result's estimate and spread from all the others. Needs two results."""
        precision = (self.whitener**2).sum(axis=0)
        misses = self.whitener.T @ self.white_misses / precision
        squares = np.maximum(self.white_misses @ self.white_misses - misses**2 * precision, 0)
        size = (PRIOR_RESULTS + squares) / (self.freedom - 1)
        return self.evidence.values - misses, np.sqrt(size / precision)


def trust(noise: Noise, evidence: Evidence, confirmed: Bools, expected: float) -> Bools:
    """Which results to learn from. `expected` is the source's level, which breaks a tie."""
    trusted = _consistent_core(noise, evidence, confirmed, expected)
    if trusted.all():
        return trusted
    predictions, _ = Level.fit(noise, evidence[trusted]).predict(
        evidence.times, evidence.means, evidence.basis
    )
    misses = evidence.values - predictions
    # Two results in a row that are off alike show a change in the plant, not two typos.
    pairs = corroborates(misses[:-1], misses[1:]) & corroborates(misses[1:], misses[:-1])
    pairs &= ~trusted[:-1] & ~trusted[1:]
    return np.asarray(trusted | np.r_[pairs, False] | np.r_[False, pairs])


def _consistent_core(noise: Noise, evidence: Evidence, confirmed: Bools, expected: float) -> Bools:
    trusted = np.ones(len(evidence), dtype=bool)
    while trusted.sum() >= 2:
        kept = np.flatnonzero(trusted)
        values = evidence.values[kept]
        predictions, spreads = Level.fit(noise, evidence[kept]).left_out()
        misses = np.abs(values - predictions) / spreads
        doubted = (misses > FAR_SPREADS) | looks_like_slip(values, predictions, spreads)
        doubted &= ~confirmed[kept]
        if not doubted.any():
            break
        blame = np.abs(values - expected) if len(kept) == 2 else misses
        trusted[kept[np.where(doubted, blame, -1).argmax()]] = False
    return trusted
