"""Moves a packed table's older rows into its blocks, a piece at a time."""

from functools import cache
from itertools import pairwise

import numpy as np
from sqlalchemy import BigInteger, Connection, bindparam, delete, func, literal, select

from nowlab_storage.clock import now
from nowlab_storage.db.columns import LazyColumns
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.historian.packed_tables import PackedTable

KEPT_ROWS = 128  # the newest stay rows, which is all that a live request or an overview reads
# A full block has so many rows, or fewer if they are wide. It may grow to twice that.
BLOCK_ROWS, LEAST_BLOCK_ROWS = 1024, 16
BLOCK_BYTES = 2**19  # of its binary columns, before compression

_OWNER, _START, _END = (bindparam(name, type_=BigInteger) for name in ("owner", "start", "end"))


def due_until(connection: Connection, table: PackedTable, owner: int) -> int | None:
    """Returns the time up to which an owner's rows should be packed, or None if too few are due.

    The newest KEPT_ROWS stay as rows, and packing waits until as many again are older.
    """
    wanted = {"owner": owner, "end": now(), "skip": KEPT_ROWS - 1, "rows": KEPT_ROWS + 1}
    times = _newest_times_query(table).fetch(connection, wanted)
    return min(times[0][0] - 1, times[1][0]) if len(times) > KEPT_ROWS else None


def pack_piece(
    connection: Connection, table: PackedTable, owner: int, start: int, end: int
) -> int | None:
    """Moves about one block's worth of rows from the start of a span into compressed blocks.

    Returns the time to resume from, or None if the span has no rows. At most one block is
    rewritten: the one that the rows fall into, or follow if it has room. The asset must be locked.
    """
    wanted = {"owner": owner, "start": start, "end": end}
    if not (oldest := _oldest_sizes_query(table).fetch(connection, wanted | {"rows": BLOCK_ROWS})):
        return None
    start, widest = oldest[0][0], max(row[1] for row in oldest)
    size = min(max(BLOCK_BYTES // (widest + 1), LEAST_BLOCK_ROWS), BLOCK_ROWS)
    blocks, own = table.blocks.c, table.block_owner == owner
    following = select(func.min(blocks.first_time) - 1).where(own, blocks.first_time > start)
    limit = connection.scalar(following)
    end = min(oldest[:size][-1][0], end if limit is None else limit)
    before = select(blocks.id, blocks.last_time, blocks.size).where(own, blocks.first_time <= start)
    block = connection.execute(before.order_by(blocks.first_time.desc()).limit(1)).first()
    parts = []
    if block is not None and (block.last_time >= start or block.size < size):
        taken = delete(table.blocks).where(blocks.id == block.id).returning(blocks.content)
        parts.append(table.unpacked(connection.execute(taken).scalar_one()))
    # One statement, so that exactly the rows that go are packed.
    rows = _delete_returning(table).fetch(connection, wanted | {"start": start, "end": end})
    table.add(
        connection, owner, _split_into_blocks(table.merged(*parts, table.columns(rows)), size)
    )
    return int(end) + 1


def _split_into_blocks(whole: LazyColumns, size: int) -> list[LazyColumns]:
    """Splits rows into equal blocks of at least about `size`, keeping rows of one time together."""
    starts = np.linspace(0, len(whole), max(len(whole) // size, 1), endpoint=False, dtype=int)
    edges = np.unique(whole.times.searchsorted(whole.times[starts])).tolist()
    return [whole[low:high] for low, high in pairwise([*edges, len(whole)])]


@cache
def _newest_times_query(table: PackedTable) -> Prepared:
    """Builds the query for the times of an owner's newest rows up to `end`, skipping `skip`."""
    time = table.rows.c.time
    own = select(time).where(table.owner == _OWNER, time <= _END).order_by(time.desc())
    return Prepared(own.offset(bindparam("skip")).limit(bindparam("rows")))


@cache
def _oldest_sizes_query(table: PackedTable) -> Prepared:
    """Builds the query for the time and binary size of each of an owner's first rows in a span."""
    time = table.rows.c.time
    width = sum((func.length(table.rows.c[name]) for name in table.cells), literal(0))
    own = select(time, width).where(table.owner == _OWNER, time.between(_START, _END))
    return Prepared(own.order_by(time).limit(bindparam("rows")))


@cache
def _delete_returning(table: PackedTable) -> Prepared:
    """Builds the statement that deletes an owner's rows in a span, and returns the deleted rows."""
    own = table.owner == _OWNER, table.rows.c.time.between(_START, _END)
    return Prepared(delete(table.rows).where(*own).returning(*table.selected))
