"""Histories that lie in arrays or are made from another, for notebooks and derived rows."""

from collections.abc import Callable, Sequence

import numpy as np

from nowlab_models.core.arrays import Ints
from nowlab_models.data import History, Rows


def take_rows(rows: Rows, which: slice | Ints) -> Rows:
    """Returns the rows at a slice or at indices."""
    batches = None if rows.batches is None else rows.batches[which]
    return Rows(rows.times[which], rows.values[which], batches)


def join_rows(pieces: Sequence[Rows]) -> Rows:
    """Concatenates one or more sets of rows. An empty set may have any number of columns."""
    pieces = [piece for piece in pieces if len(piece)] or pieces[-1:]
    batches = None
    if any(piece.batches is not None for piece in pieces):
        ids = [np.full(len(p), "", object) if p.batches is None else p.batches for p in pieces]
        batches = np.concatenate(ids)
    times = np.concatenate([piece.times for piece in pieces])
    return Rows(times, np.vstack([piece.values for piece in pieces]), batches)


class MappedHistory:
    """Another `History`, with a function applied to all rows that are read."""

    def __init__(self, history: History, mapping: Callable[[Rows], Rows]) -> None:
        self._history = history
        self._mapping = mapping

    def span(self) -> tuple[float, float] | None:
        """Returns the times of the first and last sample, or None if there are no samples."""
        return self._history.span()

    def between(self, start: float, end: float, limit: int) -> Rows:
        """Returns the first `limit` rows from `start` to `end`, converted by `mapping`."""
        return self._mapping(self._history.between(start, end, limit))

    def before(self, end: float, count: int) -> Rows:
        """Returns the last `count` rows at or before the time `end`, converted by `mapping`."""
        return self._mapping(self._history.before(end, count))

    def batch_ids(self) -> list[str]:
        return self._history.batch_ids()

    def batch(self, batch_id: str) -> Rows:
        """Returns one batch's rows, converted by the `mapping` function."""
        return self._mapping(self._history.batch(batch_id))


class MemoryHistory:
    """Implements `History` over rows that are already in time order."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def span(self) -> tuple[float, float] | None:
        """Returns the times of the first and last sample, or None if there are no samples."""
        times = self._rows.times
        return (float(times[0]), float(times[-1])) if len(times) else None

    def between(self, start: float, end: float, limit: int) -> Rows:
        """Returns the first `limit` rows with start <= time <= end."""
        first = int(np.searchsorted(self._rows.times, start, side="left"))
        stop = int(np.searchsorted(self._rows.times, end, side="right"))
        return take_rows(self._rows, slice(first, min(stop, first + limit)))

    def before(self, end: float, count: int) -> Rows:
        """Returns the last `count` rows at or before the time `end`."""
        stop = int(np.searchsorted(self._rows.times, end, side="right"))
        return take_rows(self._rows, slice(max(0, stop - count), stop))

    def batch_ids(self) -> list[str]:
        """Returns the distinct non-empty batch ids, in the order of each batch's last row."""
        if self._rows.batches is None:
            return []
        latest_first = dict.fromkeys(self._rows.batches[::-1])
        return [batch for batch in reversed(latest_first) if batch]

    def batch(self, batch_id: str) -> Rows:
        """Returns the rows of one batch, or no rows if there is no such batch."""
        if self._rows.batches is None:
            return take_rows(self._rows, slice(0, 0))
        return take_rows(self._rows, np.flatnonzero(self._rows.batches == batch_id))
