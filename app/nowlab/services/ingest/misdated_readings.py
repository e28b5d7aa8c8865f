"""Shows the readings that were set aside for a wrong clock, and restores them to the history."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import OLDEST, bound_of
from nowlab.errors import InvalidError
from nowlab.messages.history import HistoryQuery
from nowlab.messages.misdated import MisdatedPage, MisdatedView, RestoreQuery, RestoreReport
from nowlab.services.access import Caller
from nowlab.services.asset import Asset
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.sample_audit import record
from nowlab.services.ingest.shown_readings import shown_readings
from nowlab_models.core.arrays import Bools, Floats
from nowlab_storage.clock import EARLIEST, LATEST, MICROSECOND, latest_on_time, to_datetime
from nowlab_storage.historian import assets, history_changes, misdated, sample_writer, tag_snapshots
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.misdated import MisdatedSample
from nowlab_storage.historian.removal import page_rows
from nowlab_storage.historian.sample_set import Readings, SampleSet, batch_array

MAX_LISTED_CELLS = 1_000_000


class TagScope(NamedTuple):
    """An asset, and those of its tags that a request is about."""

    asset: Asset
    slots: Mapping[str, int]  # by the tag's name


def sensor_scope(context: ServiceContext, name: str) -> TagScope:
    """Returns the asset and the tags whose wrongly timed readings a sensor's requests cover."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        asset = context.asset(connection, sensor.state.asset)
    return TagScope(asset, {asset.layout.name_at(slot): slot for slot in sensor.layout.columns})


def asset_scope(context: ServiceContext, name: str, allowed: Collection[str] | None) -> TagScope:
    """Returns the named asset with all its tags. Raises if the key may not access the asset."""
    with context.database.read() as connection:
        asset = context.named_asset(connection, name)
    asset.require_open_to(allowed)
    return TagScope(asset, {tag.name: tag.slot for tag in asset.layout.tags.values()})


