"""Writes, reads and cuts one import's blocks of samples, in any of the tables that hold them."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, Table, delete, insert, select, update

from nowlab_storage.db.database import Database
from nowlab_storage.db.tables import imports, prior_blocks
from nowlab_storage.historian.sample_set import Readings, SampleSet, batch_array, merge, widened

BLOCK_CELLS = 16_384
BLOCKS_A_TRANSACTION = 16
# In `prior_blocks`: the import only repeated the reading that stood there. No reading is infinite.
REPEATED = np.inf

BlockFields = dict[str, Any]


def packed(table: Table, samples: SampleSet) -> list[BlockFields]:
    """Lay out samples, which are in order, as rows of a table."""
    size = max(BLOCK_CELLS // max(samples.values.shape[1], 1), 16)
    return [_fields(table, samples[start : start + size]) for start in range(0, len(samples), size)]


def add(connection: Connection, table: Table, import_id: int, rows: Sequence[BlockFields]) -> None:
    if rows:
        connection.execute(insert(table), [{"import_id": import_id, **row} for row in rows])


def put(connection: Connection, table: Table, import_id: int, samples: SampleSet) -> None:
    add(connection, table, import_id, packed(table, samples))


def read(
    connection: Connection,
    tables: Sequence[Table],
    import_id: int,
    span: tuple[int, int],
    width: int,
) -> SampleSet:
    """Merge the cells that an import has in these tables, within a time range."""
    layers = [Readings(SampleSet.empty(width))]
    for table in tables:
        own = select(table).where(table.c.import_id == import_id, touching(table, span))
        for row in connection.execute(own.order_by(table.c.id)):
            part = _unpacked(table, row).within(*span)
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
    """Take the samples of a time range, or `only` some of them, out of the blocks of `owners`.

    Returns what each block lost, with the id of its import.
    """
    lost, found = [], select(table.c.id).where(owners, touching(table, span))
    for block_id in connection.scalars(found).all():
        this = table.c.id == block_id
        row = connection.execute(select(table).where(this)).one()
        stored = _unpacked(table, row)
        taken = (stored.times >= span[0]) & (stored.times <= span[1])
        if only is not None:
            taken &= only.locate(stored) >= 0
        if not taken.any():
            continue
        lost.append((row.import_id, stored[taken]))
        if taken.all():
            connection.execute(delete(table).where(this))
        else:
            connection.execute(update(table).where(this).values(_fields(table, stored[~taken])))
    return lost


def clear(database: Database, table: Table, which: ColumnElement[bool]) -> None:
    """Delete the blocks of the imports that meet a condition, in short transactions."""
    some = select(table.c.id).join(imports).where(which).limit(BLOCKS_A_TRANSACTION)
    while True:
        with database.write() as connection:
            if not connection.execute(delete(table).where(table.c.id.in_(some))).rowcount:
                return


def touching(table: Table, span: tuple[int, int]) -> ColumnElement[bool]:
    return (table.c.last_time >= span[0]) & (table.c.first_time <= span[1])


def _fields(table: Table, piece: SampleSet) -> BlockFields:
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


def _unpacked(table: Table, row: Row[Any]) -> SampleSet:
    if table is prior_blocks:
        times = np.frombuffer(zlib.decompress(row.times), "<i8").cumsum()
        values = np.frombuffer(zlib.decompress(row.readings), "<f8")
    else:
        times, values = np.frombuffer(row.times, "<i8"), np.frombuffer(row.readings, "<f8")
    return SampleSet(times, values.reshape(len(times), -1), batch_array(row.batches or ()))
