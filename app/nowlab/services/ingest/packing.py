"""Packs the older live samples, tag snapshots and estimates of every asset."""

import logging
import time
import zlib
from collections.abc import Iterator

from sqlalchemy import Connection

from nowlab_storage import sensors
from nowlab_storage.clock import EARLIEST
from nowlab_storage.db.column_codec import LossyCodecError
from nowlab_storage.db.database import Database
from nowlab_storage.estimates.estimate_reader import ESTIMATES
from nowlab_storage.historian import assets, packing
from nowlab_storage.historian.packed_tables import PackedTable
from nowlab_storage.historian.sample_reader import SENT_SAMPLES
from nowlab_storage.historian.tag_snapshots import SNAPSHOTS

log = logging.getLogger(__name__)


def pack_history(database: Database) -> Iterator[float]:
    """Packs every asset's older live samples, tag snapshots and estimates into compact blocks.

    It works in short transactions, and yields the seconds that each took. It raises no revision, so
    no cache or model takes the packing for a change.
    """
    with database.read() as connection:
        every = assets.list_all(connection)
    for asset in every:
        with database.read() as connection:
            owners = [(SENT_SAMPLES, asset.id), (SNAPSHOTS, asset.id)]
            owners += [(ESTIMATES, one.id) for one in sensors.list_of_asset(connection, asset.id)]
            ends = [packing.due_until(connection, *owner) for owner in owners]
        for (table, owner), end in zip(owners, ends, strict=True):
            try:
                yield from () if end is None else _pack_table(database, asset.id, table, owner, end)
            except (LossyCodecError, zlib.error) as error:  # the others are still packed
                whose = table.owner.name, owner
                log.error("The %s with %s %d stay unpacked: %s", table.rows.name, *whose, error)


def _pack_table(
    database: Database, asset_id: int, table: PackedTable, owner: int, end: int
) -> Iterator[float]:
    """Packs a table's rows up to time `end` into blocks, yielding each transaction's seconds.

    `owner` is the id of the asset, or for estimates the sensor, whose rows are packed. It stops if
    the asset is deleted, or that sensor leaves the asset.
    """
    start: int | None = EARLIEST
    while start is not None and start <= end:
        with database.write() as connection:
            began = time.monotonic()
            if not _lock_asset(connection, asset_id, owner if table is ESTIMATES else None):
                return
            start = packing.pack_piece(connection, table, owner, start, end)
        yield time.monotonic() - began


def _lock_asset(connection: Connection, asset_id: int, sensor_id: int | None) -> bool:
    """Locks an asset. Returns False if the asset is gone, or the sensor is no longer on it."""
    if assets.get(connection, asset_id, lock=True) is None:
        return False
    if sensor_id is None:
        return True
    setup = sensors.setup(connection, sensor_id)
    return setup is not None and setup.asset_id == asset_id