def read_misdated(context: ServiceContext, scope: TagScope, query: HistoryQuery) -> MisdatedPage:
    """Lists the readings that were kept out of the history for a wrong timestamp, by arrival."""
    zone, slots = scope.asset.layout.zone, list(scope.slots.values())
    start, end = bound_of(query.start, zone, EARLIEST), bound_of(query.end, zone, LATEST)
    limit = min(query.limit, MAX_LISTED_CELLS // max(len(slots), 1))
    with context.database.read() as connection:
        every = _samples_with_readings(connection, scope.asset, set(slots), start, end)
        found, following = list(islice(every, limit)), next(every, None)
        while following and following.arrived == found[-1].arrived:  # pages meet at a time
            found.append(following)
            following = next(every, None)
        shown = shown_readings(
            connection, _readings_array(found, scope.asset.layout.width)[:, slots]
        )
    views = [
        MisdatedView.model_construct(
            time=to_datetime(one.time),
            arrived=to_datetime(one.arrived),
            cause=one.cause,
            batch=one.batch,
            values=dict(zip(scope.slots, row, strict=True)),
        )
        for one, row in zip(found, shown, strict=True)
    ]
    return MisdatedPage(misdated=views, next=following and to_datetime(following.arrived))


def restore_misdated(
    context: ServiceContext, caller: Caller, scope: TagScope, query: RestoreQuery
) -> RestoreReport:
    """Moves misdated readings into the history at corrected times, and reports the counts.

    It works in short transactions. If it is cut off, the same request completes the work.
    """
    zone, slots = scope.asset.layout.zone, _slots_of_tags(scope, query.tag)
    place = misdated.key_before(bound_of(query.start, zone, EARLIEST))
    end, report = bound_of(query.end, zone, LATEST), RestoreReport(restored=0, left=0)
    while True:
        with context.database.write() as connection:
            locked = context.refreshed(connection, scope.asset, lock=True)
            locked.require_open_to(caller.sensors)
            rows = page_rows(locked.layout.width)
            if not (page := misdated.following(connection, locked.id, place, end, rows)):
                return report
            restored, left = _restore_page(connection, locked, page, slots, query)
            if restored and not report.restored:  # with the first, so that none goes unrecorded
                detail = query.model_dump(mode="json", exclude={"tag"}, exclude_none=True)
                tags = None if len(slots) == len(locked.layout.tags) else slots
                record(connection, caller.name, "samples.restored", locked, tags, **detail)
        report.restored, report.left = report.restored + restored, report.left + left
        place = page[-1].place


def _restore_page(
    connection: Connection,
    locked: Asset,
    page: Sequence[MisdatedSample],
    slots: Sequence[int],
    query: RestoreQuery,
) -> tuple[int, int]:
    """Moves one page of misdated readings into the history, at their corrected times.

    Returns (restored, left). A reading is left aside if its new time is impossible or already has
    another reading.
    """
    if query.shift == "arrival":
        times = np.array([one.arrived for one in page], np.int64)
    else:
        times = np.array([one.time + query.shift // MICROSECOND for one in page], np.int64)
    values = _readings_array(page, locked.layout.width)
    chosen = ~np.isnan(values) & np.isin(np.arange(locked.layout.width), slots)
    chosen &= np.array([query.cause in (None, one.cause) for one in page])[:, None]
    placed = chosen & ((times >= OLDEST) & (times <= latest_on_time()))[:, None]
    if len(rows := np.flatnonzero(placed.any(axis=1))):
        samples = SampleSet(times, values, batch_array([one.batch for one in page]))
        readings = Readings(samples, placed)[rows]
        state = _blank_carried_values(connection, locked, readings)
        written = sample_writer.store(connection, state, readings)
        placed[rows] &= ~written.conflicts
        history_changes.note_for_asset(connection, locked.id, int(times[rows].min()))
    rows = np.flatnonzero(placed.any(axis=1))
    misdated.take(connection, locked.id, [page[row] for row in rows.tolist()])
    misdated.add(
        connection, locked.id, (_without_cells(page[row], placed[row]) for row in rows.tolist())
    )
    return int(placed.sum()), int((chosen & ~placed).sum())


def _without_cells(sample: MisdatedSample, cells: Bools) -> MisdatedSample:
    """Returns the sample without the readings for which the mask `cells` is true."""
    rest = {slot: value for slot, value in sample.readings.items() if not cells[slot]}
    return sample._replace(readings=rest)


def _blank_carried_values(connection: Connection, locked: Asset, readings: Readings) -> AssetState:
    """Blanks stored values that were only carried forward, where these readings are to go.

    Such a held value must not keep a real reading out. Returns the asset's new state.
    """
    stored = locked.reader(connection).at(readings.samples.times)
    rows, wanted = stored.locate(readings.samples), np.zeros(stored.values.shape, bool)
    np.logical_or.at(wanted, rows[rows >= 0], readings.cells[rows >= 0])
    if (held := wanted & tag_snapshots.carried_forward_mask(connection, locked.id, stored)).any():
        blanks = SampleSet(stored.times, np.full(held.shape, np.nan), stored.batches)
        sample_writer.store(connection, locked.state, Readings(blanks, held), replace=True)
    return assets.get(connection, locked.id) or locked.state


def _samples_with_readings(
    connection: Connection, asset: Asset, slots: set[int], start: int, end: int
) -> Iterator[MisdatedSample]:
    """Yields a range's wrongly timed samples that have a reading in any of these columns."""
    place, rows = misdated.key_before(start), page_rows(asset.layout.width)
    while page := misdated.following(connection, asset.id, place, end, rows):
        yield from (one for one in page if not slots.isdisjoint(one.readings))
        place = page[-1].place


def _readings_array(samples: Sequence[MisdatedSample], width: int) -> Floats:
    """Returns the misdated samples' readings as an array (samples, `width`), with NaN for none."""
    values = np.full((len(samples), width), np.nan)
    for row, one in enumerate(samples):
        known = {slot: value for slot, value in one.readings.items() if slot < width}
        values[row, list(known)] = list(known.values())
    return values


def _slots_of_tags(scope: TagScope, tags: Sequence[str]) -> list[int]:
    """Returns the column numbers of the named tags, or of all if none is named, or raises."""
    slot_of = {tag_key(name): slot for name, slot in scope.slots.items()}
    if unknown := [tag for tag in tags if tag_key(tag) not in slot_of]:
        raise InvalidError(f"No readings of a tag {unknown[0]!r} are kept here.", "tag")
    return [slot_of[tag_key(tag)] for tag in tags] or list(slot_of.values())
