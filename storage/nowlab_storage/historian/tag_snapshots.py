"""For each sample that was made from gateway events, the last report of every tag at its time."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import BigInteger, Connection, Insert, Row, bindparam, select

from nowlab_models.core.arrays import Bools
from nowlab_storage.db.database import upsert
from nowlab_storage.db.tables import tag_snapshots
from nowlab_storage.historian import assets
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.sample_set import SampleSet

# `until` is when the value stops standing. A slot that was never reported is all zeros.
REPORT = np.dtype([("time", "<i8"), ("until", "<i8"), ("value", "<f8")])
WITHDRAWN = 0  # the `until` of a good report that a bad one for the same time has followed

# Flags: what else happened to a tag within a snapshot's scan.
MERGED = 1  # it had reports of several times
FILLED = 2  # its good report followed a bad one for the same time
DISPUTED = 4  # another value came for its time, and was not stored
FOREIGN = 8  # the sample has a reading of it that no gateway event gave

_OWN = select(tag_snapshots).where(tag_snapshots.c.asset_id == bindparam("asset"))
_UP_TO = (
    _OWN.where(tag_snapshots.c.time <= bindparam("time"))
    .order_by(tag_snapshots.c.time.desc())
    .limit(1)
)
_AFTER = (
    _OWN.where(tag_snapshots.c.time > bindparam("time"))
    .order_by(tag_snapshots.c.time)
    .limit(bindparam("limit", type_=BigInteger))
)


@dataclass
class TagSnapshot:
    time: int
    start: int
    reports: NDArray[np.void]  # (slots,) of REPORT
    flags: NDArray[np.uint8]  # (slots,)

    def values(self) -> NDArray[np.float64]:
        """(slots,): the reports of its own scan, and earlier ones that are still held."""
        reports = self.reports
        stands = (reports["time"] >= self.start) | (reports["until"] >= self.time)
        return np.where(stands, reports["value"], np.nan)


def last_up_to(connection: Connection, asset_id: int, width: int, time: int) -> TagSnapshot | None:
    row = connection.execute(_UP_TO, {"asset": asset_id, "time": time}).first()
    return None if row is None else _unpack(row, width)


def first_after(
    connection: Connection, asset_id: int, width: int, time: int, limit: int
) -> list[TagSnapshot]:
    rows = connection.execute(_AFTER, {"asset": asset_id, "time": time, "limit": limit})
    return [_unpack(row, width) for row in rows]


def only_held(connection: Connection, asset_id: int, stored: SampleSet) -> Bools:
    """(n, slots): the cells of stored samples that only repeat an earlier report."""
    held, width = np.zeros(stored.values.shape, bool), stored.values.shape[1]
    rows = {time: row for row, (time, batch) in enumerate(stored.identities()) if not batch}
    for found in connection.execute(
        _OWN.where(tag_snapshots.c.time.in_(rows)), {"asset": asset_id}
    ):
        one, row = _unpack(found, width), rows[found.time]
        earlier = (one.reports["time"] < one.start) & (one.flags & FOREIGN == 0)
        held[row] = earlier & (stored.values[row] == one.values())
    return held


def store(connection: Connection, asset: AssetState, changed: Iterable[TagSnapshot]) -> None:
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
    connection.execute(_put(connection.dialect.name), rows)
    assets.change_counters(connection, asset.id, snapshot_revision=asset.snapshot_revision + 1)


def _unpack(row: Row[Any], width: int) -> TagSnapshot:
    padded = bytearray(row.reports).ljust(width * REPORT.itemsize, b"\0")  # for tags added since
    flags = np.frombuffer(bytearray(row.flags).ljust(width, b"\0"), np.uint8)
    return TagSnapshot(row.time, row.start_time, np.frombuffer(padded, REPORT), flags)


@cache
def _put(dialect: str) -> Insert:
    statement = upsert(dialect, tag_snapshots)
    return statement.on_conflict_do_update(
        index_elements=list(tag_snapshots.primary_key),
        set_={name: statement.excluded[name] for name in ("start_time", "reports", "flags")},
    )
