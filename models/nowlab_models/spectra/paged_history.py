"""A history of wide rows, read a page at a time and only once, and kept as narrow ones."""

from bisect import bisect_right, insort
from collections.abc import Callable
from math import inf, nextafter
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from nowlab_models.data import History, Rows
from nowlab_models.preprocessing.memory_history import MappedHistory, join_rows, take_rows

PAGE_ROWS = 256  # 8 MB of the widest scans
_START = attrgetter("start")


class _CachedPage(NamedTuple):
    """All the rows with start <= time < stop."""

    start: float
    stop: float
    rows: Rows


class PagedHistory(MappedHistory):
    """A view of a history that converts the rows it reads, and caches them for one training run.

    The `mapping` function converts rows, as from scans to scores. It must treat each row by itself.
    A page is the cached rows of one time range.
    """

    def __init__(self, history: History, mapping: Callable[[Rows], Rows]) -> None:
        """Wraps `history` so that rows are converted by `mapping` when first read, and cached.

        The cache starts with an empty page at each end of time, so that a search always finds one.
        """
        super().__init__(history, mapping)
        none = mapping(Rows(np.empty(0), np.empty((0, 0))))
        self._pages = [_CachedPage(-inf, -inf, none), _CachedPage(inf, inf, none)]

    def between(self, start: float, end: float, limit: int) -> Rows:
        """Returns the history's first `limit` rows from the time `start` to `end`, converted.

        Rows that are not yet cached are read, converted (as from scans to scores) and cached.
        """
        pieces, stop = [self._pages[0].rows], nextafter(end, inf)
        while start < stop and limit > 0:
            at = bisect_right(self._pages, start, key=_START)
            if (page := self._pages[at - 1]).stop <= start:
                page = self._read(start, min(stop, self._pages[at].start), limit, forward=True)
            pieces.append(take_rows(_within(page.rows, start, stop), slice(limit)))
            start, limit = page.stop, limit - len(pieces[-1])
        return join_rows(pieces)

    def before(self, end: float, count: int) -> Rows:
        """Returns the history's last `count` rows at or before the time `end`, converted.

        Rows that are not yet cached are read, converted (as from scans to scores) and cached.
        """
        pieces, stop = [self._pages[0].rows], nextafter(end, inf)
        while stop > -inf and count > 0:
            page = self._pages[bisect_right(self._pages, nextafter(stop, -inf), key=_START) - 1]
            if page.stop < stop:
                page = self._read(page.stop, stop, count, forward=False)
            pieces.append(take_rows(_within(page.rows, -inf, stop), slice(-count, None)))
            stop, count = page.start, count - len(pieces[-1])
        return join_rows(pieces[::-1])

    def _read(self, start: float, stop: float, wanted: int, forward: bool) -> _CachedPage:
        """Reads rows with start <= time < stop, converts and caches them, and returns that page.

        It takes about `wanted` rows, up to PAGE_ROWS: the first ones if `forward`, and otherwise
        the last. Rows with the same time are never split between pages, so it may have to read
        more.
        """
        size = min(wanted, PAGE_ROWS) + 2
        while True:
            last = nextafter(stop, -inf)
            history = self._history
            rows = history.between(start, last, size) if forward else history.before(last, size)
            ends = start, stop
            if len(rows) == size:  # other batches may have further rows at its far end
                first, final = nextafter(rows.times[0], inf), float(rows.times[-1])
                ends = (start, min(final, stop)) if forward else (max(first, start), stop)
            if ends[0] < ends[1]:
                page = _CachedPage(*ends, self._mapping(_within(rows, *ends)))
                insort(self._pages, page, key=_START)
                return page
            size *= 2


def _within(rows: Rows, start: float, stop: float) -> Rows:
    """Returns the rows with start <= time < stop."""
    return take_rows(rows, slice(*rows.times.searchsorted([start, stop])))
