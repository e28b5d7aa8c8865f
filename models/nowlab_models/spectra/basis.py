"""The principal axes of an instrument's scans, and how far from them a usual scan lies.

None of it needs a lab result. Channels are weighed by their noise first, so that the axes follow
the sample and not the detector.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nowlab_models.contract import MIN_RESULTS
from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.pretreatments import Pretreatments
from nowlab_models.preprocessing.profile import SCORE_LIMIT
from nowlab_models.spectra import cleaning

# Chosen with `benchmarks.spectra`, on its tuning seeds and on the milk.
FEWEST_SCORES, MAX_SCORES = 10, 24
SPARE_SCORES = 2  # beyond those that stand out from the noise
STRAY = 4.0  # times as far from the labeled scans as nine in ten of them, as an empty cell is
FOLDS = 5
T_SQUARED_MARGIN = 2.0  # over the T² that one scan in a hundred exceeds
Q_MARGIN = 2.0  # over the Q that one held-out scan in twenty exceeds


class Projection(NamedTuple):
    """Scans as scores on a basis, with their residual Q. A scan that is not whole has NaN."""

    scores: Floats  # (n, scores), of unit variance
    q: Floats  # (n,) the sum of squares that the axes leave, in units of the noise


@dataclass(frozen=True)
class ScanBasis:
    """The principal axes of one spectrum's scans, with limits on how odd a scan may be."""

    centre: Floats  # (channels,)
    weights: Floats  # (channels,) 1 / noise, or 0 for a channel that never moved
    spike_limits: Floats  # (channels,)
    axes: Floats  # (channels, scores) orthonormal, among the weighted channels
    spreads: Floats  # (scores,) the standard deviation along each
    band: Floats  # (2, channels) between which nine scans in ten lie
    t_squared_limit: float
    q_limit: float
    pretreatments: Pretreatments

    def project(self, scans: Floats) -> Projection:
        """Returns the principal scores and residual Q of scans (n, channels).

        A flat or incomplete scan gets NaN. A few missing channels are interpolated. Spikes are
        removed if the scan then fits the axes better.
        """
        scores, q = np.full((len(scans), len(self.spreads)), np.nan), np.full(len(scans), np.nan)
        scans = cleaning.readable(scans)
        whole = np.flatnonzero(cleaning.is_whole(scans, self.weights > 0))
        deviations = scans[whole] - self.centre
        cleaning.fill_gaps(deviations)
        scores[whole], q[whole] = self._along_axes(deviations)
        mended = cleaning.despiked(deviations, self.spike_limits)
        if (spiky := (mended != deviations).any(axis=1)).any():
            # A narrow line that has really grown fits the axes better as it is.
            other, rows = self._along_axes(mended[spiky]), whole[spiky]
            better = other.q < q[rows]
            scores[rows[better]], q[rows[better]] = other.scores[better], other.q[better]
        return Projection(scores, q)

    def oddity(self, found: Projection) -> Floats:
        """Returns each scan's Hotelling T² and residual Q (n, 2), as multiples of their limits.

        The T² multiple is at least (largest score / SCORE_LIMIT)², so one extreme score shows too.
        """
        squares = found.scores**2
        cut = squares.max(axis=1) / SCORE_LIMIT**2  # one axis alone may be far out
        t_squared = np.maximum(squares.sum(axis=1) / self.t_squared_limit, cut)
        return np.column_stack([t_squared, found.q / self.q_limit])

    def influence(self, gains: Floats) -> Floats:
        """Returns each channel's effect on the estimate, for a change the size of its noise.

        `gains` (scores,) are the estimate's gains for the scores.
        """
        return np.asarray(self.axes @ (gains / self.spreads))

    def _along_axes(self, deviations: Floats) -> Projection:
        """Returns the scores and residual Q of centred scans, without mending gaps or spikes."""
        weighted = deviations * self.weights
        along = weighted @ self.axes
        left = np.vecdot(weighted, weighted) - np.vecdot(along, along)
        return Projection(along / self.spreads, np.maximum(left, 0.0))


