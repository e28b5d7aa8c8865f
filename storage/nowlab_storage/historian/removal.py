"""Removes a range of an asset's samples, or some of their tags, a piece at a time."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, Row, delete, select

from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.db import tables
from nowlab_storage.historian import assets, expiry, sample_writer, tag_snapshots
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.expiry import Span
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import Readings, SampleSet, concatenate
from nowlab_storage.historian.stored_history import MAX_BATCH_ROWS

CELLS_A_TRANSACTION = 200_000


class Removed(NamedTuple):
    samples: int  # that were removed, or lost a reading
    resume: int | None  # the time to go on from, if any
    readings: SampleSet  # those that it took


def remove_piece(
    connection: Connection, asset: AssetState, width: int, span: Span, slots: Sequence[int] | None
) -> Removed:
    """Deletes a page of a locked asset's samples from a span's start, or only some columns.

    Returns the number of samples touched, the time to resume from, and the removed readings. The
    gateway reports behind those readings go too. A sample that loses its last reading is deleted.
    """
    reader = SampleReader(connection, asset.id, width)
    page = reader.first(*span, page_rows(width))
    if not len(page):
        return Removed(0, None, page)
    piece = Span(int(page.times[0]), int(page.times[-1]))
    found = concatenate([page[page.times < piece.end], reader.at(page.times[-1:])])
    touched = np.ones(len(found), bool) if slots is None else found.has_reading(slots)
    snapshots = tag_snapshots.first_after(connection, asset.id, width, piece.start - 1, len(found))
    snapshots = [] if slots is None else [one for one in snapshots if one.time <= piece.end]
    columns = slice(None) if slots is None else list(slots)
    _end_superseded(connection, asset, width, piece, columns)
    taken = found.with_values(np.full(found.values.shape, np.nan))
    taken.values[:, columns], found.values[:, columns] = found.values[:, columns], np.nan
    for snapshot in snapshots:
        snapshot.reports[columns], snapshot.flags[columns] = 0, 0
    kept = found[~touched | found.has_reading(range(width))]
    if touched.any():
        rewrite(connection, asset, piece, kept)
    remaining = set(kept.times.tolist())
    if snapshots := [one for one in snapshots if one.time in remaining]:
        tag_snapshots.store(connection, asset, snapshots)
    return Removed(int(touched.sum()), piece.end + 1, taken[touched])


def end_holds(
    connection: Connection,
    asset: AssetState,
    width: int,
    removed: Span,
    slots: Sequence[int] | None,
    start: int,
) -> Removed:
    """Blanks the values that later samples hold over from a gateway report in a removed span.

    A tag's last report is carried into each sample until the next one, so it outlives the removal.
    One call handles a page of samples from `start` on, for these `slots` or, with None, for all.
    Returns the number of samples touched, the time to resume from, and the blanked readings.
    """
    following = tag_snapshots.first_after(connection, asset.id, width, removed.end, 1)
    page = tag_snapshots.first_after(connection, asset.id, width, start - 1, page_rows(width))
    if not page:
        return Removed(0, None, SampleSet.empty(width))
    times = np.array([one.time for one in page], np.int64)
    reported = np.stack([one.reports["time"] for one in page])
    held = (reported >= max(removed.start, 1)) & (reported < following[0].start)
    if slots is not None:
        held &= np.isin(np.arange(width), slots)
    if not held.any():
        return Removed(0, None, SampleSet.empty(width))
    stored = SampleReader(connection, asset.id, width).at(times)
    from_events = SampleSet(times, np.stack([one.values() for one in page]))
    at = stored.locate(from_events)
    blanked = np.zeros(held.shape, bool)
    blanked[at >= 0] = (stored.values[at[at >= 0]] == from_events.values[at >= 0]) & held[at >= 0]
    for snapshot, cells in zip(page, held, strict=True):
        snapshot.reports[cells] = 0
    tag_snapshots.store(connection, asset, page)
    if blanked.any():
        blanks = Readings(SampleSet(times, np.full(held.shape, np.nan)), blanked)
        sample_writer.store(
            connection, asset, blanks[np.unique(blanked.nonzero()[0])], replace=True
        )
    taken = from_events.with_values(np.where(blanked, from_events.values, np.nan))
    rows = np.flatnonzero(blanked.any(axis=1))
    return Removed(len(rows), int(times[-1]) + 1, taken[rows])


def page_rows(width: int) -> int:
    """Returns how many samples of `width` tags one short transaction may rewrite."""
    return min(expiry.ROWS_A_TRANSACTION, CELLS_A_TRANSACTION // max(width, 1))


def _end_superseded(
    connection: Connection, asset: AssetState, width: int, piece: Span, columns: slice | list[int]
) -> None:
    """Makes a tag's last value before a removed span expire there, if a removed one followed.

    Otherwise the older value would be carried forward again, as last month's grade would.
    """
    before, last = (
        tag_snapshots.last_up_to(connection, asset.id, width, time)
        for time in (piece.start - 1, piece.end)
    )
    if before is None or last is None:
        return
    replaced = np.zeros(width, bool)
    replaced[columns] = (last.reports["time"] > before.reports["time"])[columns]
    if (outlasting := replaced & (before.reports["until"] >= piece.start)).any():
        before.reports["until"][outlasting] = piece.start - 1
        tag_snapshots.store(connection, asset, [before])


def rewrite(connection: Connection, asset: AssetState, piece: Span, kept: SampleSet) -> None:
    """Replaces all samples in a time span by the `kept` ones, and deletes its tag snapshots."""
    batches = tables.batches.c
    own = batches.asset_id == asset.id
    touching = own, batches.last_time >= piece.start, batches.first_time <= piece.end
    spans = connection.execute(select(tables.batches).where(*touching)).all()
    state, start = asset, piece.start
    drop = partial(expiry.drop_samples, connection, for_good=False)
    while (resume := drop(state, Span(start, piece.end))) is not None:
        state, start = assets.get(connection, asset.id) or state, resume
    if len(kept):
        sample_writer.put_rows(connection, asset.id, state.sample_revision, kept)
    connection.execute(delete(tables.batches).where(*touching))
    recount(connection, asset, piece, spans, state.sample_count + len(kept))


def recount(
    connection: Connection, asset: AssetState, piece: Span, spans: Sequence[Row[Any]], count: int
) -> None:
    """Updates an asset's sample count, newest times and batches after deletions in `piece`.

    `spans` are the rows of the batches concerned, which the caller has deleted. Each is stored
    again with the times of the samples that it has left. `count` is the asset's new sample count.
    Sensors whose labels reach the piece are marked for training.
    """
    reader = SampleReader(connection, asset.id, 0)
    for span in spans:
        left = reader.first(span.first_time, span.last_time, MAX_BATCH_ROWS)
        times = left.times[np.array(left.batch_ids(), object) == span.batch].tolist()
        if times:
            last = span.last_time if span.last_time > piece.end else times[-1]
            sample_writer.extend_batches(connection, asset.id, {span.batch: (times[0], last)})
    on_time = reader.last(EARLIEST, asset.last_sample or EARLIEST, 1).times.tolist()
    ahead = reader.last((asset.last_sample or 0) + 1, LATEST, 1).times.tolist()
    assets.change_counters(
        connection,
        asset.id,
        sample_count=count,
        last_sample=max(on_time, default=None),
        last_ahead=max(ahead, default=None),
    )
    sample_writer.make_due(connection, asset.id, piece.start)
