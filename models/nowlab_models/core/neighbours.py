"""Nearest-neighbour selection with ties broken by row index."""

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.checks import as_floats
from nowlab_models.core.compiled import compiled

_LONGEST_INSERTION = 256  # beyond this, a sort beats shifting a list


def nearest(gaps: Floats, count: int) -> Ints:
    """Returns the indices of the `count` smallest distances in `gaps`, nearest first.

    It works along the last axis.
    """
    count = min(count, gaps.shape[-1])
    if not 0 < count <= _LONGEST_INSERTION:
        return np.argsort(gaps, axis=-1, kind="stable")[..., :count]
    lists = as_floats(gaps).reshape(-1, gaps.shape[-1])
    found = np.empty((len(lists), count), dtype=np.int64)
    _select(lists, found, np.empty(count))
    return found.reshape(*gaps.shape[:-1], count)


@compiled
def _select(lists: Floats, found: Ints, best: Floats) -> None:
    """Fills each row of `found` with the indices of the smallest values in that row of `lists`.

    The smallest comes first. `best` is scratch space for the insertion sort.
    """
    count = len(best)
    for which in range(len(lists)):
        for row in range(lists.shape[1]):
            distance = lists[which, row]
            if row >= count and not distance < best[count - 1]:
                continue
            slot = min(row, count - 1)
            while slot > 0 and distance < best[slot - 1]:
                best[slot] = best[slot - 1]
                found[which, slot] = found[which, slot - 1]
                slot -= 1
            best[slot] = distance
            found[which, slot] = row
