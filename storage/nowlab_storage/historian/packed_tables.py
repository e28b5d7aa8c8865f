"""Tables of live data whose older rows the worker moves into blocks of compressed columns.

One owner's blocks never overlap in time. Writers know nothing of them: they add rows, also for
times that are packed, and a row takes the place of a packed one with the same key.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from sqlalchemy import JSON, Connection, Table, Text, cast, delete, insert, select

from nowlab_models.core.arrays import Ints
from nowlab_storage.db import column_codec
from nowlab_storage.db.columns import Array, LazyColumns, blank, presence
from nowlab_storage.historian import block_store
from nowlab_storage.historian.sample_set import SampleSet, batch_array

BLOCKS_A_PIECE = 4  # that one short transaction may cut


class PackedTable:
    """A table whose older rows are packed into compressed blocks, in a second table.

    A row's key is an owner (a sensor or an asset), a time, and perhaps more.
    """

    def __init__(self, rows: Table, blocks: Table, cells: Mapping[str, Any] | None = None) -> None:
        """Pairs a table of `rows`, whose first column is the owner, with the table of its `blocks`.

        `cells` names the binary columns, which hold one item for each tag, with that item's dtype.
        A nullable column of numbers is packed with a second one that says where it is not null.
        """
        self.rows, self.blocks, self.cells = rows, blocks, cells or {}
        self.owner, *columns = rows.c
        self.block_owner = blocks.c[self.owner.name]
        self.key = [column.name for column in rows.primary_key][1:]
        self.selected = [cast(one, Text) if isinstance(one.type, JSON) else one for one in columns]
        self._places = {column.name: place for place, column in enumerate(columns)}
        self._kinds: dict[str, np.dtype[Any]] = {}
        for column in columns:
            scalar = object if isinstance(column.type, JSON | Text) else column.type.python_type
            self._kinds[column.name] = np.dtype(self.cells.get(column.name, scalar))
            if column.nullable and scalar is not object:
                self._kinds[presence(column.name)] = np.dtype(bool)
        self._nullable = {name: of for of in self._places if (name := presence(of)) in self._kinds}

    @cached_property
    def empty(self) -> LazyColumns:
        """Returns this table's columns with no rows."""
        return self.columns([])

    def marks(self, columns: LazyColumns) -> Ints:
        """Returns numbers that order rows by when they were written. The default, 0, is unknown.

        A subclass returns one for each row, rising with later writes. A block stores the highest as
        `mark`, so a reader of recent writes can skip older blocks.
        """
        return np.zeros(1, np.int64)

    def replaced(self, packed: LazyColumns, later: LazyColumns) -> LazyColumns:
        """Returns the rows to keep where `later` rows repeat the keys of `packed` ones.

        By default the later rows win.
        """
        return later

    def columns(self, rows: Sequence[Sequence[Any]]) -> LazyColumns:
        """Turns rows of the `selected` columns, as the driver gives them, into arrays."""
        cells = list(zip(*rows, strict=True)) or [()] * len(self._places)

        def load(name: str) -> Array:
            """Builds one column's array from the rows, or a nullable column's not-null mask."""
            kind, own = self._kinds[name], cells[self._places[self._nullable.get(name, name)]]
            if name in self._nullable:
                return np.array([cell is not None for cell in own], bool)
            if name in self.cells:
                return _stack_binary_cells(own, kind)
            if kind.kind == "i" and presence(name) in self._nullable:
                return np.array([cell or 0 for cell in own], kind)
            return np.array(own, kind)

        return LazyColumns(load)

    def listed(self, columns: LazyColumns, names: Sequence[str]) -> list[tuple[Any, ...]]:
        """Returns the columns `names` as a list of row tuples, with None for a null."""
        if not len(columns):
            return []
        lists = []
        for name in names:
            cells = columns.get(name).tolist()
            if presence(name) in self._nullable:
                present = zip(cells, columns.has(name).tolist(), strict=True)
                cells = [cell if there else None for cell, there in present]
            lists.append(cells)
        return list(zip(*lists, strict=True))

    def merged(self, *parts: LazyColumns) -> LazyColumns:
        """Joins parts into one row for each key, in key order. Packed parts must be given first.

        Where a key comes more than once, `replaced` makes its row from the first and the last.
        """
        every = LazyColumns.joined(parts)
        if every.ascends:
            return every
        keys = np.array([np.unique(every.get(name), return_inverse=True)[1] for name in self.key])
        order = np.lexsort(keys[::-1])
        differs = np.diff(keys[:, order]).any(axis=0)
        if differs.all():
            return every[order]
        first, last = order[np.r_[True, differs]], order[np.r_[differs, True]]
        again = first != last
        places = np.where(again, len(every) + again.cumsum() - 1, first)
        standing = self.replaced(every[first[again]], every[last[again]])
        return LazyColumns.joined([every, standing])[places]

    def add(self, connection: Connection, owner: int, blocks: Sequence[LazyColumns]) -> None:
        """Compresses each set of rows, and inserts it as a new block of this owner.

        A stored block is never changed in place, since readers cache blocks by id.
        """
        for columns in blocks:
            fields = {
                self.owner.name: owner,
                "first_time": int(columns.times[0]),
                "last_time": int(columns.times[-1]),
                "size": len(columns),
                "mark": int(self.marks(columns).max()),
                "content": column_codec.compress(columns, self._kinds),
            }
            connection.execute(insert(self.blocks), fields)

    def unpacked(self, content: bytes) -> LazyColumns:
        """Decompresses a block's content into columns."""
        return column_codec.decompress(content, self._kinds)

    def piece_end(
        self, connection: Connection, owner: int, span: tuple[int, int], rows: int
    ) -> int:
        """Returns the end time of a span's first part, which one transaction can handle.

        That is after about `rows` unpacked rows or BLOCKS_A_PIECE blocks, whichever comes first.
        """
        ends = [span[1]]
        for time, own, count in (
            (self.rows.c.time, self.owner, rows),
            (self.blocks.c.last_time, self.block_owner, BLOCKS_A_PIECE - 1),
        ):
            times = select(time).where(own == owner, time.between(*span)).order_by(time)
            ends += connection.scalars(times.offset(count).limit(1))
        return min(ends)

    def drop(self, connection: Connection, owner: int, span: tuple[int, int]) -> None:
        """Deletes all of an owner's rows in a time span, packed or not."""
        own = self.owner == owner, self.rows.c.time.between(*span)
        connection.execute(delete(self.rows).where(*own))
        self.cut(connection, owner, span)

    def cut(
        self,
        connection: Connection,
        owner: int,
        span: tuple[int, int],
        only: SampleSet | None = None,
    ) -> None:
        """Deletes an owner's packed rows in a time span, or `only` those of some samples.

        A block that keeps some rows is stored again under a new id. Unpacked rows are left alone.
        """
        for block in block_store.each(connection, self.blocks, self.block_owner == owner, span):
            stored = self.unpacked(block.content)
            batches = None if only is None else batch_array(stored.get("batch").tolist())
            keys = SampleSet(stored.times, np.empty((len(stored), 0)), batches)
            if (taken := block_store.range_mask(keys, span, only)).any():
                connection.execute(delete(self.blocks).where(self.blocks.c.id == block.id))
                self.add(connection, owner, [] if taken.all() else [stored[~taken]])


def _stack_binary_cells(cells: Sequence[bytes], kind: np.dtype[Any]) -> Array:
    """Stacks binary cells as an (n, slots) array. Shorter ones are padded with blanks."""
    size = max(sizes := set(map(len, cells)), default=0)
    if len(sizes) > 1:
        filling = blank(kind, size // kind.itemsize).tobytes()
        cells = [one + filling[len(one) :] for one in cells]
    return np.frombuffer(b"".join(cells), kind).reshape(len(cells), size // kind.itemsize)
