"""For each sample that was made from gateway events, the last report of every tag at its time."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Insert

from nowlab_models.core.arrays import Bools
from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.db.columns import LazyColumns
from nowlab_storage.db.database import upsert
from nowlab_storage.db.tables import snapshot_blocks, tag_snapshots
from nowlab_storage.historian import assets
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.packed_reader import PackedReader
from nowlab_storage.historian.packed_tables import PackedTable
from nowlab_storage.historian.sample_set import SampleSet

# `until` is when the value stops standing. A slot that was never reported is all zeros.
REPORT = np.dtype([("time", "<i8"), ("until", "<i8"), ("value", "<f8")])
WITHDRAWN = 0  # the `until` of a good report that a bad one for the same time has followed

# Flags: what else happened to a tag within a snapshot's scan.
MERGED = 1  # it had reports of several times
FILLED = 2  # its good report followed a bad one for the same time
DISPUTED = 4  # another value came for its time, and was not stored
FOREIGN = 8  # the sample has a reading of it that no gateway event gave

SNAPSHOTS = PackedTable(tag_snapshots, snapshot_blocks, {"reports": REPORT, "flags": np.uint8})


@dataclass
class TagSnapshot:
    """Each tag's last gateway report, as it stood when the sample at `time` was made."""

    time: int
    start: int
    reports: NDArray[np.void]  # (slots,) of REPORT
    flags: NDArray[np.uint8]  # (slots,)

    def values(self) -> NDArray[np.float64]:
        """Returns each tag's value at the snapshot's time, or NaN if it has none.

        A report counts if it came since the snapshot's `start`, or if its hold has not run out.
        """
        reports = self.reports
        stands = (reports["time"] >= self.start) | (reports["until"] >= self.time)
        return np.where(stands, reports["value"], np.nan)


def last_up_to(connection: Connection, asset_id: int, width: int, time: int) -> TagSnapshot | None:
    """Returns the newest record of an asset's last gateway values at or before `time`, or None."""
    found = PackedReader(connection, SNAPSHOTS, asset_id).take(EARLIEST, time, 1, backward=True)
    return next(iter(_unpack(found, width)), None)


def first_after(
    connection: Connection, asset_id: int, width: int, time: int, limit: int
) -> list[TagSnapshot]:
    """Returns an asset's first `limit` records of last gateway values after `time`."""
    return _unpack(
        PackedReader(connection, SNAPSHOTS, asset_id).take(time + 1, LATEST, limit), width
    )


def carried_forward_mask(connection: Connection, asset_id: int, stored: SampleSet) -> Bools:
    """Returns a mask of the cells whose value was carried forward from an earlier gateway report.

    The mask has the shape of `stored.values`: (n, slots).
    """
    held, width = np.zeros(stored.values.shape, bool), stored.values.shape[1]
    rows = {time: row for row, (time, batch) in enumerate(stored.identities()) if not batch}
    found = PackedReader(connection, SNAPSHOTS, asset_id).at(np.array(sorted(rows), np.int64))
    for one in _unpack(found, width):
        row = rows[one.time]
        earlier = (one.reports["time"] < one.start) & (one.flags & FOREIGN == 0)
        held[row] = earlier & (stored.values[row] == one.values())
    return held


def store(connection: Connection, asset: AssetState, changed: Iterable[TagSnapshot]) -> None:
    """Stores new or changed snapshots, and raises the asset's snapshot revision."""
    rows = [
        {
            "asset_id": asset.id,
            "time": scan.time,
            "start_time": scan.start,
            "reports": scan.reports.tobytes(),
            "flags": scan.flags.tobytes().rstrip(b"\0"),
        }
        for scan in changed
    ]
    connection.execute(_upsert(connection.dialect.name), rows)
    assets.change_counters(connection, asset.id, snapshot_revision=asset.snapshot_revision + 1)


def _unpack(found: LazyColumns, width: int) -> list[TagSnapshot]:
    """Turns stored rows into snapshots that have `width` slots each."""
    if not len(found):
        return []
    reports, flags = (np.zeros((len(found), width), kind) for kind in (REPORT, np.uint8))
    for whole, stored in ((reports, found.get("reports")), (flags, found.get("flags"))):
        whole[:, : stored.shape[1]] = stored[:, :width]  # tags may have been added since
    times = found.times.tolist(), found.get("start_time").tolist()
    return list(map(TagSnapshot, *times, reports, flags))


@cache
def _upsert(dialect: str) -> Insert:
    """Builds the upsert that stores a snapshot, replacing any of the same asset and time."""
    statement = upsert(dialect, tag_snapshots)
    return statement.on_conflict_do_update(
        index_elements=list(tag_snapshots.primary_key),
        set_={name: statement.excluded[name] for name in ("start_time", "reports", "flags")},
    )
