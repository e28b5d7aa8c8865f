"""Stores one payload's tag reports, with the estimates that follow, in a single commit.

Numerics must not run under the write lock. So samples are aligned and estimated first, and the
commit checks that the assets have not changed meanwhile. Where one has, or for a large backfill,
the samples are committed first and the estimates after them.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from sqlalchemy import Connection

from nowlab.errors import NotFoundError
from nowlab.messages.samples import Prediction
from nowlab.services.asset import Asset
from nowlab.services.context import ServiceContext
from nowlab.services.gateways.alignment import Alignment, TagReport, align
from nowlab.services.ingest.sample_cache import note_stored
from nowlab.services.ingest.samples import ServedBy, store_estimates
from nowlab.services.serving import predictions
from nowlab.services.serving.model_cache import current_models
from nowlab_storage.historian import sample_writer, tag_snapshots
from nowlab_storage.historian.sample_set import Readings, SampleSet

CELLS_A_COMMIT = 500_000  # times x tags; about 16 MB of rows
REPORTS_A_COMMIT = 4000  # of a backfill, so that it never holds the write lock for long


@dataclass
class Feed:
    """One asset's part of a payload, and what came of it."""

    asset: Asset
    reports: Sequence[TagReport]  # in time order
    news: list[bool] = field(default_factory=list)  # for each report: did it change anything?
    times: set[int] = field(default_factory=set)  # of the samples that are due an estimate
    predictions: list[Prediction] = field(default_factory=list)
    served: list[ServedBy] = field(default_factory=list)


def store_feeds(context: ServiceContext, feeds: Sequence[Feed]) -> None:
    """Fills in each feed. That of an asset that was just deleted gets no `news`."""
    cells = sum(len({one.time for one in feed.reports}) * feed.asset.layout.width for feed in feeds)
    if cells <= CELLS_A_COMMIT:
        unanswered = _store_together(context, feeds)
    else:
        unanswered = list(feeds)
        for feed in feeds:
            with suppress(NotFoundError):
                _store_in_pieces(context, feed)
    for feed in unanswered:
        with suppress(NotFoundError):
            with context.database.read() as connection:
                _estimate(
                    context, connection, feed, context.refreshed(connection, feed.asset), None
                )
            with context.database.write() as connection:
                locked = context.refreshed(connection, feed.asset, lock=True)
                store_estimates(connection, locked, feed.served)


def _store_together(context: ServiceContext, feeds: Sequence[Feed]) -> list[Feed]:
    """Returns the feeds that another writer overtook, whose estimates must be made again."""
    planned: dict[int, tuple[Feed, Asset, Alignment]] = {}
    with context.database.read() as connection:
        for feed in feeds:
            with suppress(NotFoundError):
                asset = context.refreshed(connection, feed.asset)
                alignment = align(connection, asset, feed.reports)
                feed.times = alignment.times
                _estimate(context, connection, feed, asset, alignment)
                planned[asset.id] = feed, asset, alignment
    return _commit(context, planned) if planned else []


def _commit(
    context: ServiceContext, planned: Mapping[int, tuple[Feed, Asset, Alignment]]
) -> list[Feed]:
    overtaken, changes = [], []
    with context.database.write() as connection:
        for feed, asset, alignment in (planned[asset_id] for asset_id in sorted(planned)):
            try:
                locked = context.refreshed(connection, asset, lock=True)
            except NotFoundError:
                feed.predictions = []
                continue
            if locked.state == asset.state:
                store_estimates(connection, locked, feed.served)
            else:
                alignment = align(connection, locked, feed.reports)
                overtaken.append(feed)
            feed.news, feed.times = alignment.news, alignment.times
            changes.append((locked, _write(connection, locked, alignment)))
    for locked, changed in changes:
        note_stored(context, locked, changed)
    return overtaken


def _store_in_pieces(context: ServiceContext, feed: Feed) -> None:
    for start in range(0, len(feed.reports), REPORTS_A_COMMIT):
        with context.database.write() as connection:
            locked = context.refreshed(connection, feed.asset, lock=True)
            alignment = align(connection, locked, feed.reports[start : start + REPORTS_A_COMMIT])
            changed = _write(connection, locked, alignment)
        note_stored(context, locked, changed)
        feed.news += alignment.news
        feed.times |= alignment.times


def _write(connection: Connection, locked: Asset, alignment: Alignment) -> SampleSet:
    """Returns the samples that changed."""
    if not alignment.changed:
        return SampleSet.empty(locked.layout.width)
    tag_snapshots.store(connection, locked.state, alignment.changed)
    return sample_writer.store(connection, locked.state, alignment.readings())


def _estimate(
    context: ServiceContext,
    connection: Connection,
    feed: Feed,
    asset: Asset,
    unstored: Alignment | None,
) -> None:
    """Answer for the feed's times, from the stored samples with the `unstored` ones over them."""
    times = np.array(sorted(feed.times), np.int64)
    nothing = np.zeros((len(times), 0))
    readings = Readings(SampleSet(times, nothing), nothing > 0)
    if unstored is not None and unstored.changed:
        readings = readings.widened(asset.layout.width).followed_by(unstored.readings())
    feed.predictions, feed.served = [], []
    for sensor in context.sensors_of(connection, asset):
        if sensor.settings.batch is None:
            query = predictions.model_query(
                context, connection, sensor, readings, np.arange(len(times))
            )
            made = predictions.answer(query, current_models(context, connection, sensor))
            feed.predictions += made
            feed.served.append(predictions.as_served(sensor, made, own=True))
