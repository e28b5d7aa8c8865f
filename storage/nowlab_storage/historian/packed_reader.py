"""Reads a packed table as if all its rows were still rows.

Rows are always read before the blocks of the same times. What the worker packs between the two
statements is then seen twice, and merged, but never missed.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    bindparam,
    func,
    literal_column,
    select,
)

from nowlab_models.core.arrays import Ints
from nowlab_storage.clock import EARLIEST
from nowlab_storage.db.columns import LazyColumns
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.historian.block_store import KeptBlocks
from nowlab_storage.historian.packed_tables import PackedTable

LARGEST_PAGE = 2048  # rows, unless a caller asks for more at once

_OWNER, _START, _END, _SINCE, _SKIP = (
    bindparam(name, type_=BigInteger) for name in ("owner", "start", "end", "since", "skip")
)
_ONE = literal_column("1", BigInteger)


class PackedReader:
    """Reads one sensor's or asset's rows of a table, both plain and packed into blocks.

    The reader caches the blocks that it has decoded, so it is meant to be short-lived.
    """

    def __init__(self, connection: Connection, table: PackedTable, owner: int) -> None:
        self._connection = connection
        self._table = table
        self._owner = owner
        self._kept = KeptBlocks[LazyColumns | None]()

    def pages(
        self,
        start: int,
        end: int,
        size: int = LARGEST_PAGE,
        backward: bool = False,
        since: int | None = None,
    ) -> Iterator[LazyColumns]:
        """Yields the rows of a time range in sorted pages, from the start or `backward`.

        Rows of the same time stay in one page. `size` is how many rows the caller expects to need.
        With `since`, only rows of a later revision count.
        """
        table, statement = self._table, _page_query(self._table, backward, since is not None)
        wanted = {"owner": self._owner} | ({} if since is None else {"since": since})
        while start <= end:
            span = {"start": start, "end": end, "skip": max(size - 1, 0)}
            found = statement.fetch(self._connection, wanted | span)
            rows = table.columns(found[::-1] if backward else found) if found else table.empty
            low, high = start, end
            if found and len(found) >= size:
                low, high = (found[-1][0], end) if backward else (start, found[-1][0])
            start, end = (start, low - 1) if backward else (high + 1, end)
            while low <= high:
                first, last, block = self._nearest(low, high, backward, since)
                first, last = (first, high) if backward else (low, last)
                own = rows.within(first, last) if found else rows
                page = table.merged(*(one.within(first, last) for one in block), own)
                if block and since is not None:
                    page = page[table.marks(page) > since]
                if len(page):
                    yield page
                low, high = (low, first - 1) if backward else (last + 1, high)
            size = max(size, min(4 * size + 1, LARGEST_PAGE))

    def take(
        self,
        start: int,
        end: int,
        limit: int,
        backward: bool = False,
        since: int | None = None,
        pick: Callable[[LazyColumns], LazyColumns] = lambda page: page,
    ) -> LazyColumns:
        """Returns the first `limit` rows of a range, or with `backward` the last, oldest first.

        `pick` filters each page before its rows are counted. `since` is as in `pages`.
        """
        parts, count = [], 0
        for page in self.pages(start, end, limit, backward, since):
            parts.append(pick(page))
            if (count := count + len(parts[-1])) >= limit:
                break
        found = LazyColumns.joined((parts[::-1] if backward else parts) or [self._table.empty])
        if count <= limit:
            return found
        return found[count - limit :] if backward else found[:limit]

    def at(self, times: Ints) -> LazyColumns:
        """Returns the rows, plain or packed, at exactly these times. `times` must be sorted."""
        table, wanted, parts = self._table, {"owner": self._owner, "times": times.tolist()}, []
        rows = table.columns(self._connection.execute(_rows_at_query(table), wanted).all())
        while len(times):
            _, last, block = self._nearest(int(times[0]), int(times[-1]), among=times)
            own, times = np.split(times, [times.searchsorted(last, "right")])
            parts += [one[np.isin(one.times, own)] for one in block]
        return table.merged(*parts, rows)

    def packed_until(self, start: int, end: int) -> int:
        """Returns the last time in a range that a block covers, or `start - 1` if none does."""
        found = _nearest_block_query(self._table, backward=True).fetch(
            self._connection, {"owner": self._owner, "start": end, "since": EARLIEST}
        )
        return max(min(found[0][2], end), start - 1) if found else start - 1

    def _nearest(
        self,
        start: int,
        end: int,
        backward: bool = False,
        since: int | None = None,
        among: Ints | None = None,
    ) -> tuple[int, int, list[LazyColumns]]:
        """Loads the first block that overlaps a range, or with `backward` the last.

        Returns the overlap's first and last time, and a list of that one block. With no such block,
        it returns the whole range and an empty list. The list is also empty if the overlap has none
        of the times `among`. Blocks with no write after `since` are passed over.
        """
        edge, statement = end if backward else start, _nearest_block_query(self._table, backward)
        wanted = {
            "owner": self._owner,
            "start": edge,
            "since": EARLIEST if since is None else since,
        }
        while found := statement.fetch(self._connection, wanted):
            block_id, first, last = found[0]
            if (first := max(first, start)) > (last := min(last, end)):
                break
            if among is not None and among.searchsorted(first) == among.searchsorted(last, "right"):
                return first, last, []
            # If it has gone, it was packed anew meanwhile, under another id.
            if (block := self._kept.get(block_id, self._load)) is not None:
                return first, last, [block]
        return start, end, []

    def _load(self, block_id: int) -> LazyColumns | None:
        """Reads and decodes a block, or returns None if the block no longer exists."""
        found = _block_content_query(self._table).fetch(self._connection, {"block": block_id})
        return self._table.unpacked(found[0][0]) if found else None


@cache
def _page_query(table: PackedTable, backward: bool, revised: bool) -> Prepared:
    """Builds the query for a page of unpacked rows from one end of a time range.

    The page has `skip` + 1 rows, and any others at the last one's time. With `revised`, only rows
    with a revision after `since` count.
    """
    time = table.rows.c.time
    own: list[ColumnElement[bool]] = [table.owner == _OWNER]
    own += [table.rows.c.revision > _SINCE] if revised else []
    order = time.desc() if backward else time
    times = select(time).where(*own, time.between(_START, _END)).order_by(order)
    edge = times.offset(_SKIP).limit(_ONE).correlate(None).scalar_subquery()
    span = (func.coalesce(edge, _START), _END) if backward else (_START, func.coalesce(edge, _END))
    return Prepared(select(*table.selected).where(*own, time.between(*span)).order_by(order))


@cache
def _rows_at_query(table: PackedTable) -> Any:
    """Builds the query for an owner's unpacked rows at a list of times."""
    times = table.rows.c.time.in_(bindparam("times", expanding=True))
    return select(*table.selected).where(table.owner == _OWNER, times)


@cache
def _nearest_block_query(table: PackedTable, backward: bool) -> Prepared:
    """Builds the query for the id and time range of the first block that ends at or after `start`.

    With `backward`, it is the last block that begins by `start`. Only blocks with a `mark` above
    `since` count.
    """
    first, last = table.blocks.c["first_time", "last_time"]
    own = select(table.blocks.c.id, first, last).where(
        table.block_owner == _OWNER, table.blocks.c.mark > _SINCE
    )
    if backward:
        return Prepared(own.where(first <= _START).order_by(first.desc()).limit(_ONE))
    return Prepared(own.where(last >= _START).order_by(last).limit(_ONE))


@cache
def _block_content_query(table: PackedTable) -> Prepared:
    """Builds the query for a block's compressed content, by block id."""
    return Prepared(select(table.blocks.c.content).where(table.blocks.c.id == bindparam("block")))
