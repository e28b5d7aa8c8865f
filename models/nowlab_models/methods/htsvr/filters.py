"""The paper's two confidence filters, for many pseudo-labels at once."""

from math import ceil

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.kernels import gaussian, squared_distances
from nowlab_models.methods.htsvr.auxiliary import label_by_neighbours
from nowlab_models.methods.tsvr.maths import TsvrFit, TsvrSettings, solve_tsvr

PASSED = 0.9  # by each filter; on the replay cases, stricter ones cost accuracy


def confident_rows(
    x: Floats, y: Floats, pool: Floats, labels: Floats, tsvr: TsvrSettings, neighbours: int
) -> Ints:
    """Returns the indices of the pool's rows (u, m) whose pseudo-`labels` pass two filters.

    The first keeps the rows that most help a nearest-neighbour learner on the real rows `x`, `y`.
    Of those, the second keeps the rows whose addition leaves TSVR the least error on the real rows.
    """
    if not len(pool):
        return np.empty(0, np.int64)
    gains = label_by_neighbours(x, y, pool, neighbours, labels).gains
    shortlist = _least(-gains)
    errors = errors_after_adding(solve_tsvr(x, y, tsvr), y, pool[shortlist], labels[shortlist])
    return np.sort(shortlist[_least(errors)])


def errors_after_adding(fit: TsvrFit, y: Floats, rows: Floats, labels: Floats) -> Floats:
    """Returns TSVR's RMSE (u,) on its training rows, if each of `rows` alone were added to them.

    It is a rank-one least-squares update, in which the new row does not become a kernel centre.
    """
    basis, coordinates = fit.basis, fit.bounds.coordinates
    squares = squared_distances(rows, fit.model.rows)
    added = basis.project(gaussian(squares, fit.model.settings.width))
    pulls = (labels - added @ coordinates) / (1 + np.vecdot(added, added))
    misses = (basis.z @ coordinates - y)[:, None] + basis.z @ added.T * pulls
    return np.asarray(np.sqrt(np.mean(misses**2, axis=0)))


def _least(scores: Floats) -> Ints:
    """Returns the indices of the lowest scores, lowest first, keeping the share PASSED of all."""
    return np.argsort(scores, kind="stable")[: ceil(PASSED * len(scores))]
