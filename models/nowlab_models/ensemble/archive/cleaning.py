"""Takes drift, shifts and typos out of the archive, by what like rows of other times say."""

import numpy as np
from scipy.ndimage import median_filter

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.core.kernels import Matern, matern
from nowlab_models.ensemble.archive.rows import SLACK, index_of
from nowlab_models.ensemble.judging import EXCURSION_DOUBT
from nowlab_models.lab_evidence.verdicts import impute_censored
from nowlab_models.preprocessing.labels import Labels

# Set by judgement, and checked by `benchmarks.generated.whole_history`.
SPELL_ROWS = 61  # results in a row that share a level, and so cannot vouch for each other
WITNESSES = 12
SWEEPS = 8
WRONG_MISS = 8.0  # standard deviations
_PIECES = 2048  # rows whose kernels are in memory at once


def cleaned(points: np.ndarray, labels: Labels, values: Floats, kernel: Matern) -> Floats:
    """Returns the values (n,) with drift and shifts removed, and wrong or censored ones replaced.

    Each sweep predicts every row from its witnesses, which are similar `points` (n, axes) of other
    times. The running median of the errors is the drift. A row whose error is still WRONG_MISS
    times the usual is wrong, unless it is confirmed, and gets its witnesses' median.
    """
    witnesses, weights, stds = kriging(points, kernel)
    # What is odd about a rare operating point is its own, and no change of level.
    familiar = np.flatnonzero(stds <= 1.5 * np.median(stds))
    rows, governed, imputed = np.arange(len(values)), labels.values - values, values
    targets = np.median(values[witnesses], axis=1)
    for _ in range(SWEEPS):
        fits = np.vecdot(weights, targets[witnesses])
        level = median_filter((imputed - fits)[familiar], SPELL_ROWS, mode="reflect")
        level = np.interp(rows, familiar, level)
        misses = imputed - level - fits
        usual = _usual_misses(np.abs(misses) / stds, labels.sides == 0, witnesses) * stds + 1e-300
        imputed = impute_censored(labels, fits + level + governed, usual) - governed
        # Where the witnesses foretell a peak, it may go much further than they do.
        beyond = fits - np.clip(fits, *np.quantile(fits, [0.1, 0.9]))
        allowed = WRONG_MISS * np.hypot(usual, EXCURSION_DOUBT * beyond * (misses * beyond > 0))
        wrong = np.flatnonzero((np.abs(misses) > allowed) & ~labels.confirmed)
        targets = imputed - level
        targets[wrong] = np.median(targets[witnesses[wrong]], axis=1)
    return targets


def _usual_misses(sizes: Floats, exact: Bools, witnesses: Ints) -> Floats:
    """Returns the size of error (n,) to expect at each row, from all rows' error `sizes`.

    That is a robust spread over the `exact` (uncensored) rows, or 1.5 times the median size among
    the row's `witnesses` (its similar rows of other times) if that is larger.
    """
    # The higher quantile serves where most sizes are 0.
    overall = np.max(np.quantile(sizes[exact | ~exact.any()], [0.68, 0.95]) / [1, 4])
    return np.asarray(np.maximum(overall, 1.5 * np.median(sizes[witnesses], axis=1)))


def kriging(points: np.ndarray, kernel: Matern) -> tuple[Ints, Floats, Floats]:
    """Returns the kriging weights that predict each row from similar rows of other times.

    The tuple has those rows' indices (n, k), their weights (n, k), and the prediction's std (n,).
    Rows are cut into blocks of SPELL_ROWS. A row in an odd block takes the nearest rows of the even
    blocks, and the reverse, so that rows which share a drift seldom predict each other.
    """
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
