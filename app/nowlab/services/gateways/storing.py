"""Stores one payload's tag reports, with the estimates that follow, in a single commit.

Numerics must not run under the write lock. So samples are aligned and estimated first, and the
commit checks that the assets have not changed meanwhile. Where one has, the samples are committed
first and the estimates after them. So is each piece of a large backfill.
"""

from collections import ChainMap, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.readings import TextCodes
from nowlab.errors import NotFoundError
from nowlab.limits import LIVE_BATCH, MAX_BATCH
from nowlab.messages.events import TagEvent
from nowlab.messages.samples import Prediction
from nowlab.services.asset import Asset, KeptTag
from nowlab.services.context import ServiceContext
from nowlab.services.gateways.alignment import Alignment, Effect, TagReport, align, stamps_of
from nowlab.services.ingest.clock_checks import note_clock_trouble
from nowlab.services.ingest.sample_cache import note_stored
from nowlab.services.ingest.samples import ServedBy, ahead_doubts, store_estimates
from nowlab.services.ingest.setting_aside import make_way_for
from nowlab.services.serving import predictions
from nowlab.services.serving.model_cache import current_models
from nowlab.services.serving.responses import add_reason
from nowlab.services.serving.upstream import SharedDrafts
from nowlab_storage.clock import MICROSECOND, now
from nowlab_storage.historian import fast_clocks, misdated, sample_writer, tag_snapshots, texts
from nowlab_storage.historian.sample_reader import SharedReads
from nowlab_storage.historian.sample_set import SampleSet

CELLS_A_COMMIT = 500_000  # times x tags; about 16 MB of rows
REPORTS_A_COMMIT = 4000  # of a backfill, so that it never holds the write lock for long

Estimated = tuple[list[Prediction], list[ServedBy]]
_Plan = tuple["Feed", Asset, Alignment, Estimated]