def fit_basis(scans: Floats, labeled: Bools) -> ScanBasis | None:
    """Fits principal axes to scans (n, channels) in time order, or returns None with too few.

    `labeled` marks the scans of lab results. Incomplete and repeated scans are left out, and so are
    unlabeled ones that lie far from the labeled. The rest are cleared of missing channels and
    spikes.
    """
    scans = cleaning.readable(scans)
    counts = np.isfinite(scans).sum(axis=0)
    live = counts > counts.max() / 2
    whole = cleaning.is_whole(scans, live)
    scans, labeled = scans[whole], labeled[whole]
    if labeled.sum() < MIN_RESULTS / 2:
        return None
    live &= np.isfinite(scans[labeled]).any(axis=0)
    usual = np.nanmedian(scans[labeled][:, live], axis=0)
    usual = np.interp(np.arange(len(live)), np.flatnonzero(live), usual)
    deviations = np.where(live, scans - usual, np.nan)
    cleaning.fill_gaps(deviations)
    distances = np.abs(deviations).mean(axis=1)
    new = np.r_[True, np.diff(deviations, axis=0).any(axis=1)]  # a repeated scan counts once
    deviations = deviations[
        new & (labeled | (distances <= STRAY * np.quantile(distances[labeled], 0.9)))
    ]
    if len(deviations) < MIN_RESULTS / 2:
        return None
    limits = cleaning.spike_limits(deviations)
    deviations = cleaning.despiked(deviations, limits)
    if not (live := live & (np.ptp(deviations, axis=0) > 0)).any():
        return None
    return _fitted(usual + deviations, live / cleaning.noise_levels(deviations), limits)


def _fitted(scans: Floats, weights: Floats, spike_limits: Floats) -> ScanBasis:
    """Fits the principal axes of clean scans, with the limits for T² and Q."""
    centre = scans.mean(axis=0)
    weighted = (scans - centre) * weights
    products = weighted @ weighted.T
    powers, vectors = _leading(products, min(scans.shape))
    count = min(max(_above_noise(powers, scans.shape) + SPARE_SCORES, FEWEST_SCORES), MAX_SCORES)
    powers, vectors = powers[:count], vectors[:, :count]
    axes = weighted.T @ vectors / np.sqrt(powers)
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(powers))])
    spreads = np.sqrt(powers / len(scans))
    scores = weighted @ axes / spreads
    shapes = np.vstack([centre, scores.T @ (scans - centre) / len(scans)])
    q = max(np.quantile(_held_out_q(products, len(powers)), 0.95), 1e-10 * spreads[0] ** 2)
    return ScanBasis(
        centre,
        weights,
        spike_limits,
        axes,
        spreads,
        np.quantile(scans, [0.05, 0.95], axis=0),
        T_SQUARED_MARGIN * float(np.quantile(np.vecdot(scores, scores), 0.99)),
        Q_MARGIN * float(q),
        Pretreatments.of(shapes, weights),
    )


def _above_noise(powers: Floats, shape: tuple[int, ...]) -> int:
    """Returns how many eigenvalues `powers` stand out from noise, for data of this `shape`.

    It uses Gavish and Donoho's (2014) threshold for an unknown noise level.
    """
    factor = np.polyval([0.56, -0.95, 1.82, 1.43], min(shape) / max(shape))
    powers = np.pad(powers, (0, min(shape) - len(powers)))
    return int(np.sum(powers > factor**2 * np.median(powers)))


def _leading(products: Floats, count: int) -> tuple[Floats, Floats]:
    """Returns up to `count` largest eigenvalues of `products`, descending, and their vectors.

    Eigenvalues at the level of rounding error are dropped.
    """
    powers, vectors = np.linalg.eigh(products)
    kept = np.flatnonzero(powers > 1e-12 * powers[-1])[::-1][:count]
    return powers[kept], vectors[:, kept]


def _held_out_q(products: Floats, count: int) -> Floats:
    """Returns each scan's residual Q against `count` axes that were fitted without its fold.

    Axes fit their own scans too well. `products` (n, n) are the weighted scans' dot products.
    """
    q = products.diagonal().copy()
    for fold in np.array_split(np.arange(len(q)), FOLDS):
        rest = np.delete(np.arange(len(q)), fold)
        powers, vectors = _leading(products[np.ix_(rest, rest)], count)
        q[fold] -= ((products[np.ix_(fold, rest)] @ vectors) ** 2 / powers).sum(axis=1)
    return q
