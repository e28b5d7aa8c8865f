"""The peer `chemometric_pls`: the mean of PLS models on five pretreatments.

Each is refitted at every result, with a cross-validated rank. It shares no code with the product.
"""

import numpy as np
from scipy.signal import savgol_filter

from benchmarks.plants import Case
from nowlab_models.core.arrays import Floats

MAX_RANK = 20
FOLDS = 5
WINDOW = 15  # channels


def chemometric_pls(case: Case) -> Floats:
    """Returns an estimate for each row that is scored, and NaN for the others."""
    snv = case.values - case.values.mean(axis=1, keepdims=True)
    snv /= snv.std(axis=1, keepdims=True)
    treated = [case.values, snv, *(savgol_filter(one, WINDOW, 2, 1) for one in (case.values, snv))]
    treated.append(savgol_filter(case.values, WINDOW, 2, 2))
    labeled, estimates = np.flatnonzero(np.isfinite(case.lab)), np.zeros(len(case.lab))
    for scans in treated:
        products = (scans - scans[labeled].mean(axis=0)) @ (scans - scans[labeled].mean(axis=0))[
            labeled
        ].T
        for count, rows in case.scored_rows().items():
            known, y = products[labeled[:count], :count], case.lab[labeled[:count]]
            estimates[rows] += pls_by_rank(known, y, products[rows, :count])[_best_rank(known, y)]
    return np.where(estimates == 0, np.nan, estimates / len(treated))


def _best_rank(products: Floats, y: Floats) -> int:
    squares = np.zeros(MAX_RANK)
    for fold in np.array_split(np.arange(len(y)), FOLDS):
        rest = np.delete(np.arange(len(y)), fold)
        found = pls_by_rank(products[np.ix_(rest, rest)], y[rest], products[np.ix_(fold, rest)])
        squares += ((found - y[fold]) ** 2).sum(axis=1)
    return int(squares.argmin())


def pls_by_rank(known: Floats, y: Floats, asked: Floats) -> Floats:
    """Returns PLS estimates (ranks, m), from the scans' inner products (n, n) and (m, n)."""
    means = known.mean(axis=0)
    known, asked = (one - means - (one - means).mean(axis=1)[:, None] for one in (known, asked))
    left, found = y - y.mean(), np.full((MAX_RANK, len(asked)), y.mean())
    scores, duals = np.zeros((2, MAX_RANK, len(y)))
    for rank in range(min(MAX_RANK, len(y) - 2)):
        dual, score = left, known @ left
        for _ in range(2):  # once more, against rounding
            overlap = scores @ score
            dual, score = dual - overlap @ duals, score - overlap @ scores
        size = np.linalg.norm(score)
        scores[rank], duals[rank] = score / size, dual / size
        slope = scores[rank] @ left
        found[rank:] += slope * (asked @ duals[rank])
        left = left - slope * scores[rank]
    return found
