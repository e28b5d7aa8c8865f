"""Writes, reads and cuts blocks: those of imports, and those that live rows are packed in."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, Table, delete, insert, select, update

from nowlab_models.core.arrays import Bools
from nowlab_storage.db.database import Database
from nowlab_storage.db.tables import imports, prior_blocks
from nowlab_storage.historian.sample_set import Readings, SampleSet, batch_array, merge, widened

BLOCK_CELLS = 16_384
BLOCKS_A_TRANSACTION = 16
KEPT_BLOCKS = 24
# In `prior_blocks`: the import only repeated the reading that stood there. No reading is infinite.
REPEATED = np.inf

BlockFields = dict[str, Any]
Block = TypeVar("Block")


class KeptBlocks(Generic[Block]):
    """A cache of the KEPT_BLOCKS most recently used blocks.

    Neighbouring lab results look back on the same blocks.
    """

    def __init__(self) -> None:
        self._blocks: dict[int, Block] = {}

    def get(self, block_id: int, load: Callable[[int], Block]) -> Block:
        """Returns a cached block, or loads and caches it, evicting the least recently used."""
        found = self._blocks.pop(block_id) if block_id in self._blocks else load(block_id)
        self._blocks[block_id] = found
        if len(self._blocks) > KEPT_BLOCKS:
            del self._blocks[next(iter(self._blocks))]
        return found


def packed(table: Table, samples: SampleSet) -> list[BlockFields]:
    """Splits sorted samples into blocks of about BLOCK_CELLS, encoded as rows for `table`."""
    size = max(BLOCK_CELLS // max(samples.values.shape[1], 1), 16)
    return [
        _encode_block(table, samples[start : start + size])
        for start in range(0, len(samples), size)
    ]


def add(connection: Connection, table: Table, import_id: int, rows: Sequence[BlockFields]) -> None:
    """Inserts blocks that `packed` has encoded into `table`, as part of an import."""
    if rows:
        connection.execute(insert(table), [{"import_id": import_id, **row} for row in rows])


def put(connection: Connection, table: Table, import_id: int, samples: SampleSet) -> None:
    """Encodes sorted samples as blocks, and inserts them into `table` as part of an import."""
    add(connection, table, import_id, packed(table, samples))


def read(
    connection: Connection,
    tables: Sequence[Table],
    import_id: int,
    span: tuple[int, int],
    width: int,
) -> SampleSet:
    """Reads an import's samples in a time range from these block tables, merged into one set.

    Each sample has `width` slots. Where blocks overlap, the reading that is read last wins.
    """
    layers = [Readings(SampleSet.empty(width))]
    for table in tables:
        own = select(table).where(table.c.import_id == import_id, overlapping(table, span))
        for row in connection.execute(own.order_by(table.c.id)):
            part = _decode_block(table, row).within(*span)
            values = widened(part.values, width)
            layers.append(Readings(SampleSet(part.times, values, part.batches), ~np.isnan(values)))
    return merge(*layers)


def cut(
    connection: Connection,
    table: Table,
    owners: ColumnElement[bool],
    span: tuple[int, int],
    only: SampleSet | None = None,
) -> list[tuple[int, SampleSet]]:
    """Deletes the samples of a time range, or `only` some of them, from the blocks in `table`.

    `owners` is an SQL condition that picks the blocks. Returns, for each block that lost samples,
    the id of the block's import and the deleted samples.
    """
    lost = []
    for row in each(connection, table, owners, span):
        stored = _decode_block(table, row)
        if (taken := range_mask(stored, span, only)).any():
            lost.append((row.import_id, stored[taken]))
            change = (
                delete(table)
                if taken.all()
                else update(table).values(_encode_block(table, stored[~taken]))
            )
            connection.execute(change.where(table.c.id == row.id))
    return lost


def each(
    connection: Connection, table: Table, owners: ColumnElement[bool], span: tuple[int, int]
) -> Iterator[Row[Any]]:
    """Yields the blocks that meet the condition `owners` and overlap a time range, one by one."""
    found = select(table.c.id).where(owners, overlapping(table, span))
    for block_id in connection.scalars(found).all():
        yield connection.execute(select(table).where(table.c.id == block_id)).one()


def range_mask(stored: SampleSet, span: tuple[int, int], only: SampleSet | None) -> Bools:
    """Returns a mask of the `stored` samples that lie in a time range, and in `only` if given."""
    inside = (stored.times >= span[0]) & (stored.times <= span[1])
    return inside if only is None else inside & (only.locate(stored) >= 0)


def clear(database: Database, table: Table, which: ColumnElement[bool]) -> None:
    """Deletes the blocks of the imports that meet a condition, in short transactions."""
    some = select(table.c.id).join(imports).where(which).limit(BLOCKS_A_TRANSACTION)
    while True:
        with database.write() as connection:
            if not connection.execute(delete(table).where(table.c.id.in_(some))).rowcount:
                return


def overlapping(table: Table, span: tuple[int, int]) -> ColumnElement[bool]:
    """Returns an SQL condition for the blocks that overlap a time range."""
    return (table.c.last_time >= span[0]) & (table.c.first_time <= span[1])


def _encode_block(table: Table, piece: SampleSet) -> BlockFields:
    """Encodes samples as the columns of one block. Only `prior_blocks` are compressed."""
    times = piece.times.astype("<i8", copy=False).tobytes()
    readings = piece.values.astype("<f8", copy=False).tobytes()
    if table is prior_blocks:
        times = zlib.compress(np.diff(piece.times, prepend=0).astype("<i8").tobytes(), 1)
        dense = np.isfinite(piece.values).mean() > 0.5  # compressing those gains little, slowly
        readings = zlib.compress(readings, 0 if dense else 1)
    return {
        "first_time": int(piece.times[0]),
        "last_time": int(piece.times[-1]),
        "batches": None if piece.batches is None else piece.batch_ids(),
        "times": times,
        "readings": readings,
    }


def _decode_block(table: Table, row: Row[Any]) -> SampleSet:
    """Decodes one row of a block table into samples."""
    if table is prior_blocks:
        times = np.frombuffer(zlib.decompress(row.times), "<i8").cumsum()
        values = np.frombuffer(zlib.decompress(row.readings), "<f8")
    else:
        times, values = np.frombuffer(row.times, "<i8"), np.frombuffer(row.readings, "<f8")
    return SampleSet(times, values.reshape(len(times), -1), batch_array(row.batches or ()))
