"""Takes drift, shifts and typos out of the archive, by what like rows of other times say."""

import numpy as np
from scipy.ndimage import median_filter

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.kernels import Matern, matern
from nowlab_models.ensemble.archive.rows import SLACK, index_of

# Chosen on `benchmarks.generated.whole_history`.
SPELL_ROWS = 61  # results in a row that share a level, and so cannot vouch for each other
WITNESSES = 12
SWEEPS = 8
WRONG_MISS = 8.0  # standard deviations
_PIECES = 2048  # rows whose kernels are in memory at once


def cleaned(points: np.ndarray, values: Floats, kernel: Matern) -> Floats:
    """Returns the values (n,) less their level in time, with wrong ones replaced.

    Backfitting separates what the points (n, axes) explain from a running median of the rest.
    """
    witnesses, weights, stds = kriging(points, kernel)
    # What is odd about a rare operating point is its own, and no change of level.
    familiar = np.flatnonzero(stds <= 1.5 * np.median(stds))
    rows, levelled = np.arange(len(values)), values
    targets = np.median(values[witnesses], axis=1)
    for _ in range(SWEEPS):
        misses = values - np.vecdot(weights, targets[witnesses])
        level = median_filter(misses[familiar], SPELL_ROWS, mode="reflect")
        level = np.interp(rows, familiar, level)
        sizes, levelled = np.abs(misses - level) / stds, values - level
        wrong = np.flatnonzero(sizes > WRONG_MISS * np.quantile(sizes, 0.68))
        targets = levelled.copy()
        targets[wrong] = np.median(levelled[witnesses[wrong]], axis=1)
    return targets


def kriging(points: np.ndarray, kernel: Matern) -> tuple[Ints, Floats, Floats]:
    """Returns each row's nearest of other spells (n, k), their weights, and the miss's std (n,)."""
    odd = np.arange(len(points)) // min(SPELL_ROWS, len(points) // 2) % 2 == 1
    count = min(WITNESSES, int(odd.sum()))
    witnesses = np.empty((len(points), count), np.int64)
    for side in (odd, ~odd):
        found = index_of(points[~side]).query(points[side], count, eps=2 * SLACK)[1]
        witnesses[side] = np.flatnonzero(~side)[found].reshape(-1, count)
    weights, stds = np.empty(witnesses.shape), np.empty(len(points))
    for start in range(0, len(points), _PIECES):
        some = slice(start, start + _PIECES)
        offsets = (points[witnesses[some]] - points[some, None]).astype(float)
        dots = offsets @ offsets.swapaxes(1, 2)
        norms = np.diagonal(dots, axis1=1, axis2=2)
        among = matern(np.abs(norms[:, None] + norms[..., None] - 2 * dots), kernel.length)
        across, noise = matern(norms, kernel.length), kernel.noise_ratio
        # These are the covariances of each witness less the row, so the weights sum to 1.
        among += 1 - across[:, None] - across[..., None] + noise * np.eye(count)
        pulls = np.linalg.solve(among, np.ones((len(among), count, 1)))[..., 0]
        total = pulls.sum(axis=1)
        weights[some], stds[some] = pulls / total[:, None], np.sqrt(noise + 1 / total)
    return witnesses, weights, stds
