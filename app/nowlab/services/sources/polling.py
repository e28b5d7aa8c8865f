"""Polls a source of readings, and hands what is new to the gateways' use case.

Each poll reads again the last `overlap` before the newest time seen, for rows that commit late. A
backlog that is too large to estimate becomes a fetch. Its asset waits for that, since a grade or a
setpoint may have changed within it. What one tag lacks after an error becomes a fetch too, but
nothing waits for that.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from nowlab.messages.events import Delivery, TagEvent
from nowlab.services.asset import Asset
from nowlab.services.gateways.events import EventIngest
from nowlab.services.sources.contract import (
    ReadingSource,
    SourceReadings,
    SourceTimeoutError,
    TagSeries,
    TooManyReadingsError,
)
from nowlab.services.sources.places import ReadingsPlace, fed_assets
from nowlab_storage.clock import LATEST, SECOND, now
from nowlab_storage.historian import fetch_log
from nowlab_storage.historian.sample_set import SampleSet, same_cells

LIVE_READINGS = 20_000  # a backlog up to this size is also estimated
BEHIND = 60 * SECOND  # beyond the overlap, and with more than LIVE_READINGS waiting
SAMPLED_HOLD = 3  # periods


class Taken(NamedTuple):
    """What a poll, or a piece of a fetch, took in."""

    stored: int  # readings or results
    bad_rows: Counter[str]  # by what is wrong
    problems: Sequence[str] = ()


class ReadingPoller:
    def __init__(self, ingest: EventIngest, source: ReadingSource, actor: str) -> None:
        self._ingest, self._database = ingest, ingest.context.database
        self._source, self._actor = source, actor
        # By zone: the last read, with the assets' settings that it was delivered under.
        self._delivered: dict[ZoneInfo, tuple[object, SourceReadings]] = {}

    def poll(self) -> Taken | None:
        """Reads and stores the source's new readings, and returns the counts.

        Returns None if no asset is ready to be fed.
        """
        assets = fed_assets(self._source, self._ingest.router.directory())
        place, waiting, caught_up = self._plan_poll_starts(assets)
        groups = defaultdict(list)
        for asset in assets.values():
            if asset.id not in waiting:
                groups[self._source.zone_for(asset.layout.zone)].append(asset)
        each = [self._poll_group(place, zone, group, caught_up) for zone, group in groups.items()]
        if not each:
            return None
        bad_rows = sum((one.bad_rows for one in each), Counter[str]())
        problems = [problem for one in each for problem in one.problems]
        return Taken(sum(one.stored for one in each), bad_rows, problems)

    def _plan_poll_starts(
        self, assets: dict[int, Asset]
    ) -> tuple[ReadingsPlace, set[int], set[int]]:
        """Saves where each asset's poll begins; returns (that state, waiting ids, caught-up ids).

        An asset is waiting while a fetch of its backlog runs. It has caught up if that fetch has
        just ended, and the fetch's record is then removed. A cancelled backlog is skipped.
        """
        source, settled = self._source, now() - self._source.overlap
        with self._database.read() as connection:
            place = ReadingsPlace.load(connection, source.name)
            backlogs = fetch_log.find(connection, source=source.name, actor=None)
        since = {asset.id: place.since_for(asset, source) for asset in assets.values()}
        ended = [backlog for backlog in backlogs if backlog.state != "running"]
        since |= {backlog.asset_id: settled for backlog in ended if backlog.state == "cancelled"}
        if ended or since != place.since:
            place.since = since
            with self._database.write() as connection:
                place.save(connection, source.name)
                for backlog in ended:
                    fetch_log.remove(connection, backlog.id)
        waiting = {backlog.asset_id for backlog in backlogs if backlog.state == "running"}
        return place, waiting, {backlog.asset_id for backlog in ended}

    def _poll_group(
        self, place: ReadingsPlace, zone: ZoneInfo, assets: Sequence[Asset], caught_up: set[int]
    ) -> Taken:
        """Reads and stores new readings for one time zone's assets, and saves their positions.

        An asset with too large a backlog gets a fetch instead, unless it has just `caught_up` by a
        fetch. A tag that can be read again after an error gets a fetch of the range that it missed.
        """
        source, since = self._source, place.since or {}
        recent = now() - source.overlap - BEHIND
        behind = {one.id for one in assets if since[one.id] < recent} - caught_up
        tags = [tag for asset in assets for tag in asset.layout.fed_tags]
        start = min(since[asset.id] for asset in assets)
        try:
            readings = source.read(tags, start, LATEST, zone, LIVE_READINGS if behind else math.inf)
        except (TooManyReadingsError, SourceTimeoutError):
            if not behind:
                raise
            with self._database.write() as connection:
                for asset_id in behind:
                    fetch_log.add(connection, asset_id, source.name, since[asset_id])
            others = [asset for asset in assets if asset.id not in behind]
            return (
                self._poll_group(place, zone, others, caught_up) if others else Taken(0, Counter())
            )
        _, last = self._delivered.get(zone, (None, SourceReadings()))
        taken = self._ingest_new_readings(zone, assets, since, readings)
        before, refills = place.model_copy(deep=True), []
        unread = place.unread(tags, readings) if source.period else {}
        for asset in assets:
            place.note_gaps(asset, unread, max(since[asset.id], last.newest or 0))
            if (hole := place.take_gaps(asset, unread)) < since[asset.id]:
                refills.append((asset.id, source.name, hole, since[asset.id]))
        place.note_tags(readings)
        if readings.newest is not None:
            reached = readings.newest - source.overlap
            since |= {asset.id: max(since[asset.id], reached) for asset in assets}
        if place != before:
            with self._database.write() as connection:
                place.save(connection, source.name)
                for refill in refills:
                    fetch_log.add(connection, *refill, actor=self._actor)
        return taken

    def _ingest_new_readings(
        self,
        zone: ZoneInfo,
        assets: Sequence[Asset],
        since: dict[int, int],
        readings: SourceReadings,
    ) -> Taken:
        """Ingests the readings that the last poll did not have as events, and returns the counts.

        It remembers these readings, for the next poll to compare with.
        """
        settings = [asset.layout.revision for asset in assets]
        earlier_settings, earlier = self._delivered.get(zone, (None, SourceReadings()))
        known = earlier.series if settings == earlier_settings else {}
        news = SourceReadings(
            {key: _without_known(one, known.get(key)) for key, one in readings.series.items()}
        )
        events = [one for asset in assets for one in self._events(asset, since[asset.id], news)]
        if events:
            self._ingest.take(self._actor, None, Delivery(1, events, []))
        self._delivered[zone] = settings, readings
        bad_rows = {
            why: int(np.isin(times, earlier.bad_rows.get(why, []), invert=True).sum())
            for why, times in readings.bad_rows.items()
        }
        return Taken(len(events), +Counter(bad_rows), readings.problems)

    def _events(self, asset: Asset, since: int, news: SourceReadings) -> Iterator[TagEvent]:
        """Yields an event for each of the asset's readings in `news` from `since` on.

        For a source with a `period`, it skips the readings that are stored already.
        """
        period = self._source.period
        hold = period and SAMPLED_HOLD * period
        stored = self._sampled_before(asset, since) if period else None
        for tag in asset.layout.fed_tags:
            if (series := news.of(tag)) is None:
                continue
            series = series.within(since, LATEST)
            if stored is not None:
                wanted = SampleSet(series.times, series.values[:, None])
                series = series.rows(np.isnan(stored.values_at(wanted)[:, tag.slot]))
            texts = [None] * len(series.times) if series.texts is None else series.texts
            reports = zip(series.times.tolist(), series.values.tolist(), texts, strict=True)
            for time, value, text in reports:
                yield TagEvent(0, (tag.name,), time, value, hold=hold, text=text, asset=asset.id)

    def _sampled_before(self, asset: Asset, since: int) -> SampleSet:
        """Returns the stored samples of the overlap after `since`, which the poll reads again.

        Their values must stay: on a second read the source would interpolate toward a newer one.
        """
        with self._database.read() as connection:
            return asset.reader(connection).first(since, since + self._source.overlap, LATEST)


def _without_known(series: TagSeries, known: TagSeries | None) -> TagSeries:
    """Returns the reports of `series` that `known` does not have already."""
    if known is None or not len(known.times):
        return series
    then = known.rows(np.minimum(known.times.searchsorted(series.times), len(known.times) - 1))
    return series.rows((then.times != series.times) | ~same_cells(then.values, series.values))