class Feed:
    """One asset's part of a payload, in time order, and what came of it."""

    def __init__(
        self,
        asset: Asset,
        tags: Sequence[KeptTag],
        events: Sequence[TagEvent],
        texts: TextCodes,
        answers: int,
    ) -> None:
        """Sorts the events by time. `events[i]` feeds `tags[i]`.

        `answers` is how many of the newest predictions are kept for the response.
        """
        times = np.fromiter((event.time for event in events), np.int64, len(events))
        order = np.argsort(times, kind="stable")
        self.asset, self.texts, self.times = asset, texts, times[order]
        self.tags = [tags[index] for index in order]
        self.events = [events[index] for index in order]
        self.effects: list[Effect] = []  # for each event
        self.estimated = 0
        self.predictions: deque[Prediction] = deque(maxlen=answers)

    def reports(self, asset: Asset, part: slice = slice(None)) -> list[TagReport]:
        """Converts the events in `part` to tag reports, using the slots that `asset` has now."""
        joins = asset.layout.joins_since(self.asset.layout)
        return [
            TagReport(
                joins.get(tag.slot, tag.slot),
                one.time,
                one.value,
                one.hold or tag.hold // MICROSECOND,
                tag.learns_hold and not one.hold,
            )
            for tag, one in zip(self.tags[part], self.events[part], strict=True)
        ]

    def texts_in(self, part: slice) -> dict[float, str]:
        """Returns the categories' texts that occur in these events, by their codes."""
        codes = self.texts.keys() & {one.value for one in self.events[part]}
        return {code: self.texts[code] for code in codes}

    def pieces(self) -> Iterator[slice]:
        """Yields slices of the events to commit one at a time.

        A slice has at most REPORTS_A_COMMIT events, and a bounded number of distinct times. Where
        it can, it ends at a pause between scans, so that no sample is split.
        """
        layout, times, start = self.asset.layout, self.times, 0
        steps = np.diff(times)
        changes = np.flatnonzero(steps) + 1
        pauses = np.flatnonzero(steps >= max(layout.scan // MICROSECOND, 1)) + 1
        samples = min(CELLS_A_COMMIT // layout.width, MAX_BATCH // max(len(layout.sensors), 1))
        while start < len(times):
            last = int(changes.searchsorted(start, "right")) + samples
            end = min([start + REPORTS_A_COMMIT, *changes[last : last + 1].tolist()])
            pause = int(pauses.searchsorted(end, "right")) - 1
            if end < len(times) and pause >= 0 and pauses[pause] > start:
                end = int(pauses[pause])
            yield slice(start, end)
            start = end


class _StoredFeed(NamedTuple):
    feed: Feed
    locked: Asset  # as it was before the write
    alignment: Alignment
    changed: SampleSet
    made: list[Prediction] | None  # None if another writer came first


def store_feeds(context: ServiceContext, actor: str, feeds: Sequence[Feed]) -> None:
    """Stores each asset's events as samples with estimates, and notes the results in its Feed.

    It fills in `effects` and `predictions`. A feed whose asset was just deleted gets no `effects`.
    """
    times = [len(np.unique(feed.times)) for feed in feeds]
    cells = sum(count * feed.asset.layout.width for count, feed in zip(times, feeds, strict=True))
    answers = sum(
        count * len(feed.asset.layout.sensors) for count, feed in zip(times, feeds, strict=True)
    )
    reports = sum(len(feed.events) for feed in feeds)
    if max(cells, reports) <= CELLS_A_COMMIT and answers <= MAX_BATCH:
        _store_together(context, actor, feeds)
    else:
        for feed in feeds:
            with suppress(NotFoundError):
                _store_in_pieces(context, actor, feed)


def _store_together(context: ServiceContext, actor: str, feeds: Sequence[Feed]) -> None:
    """Makes all feeds' samples and estimates without a lock, then stores them in one commit."""
    planned = []
    with context.database.read() as connection:
        for feed in sorted(feeds, key=lambda feed: feed.asset.id):
            with suppress(NotFoundError):
                asset = context.refreshed(connection, feed.asset)
                if _set_aside_future_stamped(context, actor, asset, feed.reports(asset)):
                    asset = context.refreshed(connection, asset)
                alignment = align(connection, asset, feed.reports(asset), {})
                estimated = _estimate_samples(context, connection, asset, alignment, stored=False)
                planned.append((feed, asset, alignment, estimated))
    if planned:
        _commit(context, actor, planned)


def _commit(context: ServiceContext, actor: str, planned: Sequence[_Plan]) -> None:
    """Stores the planned samples and estimates in one commit, and completes each feed.

    Assets are locked in the order of their ids. If another writer has changed an asset meanwhile,
    its events are aligned again, and estimated after the commit.
    """

    def store(connection: Connection) -> list[_StoredFeed]:
        """Locks each asset, writes its samples and estimates, and returns what was written."""
        written = []
        for feed, asset, alignment, (made, served) in planned:
            try:
                locked = context.refreshed(connection, asset, lock=True)
            except NotFoundError:
                continue
            if overtaken := locked.state != asset.state:
                alignment = align(connection, locked, feed.reports(locked), {})
            else:
                store_estimates(connection, locked, served)
            changed = _write_alignment(connection, locked, alignment)
            written.append(
                _StoredFeed(feed, locked, alignment, changed, None if overtaken else made)
            )
        # After all the assets' locks, or two writers of one new text could deadlock.
        texts.remember(connection, ChainMap(*(one.feed.texts for one in written)))
        return written

    def update_caches(written: list[_StoredFeed]) -> None:
        """Tells this process's caches of the samples that the commit changed."""
        for one in written:
            note_stored(context, one.locked, one.changed)

    feeds = [feed for feed, *_ in planned]
    locks = None if any(one.texts for one in feeds) else tuple(one.asset.id for one in feeds)
    bulk = sum(len(np.unique(feed.times)) for feed in feeds) > LIVE_BATCH
    for one in context.commits.write(locks, store, update_caches, bulk):
        with suppress(NotFoundError):
            _complete_feed(context, actor, one.feed, one.alignment, one.made)


def _store_in_pieces(context: ServiceContext, actor: str, feed: Feed) -> None:
    """Stores a large feed a piece at a time, each piece followed by its estimates."""
    earlier: dict[int, int] = {}
    for piece in feed.pieces():
        with context.database.read() as connection:
            asset = context.refreshed(connection, feed.asset)
        _set_aside_future_stamped(context, actor, asset, feed.reports(asset, piece))
        with context.database.write() as connection:
            locked = context.refreshed(connection, asset, lock=True)
            reports = feed.reports(locked, piece)
            alignment = align(connection, locked, reports, earlier)
            changed = _write_alignment(connection, locked, alignment)
            texts.remember(connection, feed.texts_in(piece))
        note_stored(context, locked, changed)
        outcomes = zip(reports, alignment.effects, strict=True)
        earlier |= {one.slot: one.time for one, effect in outcomes if effect is Effect.STORED}
        _complete_feed(context, actor, feed, alignment, None)


def _set_aside_future_stamped(
    context: ServiceContext, actor: str, asset: Asset, reports: Sequence[TagReport]
) -> bool:
    """Sets aside stored readings that a fast clock stamped, once live reports reach that time.

    Returns whether there were any. A report that only repeats a stored one does not count.
    """
    if asset.state.fast_tags is None or not fast_clocks.refuted(asset.state, stamps_of(reports)):
        return False
    with context.database.read() as connection:
        news = align(connection, asset, reports, {}).news
    return make_way_for(context, actor, asset, stamps_of(news))


def _write_alignment(connection: Connection, locked: Asset, alignment: Alignment) -> SampleSet:
    """Stores an alignment's snapshots and readings, and returns the samples that changed.

    Readings in conflict with stored ones are kept as misdated.
    """
    misdated.add(connection, locked.id, alignment.refused)
    if not alignment.changed:
        return SampleSet.empty(locked.layout.width)
    tag_snapshots.store(connection, locked.state, alignment.changed)
    # The alignment has left out what must stay. The rest corrects held values, or merges a scan.
    written = sample_writer.store(
        connection, locked.state, alignment.readings, replace=True, reported=alignment.reported
    )
    return written.changed


def _complete_feed(
    context: ServiceContext,
    actor: str,
    feed: Feed,
    alignment: Alignment,
    made: list[Prediction] | None,
) -> None:
    """Completes a feed whose samples are committed: adds its effects and predictions.

    It also notes any trouble with the sender's clock. `made` are the predictions that were stored
    with the samples. If it is None, they are made and stored now.
    """
    feed.effects += alignment.effects
    doubts = [*alignment.doubts.values(), *ahead_doubts(alignment.as_sent, now()).values()]
    note_clock_trouble(context, actor, feed.asset, doubts)
    if made is None:
        with context.database.read() as connection:
            asset = context.refreshed(connection, feed.asset)
            made, served = _estimate_samples(context, connection, asset, alignment, stored=True)
        with context.database.write() as connection:
            store_estimates(connection, context.refreshed(connection, asset, lock=True), served)
    feed.estimated += len(made)
    feed.predictions += made


def _estimate_samples(
    context: ServiceContext,
    connection: Connection,
    asset: Asset,
    alignment: Alignment,
    stored: bool,
) -> Estimated:
    """Estimates the samples that the reports touched, with each of the non-batch sensors.

    Returns (all predictions, the estimates to store). `stored` says that the alignment's readings
    are in the database already; otherwise they are passed along with the query.
    """
    due = readings = alignment.as_sent
    asked = np.arange(len(due.samples))
    if not stored:
        readings, asked = alignment.readings.followed_by(due), asked + len(alignment.changed)
    present, times = now(), due.samples.times.tolist()
    doubts = [(row, alignment.doubts[t]) for row, t in enumerate(times) if t in alignment.doubts]
    doubts += ahead_doubts(due, present).items()
    fed = {slot for one in (alignment.readings, due) for slot in one.cells.nonzero()[1].tolist()}
    every, served, shared = [], [], SharedReads()
    drafts = SharedDrafts(sensors := context.sensors_of(connection, asset))
    for sensor in sensors:
        if sensor.settings.batch is None:
            query = predictions.model_query(
                context, connection, sensor, readings, shared, drafts, asked
            )
            made = predictions.answer(query, current_models(context, connection, sensor))
            for row, reason in doubts:
                add_reason(made[row], reason)
            every += made
            if fed.isdisjoint(sensor.layout.columns[slot] for slot in sensor.layout.input_slots):
                # No gateway feeds its tags, so this is no news that could end its output.
                made = [one for one in made if one.value is not None]
            served.append(
                predictions.as_served(sensor, made, own=True, control=True, present=present)
            )
    return every, served
