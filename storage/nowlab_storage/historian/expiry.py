"""The queries behind retention: what labels point at, and deletion a piece at a time."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, delete, exists, func, select

from nowlab_models.core.arrays import Ints
from nowlab_storage.clock import LATEST
from nowlab_storage.db.tables import (
    batches,
    blocks,
    fault_labels,
    hidden_blocks,
    imports,
    prior_blocks,
    results,
    samples,
)
from nowlab_storage.historian import assets, block_store
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.block_store import BLOCKS_A_TRANSACTION
from nowlab_storage.historian.packed_reader import PackedReader
from nowlab_storage.historian.packed_tables import PackedTable
from nowlab_storage.historian.sample_reader import SENT_SAMPLES, SampleReader
from nowlab_storage.historian.sample_set import SampleSet
from nowlab_storage.historian.tag_snapshots import SNAPSHOTS

ROWS_A_TRANSACTION = 2000
ROWS_AFTER_A_MOMENT = 1024  # the classifier also reads on from a fault that is marked at a moment


class Span(NamedTuple):
    start: int
    end: int  # included


class LabeledMoment(NamedTuple):
    drawn: int
    batch: str
    standing: bool  # it is of the sensor's present target, and not retracted or set aside
    end_time: int  # of a composite, or 0


def joined_spans(spans: Iterable[Span]) -> list[Span]:
    """Sorts spans, and joins those that overlap or touch."""
    joined: list[Span] = []
    for span in sorted(spans):
        if joined and span.start <= joined[-1].end + 1:
            joined[-1] = Span(joined[-1].start, max(joined[-1].end, span.end))
        else:
            joined.append(span)
    return joined


def list_results(connection: Connection, sensor_id: int, target: str) -> list[LabeledMoment]:
    """Lists the time and batch of each of a sensor's lab results, in the order drawn.

    `standing` is false for those that training cannot use: results that are retracted, of another
    target, excluded, or drawn in a fault or an alarm.
    """
    aside = func.coalesce(results.c.unused, "").in_(["in_fault", "in_alarm", "excluded"])
    standing = (results.c.target == target) & ~results.c.retracted & ~aside
    own = select(results.c.drawn, results.c.batch, standing, results.c.end_time).where(
        results.c.sensor_id == sensor_id, results.c.source == ""
    )
    return [LabeledMoment(*row) for row in connection.execute(own.order_by(results.c.drawn))]


def labeled_spans(
    connection: Connection, sensor_id: int, reader: SampleReader, kept: Sequence[LabeledMoment]
) -> list[Span]:
    """Returns the time spans of the `kept` results, of all fault labels, and of their batches.

    A fault label that ends when it starts also covers the next ROWS_AFTER_A_MOMENT samples.
    """
    spans = [Span(one.drawn, one.end_time or one.drawn) for one in kept]
    marked = select(fault_labels.c.start_time, fault_labels.c.end_time).where(
        fault_labels.c.sensor_id == sensor_id
    )
    for start, end in connection.execute(marked).all():
        after = reader.first(end, LATEST, ROWS_AFTER_A_MOMENT if start == end else 1).times
        spans.append(Span(start, int(after.max(initial=end))))
    faulted = select(fault_labels.c.batch).where(fault_labels.c.sensor_id == sensor_id)
    named = {one.batch for one in kept} | set(connection.scalars(faulted))
    return spans + [Span(*span) for batch in named if batch and (span := reader.batch_span(batch))]


def between_batches(connection: Connection, asset_id: int, span: Span) -> Span | None:
    """Shrinks a time span so that it cuts no process batch in two. Returns None if none is left."""
    while span.start <= span.end:
        first, last = batches.c.first_time, batches.c.last_time
        touching = batches.c.asset_id == asset_id, last >= span.start, first <= span.end
        head = connection.scalar(select(func.max(last)).where(*touching, first < span.start))
        tail = connection.scalar(select(func.min(first)).where(*touching, last > span.end))
        if head is None and tail is None:
            return span
        span = Span(
            span.start if head is None else head + 1, span.end if tail is None else tail - 1
        )
    return None


def is_importing(connection: Connection, asset_id: int) -> bool:
    """Tells whether an asset has an import that is staged but not yet published."""
    staged = exists().where(imports.c.asset_id == asset_id, imports.c.revision.is_(None))
    return bool(connection.scalar(select(staged)))


def drop_piece(connection: Connection, table: PackedTable, owner: int, span: Span) -> int:
    """Deletes one transaction's worth of a sensor's or asset's rows from the start of a span.

    Returns the time to resume from.
    """
    end = table.piece_end(connection, owner, span, ROWS_A_TRANSACTION)
    table.drop(connection, owner, (span.start, end))
    return end + 1


def drop_snapshots(connection: Connection, asset: AssetState, span: Span) -> int | None:
    """Deletes a page of stored last gateway values from a span's start; returns where to resume.

    The span's last snapshot stays, since later events carry its values forward. Returns None if no
    other is left.
    """
    times = PackedReader(connection, SNAPSHOTS, asset.id).take(*span, ROWS_A_TRANSACTION).times
    if len(times) < 2:
        return None
    SNAPSHOTS.drop(connection, asset.id, (int(times[0]), int(times[-2])))
    assets.change_counters(connection, asset.id, snapshot_revision=asset.snapshot_revision + 1)
    return int(times[-1])


def drop_samples(
    connection: Connection, asset: AssetState, span: Span, for_good: bool = True
) -> int | None:
    """Deletes a page of a locked asset's samples from the start of a span, with their snapshots.

    Returns the time to resume from, or None if the span has no samples. Unless `for_good`, imported
    samples move to `hidden_blocks`, for an undo.
    """
    reader = SampleReader(connection, asset.id, 0)
    times = reader.first(*span, ROWS_A_TRANSACTION).times
    if not len(times):
        return None
    piece = Span(span.start, int(times[-1]))
    dropped = int((times < piece.end).sum()) + len(reader.at(times[-1:]))
    SENT_SAMPLES.drop(connection, asset.id, piece)
    cut_blocks(connection, asset.id, piece, for_good=for_good)
    _note_dropped(connection, asset, piece, dropped)
    return piece.end + 1


def first_piece(connection: Connection, asset_id: int, span: Span) -> Span:
    """Returns the first part of a time span, with few enough samples to thin in one transaction."""
    imported = (
        select(blocks.c.last_time)
        .join_from(imports, blocks)
        .where(imports.c.asset_id == asset_id, blocks.c.last_time.between(*span))
        .order_by(blocks.c.last_time)
    )
    ends = connection.scalars(imported.offset(BLOCKS_A_TRANSACTION).limit(1))
    return Span(
        span.start,
        min([*ends, SENT_SAMPLES.piece_end(connection, asset_id, span, ROWS_A_TRANSACTION)]),
    )


def thin_samples(connection: Connection, asset: AssetState, piece: Span, kept: Ints) -> int | None:
    """Deletes a locked asset's samples in a time span, except those at the `kept` times.

    Returns the time of the first deleted sample, or None if there was none.
    """
    found = SampleReader(connection, asset.id, 0).first(*piece, LATEST)
    if not len(going := found[~np.isin(found.times, kept)]):
        return None
    own = samples.c.asset_id == asset.id, samples.c.time.between(*piece)
    sent = np.intersect1d(connection.scalars(select(samples.c.time).where(*own)).all(), going.times)
    connection.execute(delete(samples).where(*own, samples.c.time.in_(sent.tolist())))
    SENT_SAMPLES.cut(connection, asset.id, piece, only=going)
    cut_blocks(connection, asset.id, piece, only=going, for_good=True)
    _note_dropped(connection, asset, piece, len(going))
    return int(going.times[0])


def _note_dropped(connection: Connection, asset: AssetState, piece: Span, dropped: int) -> None:
    """Updates a locked asset after `dropped` samples were deleted from the time span `piece`.

    It lowers the sample count, raises the revisions, and deletes the span's tag snapshots and the
    batches that end in the span.
    """
    SNAPSHOTS.drop(connection, asset.id, piece)
    ended = batches.c.asset_id == asset.id, batches.c.last_time.between(*piece)
    connection.execute(delete(batches).where(*ended))
    revision = asset.sample_revision + 1
    assets.change_counters(
        connection,
        asset.id,
        sample_count=asset.sample_count - dropped,
        sample_revision=revision,
        bulk_revision=revision,
    )


def cut_blocks(
    connection: Connection,
    asset_id: int,
    piece: Span,
    only: SampleSet | None = None,
    for_good: bool = False,
) -> None:
    """Deletes the samples of a time span, or `only` some of them, from an asset's imported blocks.

    Unless `for_good`, they move to `hidden_blocks`, so that an undo still knows what their import
    stored. An import that is left empty, and cannot be undone, is deleted.
    """
    published = imports.c.asset_id == asset_id, imports.c.revision.is_not(None)
    owners = blocks.c.import_id.in_(select(imports.c.id).where(*published))
    lost = block_store.cut(connection, blocks, owners, piece, only)
    if lost and not for_good:
        recorded = select(imports.c.id).where(*published, imports.c.summary.is_not(None))
        undoable = set(connection.scalars(recorded))
        for import_id, part in (one for one in lost if one[0] in undoable):
            block_store.put(connection, hidden_blocks, import_id, part)
    emptied = (~exists().where(one.c.import_id == imports.c.id) for one in (blocks, prior_blocks))
    connection.execute(delete(imports).where(*published, imports.c.summary.is_(None), *emptied))
