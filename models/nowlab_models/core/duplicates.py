"""Finds columns that say the same thing, so that no history can tell their effects apart."""

import numpy as np

from nowlab_models.core.arrays import Floats

ALIKE = 0.998  # the correlation of two instruments on one point, with noise of 4% of their spread
ALIKE_MOVES = 0.99  # that of their changes, so that two drifts or two counters do not pass
FEWEST_ROWS = 20  # in which both have a reading
MOST_ROWS = 4000
CLIPPED = 0.005  # of the readings at each end, since one shared error code would outweigh the rest


def duplicate_groups(values: Floats) -> list[list[int]]:
    """Returns the index groups of columns of `values` (n, tags) that duplicate each other.

    Two columns do, whatever their unit and sign, if their readings correlate by ALIKE and their
    changes by ALIKE_MOVES. The rows are in time order, and may hold NaN. A constant column is in no
    group. Groups and their members are in the order of the columns.
    """
    rows = values[:: len(values) // MOST_ROWS + 1].copy()
    for column in rows.T:
        if len(readings := column[np.isfinite(column)]):
            low, high = np.quantile(readings, [CLIPPED, 1 - CLIPPED])
            column[:] = (column.clip(low, high) - readings.mean().clip(low, high)) / (
                high - low or 1
            )
    apart = len(rows) // 20 + 1
    moves = rows[apart:] - rows[:-apart]
    alike = (_likeness(rows) >= ALIKE) & (_likeness(moves) >= ALIKE_MOVES)
    groups, free = [], np.ones(len(alike), bool)
    for first in np.flatnonzero(alike.sum(axis=1) > 1):
        members = np.flatnonzero(alike[first] & free)
        if free[first] and len(members) > 1:
            groups.append(members.tolist())
            free[members] = False
    return groups


def _likeness(rows: Floats) -> Floats:
    """Returns the absolute correlation of each pair of columns, as (tags, tags).

    A pair uses the rows in which both have a reading. It gets 0 if those are under FEWEST_ROWS, or
    if either column is constant there.
    """
    known, filled = np.isfinite(rows).astype(float), np.nan_to_num(rows)
    counts, sums = known.T @ known, filled.T @ known
    spreads = (filled**2).T @ known - sums**2 / counts.clip(min=1)
    shared = filled.T @ filled - sums * sums.T / counts.clip(min=1)
    usable = (counts >= FEWEST_ROWS) & (np.minimum(spreads, spreads.T) > 1e-9 * counts)
    return np.asarray(usable * np.abs(shared) / np.sqrt(np.where(usable, spreads * spreads.T, 1)))
