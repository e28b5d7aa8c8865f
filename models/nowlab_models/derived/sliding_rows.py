"""Derives a window of rows that moves on by a few at a time, without repeating the work."""

from collections.abc import Callable

import numpy as np

from nowlab_models.contract import MAX_WINDOW
from nowlab_models.core.arrays import Floats
from nowlab_models.data import Rows
from nowlab_models.preprocessing.memory_history import take_rows

MOST_KEPT = 2 * MAX_WINDOW  # rows; more are a batch, which does not come again


class SlidingRows:
    """Remembers the last rows that it derived, and derives only those that are new or changed.

    A row is reused only if its readings are the same to the bit, so the outcome never depends on
    earlier calls. Threads may share it. Callers must not change the rows that it returns.
    """

    def __init__(self, derive: Callable[[Rows], Rows]) -> None:
        """Takes a function that derives each row from that row's readings alone."""
        self._derive = derive
        self._last: tuple[Rows, Floats] | None = None  # the measured rows, and their derived values

    def rows(self, rows: Rows) -> Rows:
        """Returns `derive(rows)`, reusing the leading rows that the last call already derived.

        The result is cached for the next call, so the caller must not change it.
        """
        measured = Rows(rows.times.copy(), np.array(rows.values, float, order="C"))
        known = self._known_start(measured)
        if known is None:
            values = self._derive(rows).values
        elif len(known) == len(rows):
            values = known
        else:
            new = self._derive(take_rows(rows, slice(len(known), None)))
            values = np.concatenate([known, new.values])
        self._last = (measured, values) if 0 < len(rows) <= MOST_KEPT else None
        return Rows(rows.times, values, rows.batches)

    def _known_start(self, rows: Rows) -> Floats | None:
        """Returns the cached derived values of the leading rows that the last call also had.

        Returns None if nothing is cached, or `rows` is empty.
        """
        if (last := self._last) is None or not len(rows):
            return None
        before, derived = last
        first = int(before.times.searchsorted(rows.times[0]))
        count = min(len(before) - first, len(rows))
        old, new = before.values[first : first + count], rows.values[:count]
        # As integers, NaN equals itself.
        changed = np.flatnonzero(old.view(np.int64) != new.view(np.int64))
        return derived[first : first + (changed[0] // new.shape[1] if len(changed) else count)]
