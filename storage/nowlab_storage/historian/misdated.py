"""Keeps the readings that a wrong clock has kept out of an asset's history."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from sqlalchemy import Connection, Row, bindparam, delete, select, tuple_

from nowlab_models.core.arrays import Bools
from nowlab_storage.clock import LATEST
from nowlab_storage.db.database import upsert
from nowlab_storage.db.tables import misdated
from nowlab_storage.historian import removal, tag_snapshots
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.expiry import Span
from nowlab_storage.historian.fast_clocks import FastRun
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import SampleSet, concatenate

Cause = Literal["ahead", "conflict", "implausible"]

_CELL = np.dtype([("slot", "<i4"), ("value", "<f8")])
_ORDER = misdated.c["arrived", "time", "digest"]


class MisdatedSample(NamedTuple):
    """Readings that are kept apart from the history, because their timestamp looks wrong."""

    time: int  # as it was stamped
    batch: str
    arrived: int  # by the server's clock
    cause: Cause
    readings: dict[int, float]  # by slot

    @property
    def place(self) -> tuple[int, int, int]:
        """Returns the sample's sort key: time of arrival, stamped time and digest."""
        return self.arrived, self.time, self.digest

    @property
    def packed(self) -> bytes:
        """Returns the readings as bytes: (slot, value) pairs in the order of the slots."""
        return np.array(sorted(self.readings.items()), _CELL).tobytes()

    @property
    def digest(self) -> int:
        """Returns a hash of the readings and the batch id, so that a retry is stored once."""
        hashed = hashlib.blake2b(self.packed + self.batch.encode(), digest_size=7)
        return int.from_bytes(hashed.digest())


def of_cells(
    samples: SampleSet, cells: Bools, arrivals: Sequence[int], cause: Cause
) -> list[MisdatedSample]:
    """Builds a wrongly timed sample from each row that has a reading in the mask `cells`.

    Each holds only the marked readings that are not NaN. `arrivals` has each row's arrival time.
    """
    cells, identities, found = cells & ~np.isnan(samples.values), samples.identities(), []
    for row in np.flatnonzero(cells.any(axis=1)).tolist():
        slots = np.flatnonzero(cells[row])
        readings = dict(zip(slots.tolist(), samples.values[row, slots].tolist(), strict=True))
        found.append(MisdatedSample(*identities[row], arrivals[row], cause, readings))
    return found


def add(connection: Connection, asset_id: int, samples: Iterable[MisdatedSample]) -> None:
    """Stores misdated samples, skipping those that are stored already or have no reading."""
    rows = [
        one._asdict() | {"asset_id": asset_id, "digest": one.digest, "readings": one.packed}
        for one in samples
        if one.readings
    ]
    if rows:
        connection.execute(upsert(connection.dialect.name, misdated).on_conflict_do_nothing(), rows)


def take(connection: Connection, asset_id: int, samples: Sequence[MisdatedSample]) -> None:
    """Deletes these samples from the table of readings with a wrong timestamp.

    The caller stores their readings elsewhere, in the same transaction.
    """
    one = misdated.c.time == bindparam("at"), misdated.c.digest == bindparam("hash")
    if rows := [{"at": sample.time, "hash": sample.digest} for sample in samples]:
        connection.execute(delete(misdated).where(misdated.c.asset_id == asset_id, *one), rows)


def following(
    connection: Connection, asset_id: int, place: tuple[int, int, int], end: int, limit: int
) -> list[MisdatedSample]:
    """Lists the next `limit` misdated samples after the sort key `place`, that arrived by `end`."""
    later = tuple_(*_ORDER) > place, misdated.c.arrived <= end
    own = select(misdated).where(misdated.c.asset_id == asset_id, *later)
    return list(map(_unpack, connection.execute(own.order_by(*_ORDER).limit(limit))))


def key_before(arrived: int) -> tuple[int, int, int]:
    """Returns a sort key for `following` that lies just before all arrivals from this time on."""
    return arrived - 1, LATEST, LATEST


def hand_over(connection: Connection, source: int, target: int, slots: Mapping[int, int]) -> None:
    """Moves the misdated readings of the asset `source` to `target`, which may be the same asset.

    `slots` maps old slots to new ones. Readings of other slots keep their slots.
    """
    place = key_before(0)
    while page := following(connection, source, place, LATEST, removal.page_rows(1)):
        moving = [one for one in page if source != target or one.readings.keys() & slots.keys()]
        take(connection, source, moving)
        add(connection, target, (part for one in moving for part in _with_slots_mapped(one, slots)))
        place = page[-1].place


def set_aside_piece(
    connection: Connection, asset: AssetState, width: int, runs: Mapping[int, FastRun], start: int
) -> tuple[list[MisdatedSample], int | None]:
    """Moves one page of readings that a fast clock future-dated out of the history.

    `runs` gives, by slot, the time from which readings are misdated, and the page begins at
    `start`. Values that only repeat an earlier report are deleted, not moved. Returns the moved
    samples, and the time to go on from, if any. The asset must be locked.
    """
    reader = SampleReader(connection, asset.id, width)
    page = reader.first(start, LATEST, removal.page_rows(width))
    if not len(page):
        return [], None
    piece = Span(int(page.times[0]), int(page.times[-1]))
    found = concatenate([page[page.times < piece.end], reader.at(page.times[-1:])])
    firsts, leads = np.full(width, LATEST), np.zeros(width, np.int64)
    firsts[list(runs)], _, leads[list(runs)] = np.array(list(runs.values())).T
    cells, own = found.times[:, None] >= firsts, ~np.isnan(found.values)
    if not (cells & own).any():
        return [], piece.end + 1
    own &= ~tag_snapshots.carried_forward_mask(connection, asset.id, found)
    snapshots = tag_snapshots.first_after(connection, asset.id, width, piece.start - 1, len(found))
    moved = of_cells(found, cells & own, (found.times - (leads * cells).max(1)).tolist(), "ahead")
    add(connection, asset.id, moved)
    found.values[cells] = np.nan
    kept = found[np.flatnonzero(~(cells & own).any(axis=1) | (own & ~cells).any(axis=1))]
    removal.rewrite(connection, asset, piece, kept)
    remaining = set(kept.times.tolist())
    if snapshots := [one for one in snapshots if one.time in remaining]:
        for one in snapshots:
            one.reports[one.time >= firsts], one.flags[one.time >= firsts] = 0, 0
        tag_snapshots.store(connection, asset, snapshots)
    return moved, piece.end + 1


def _with_slots_mapped(sample: MisdatedSample, slots: Mapping[int, int]) -> list[MisdatedSample]:
    """Returns a sample with its readings moved to other columns, as `slots` maps them.

    If a moved reading would land on an unmoved one, two samples are returned in place of one.
    """
    moved = {slots[slot]: value for slot, value in sample.readings.items() if slot in slots}
    rest = {slot: value for slot, value in sample.readings.items() if slot not in slots}
    parts = [moved, rest] if moved.keys() & rest.keys() else [moved | rest]
    return [sample._replace(readings=part) for part in parts]


def _unpack(row: Row[Any]) -> MisdatedSample:
    """Decodes a row of the misdated table."""
    readings = dict(np.frombuffer(row.readings, _CELL).tolist())
    return MisdatedSample(row.time, row.batch, row.arrived, row.cause, readings)
