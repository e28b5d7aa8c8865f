"""Works through a source's fetches, a piece of time at once.

Each piece is published together with how far its fetch has come, so that any replica can go on.
"""

import time
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.readings import TextCodes, is_code
from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import OLDEST
from nowlab.errors import RefusalError
from nowlab.files.table import DAY, Table
from nowlab.messages.events import Delivery, TagEvent
from nowlab.messages.files import ImportQuery
from nowlab.services.asset import Asset, KeptTag
from nowlab.services.gateways.events import EventIngest
from nowlab.services.ingest import import_parts, imports
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.ingest.pending_import import PendingImport
from nowlab.services.sources.contract import (
    ReadingSource,
    SourceError,
    SourceReadings,
    SourceTimeoutError,
    TagSeries,
    TooManyReadingsError,
)
from nowlab.services.sources.history_rows import held_values, sample_times
from nowlab.services.sources.places import ReadingsPlace, fed_assets
from nowlab.services.sources.polling import Taken
from nowlab_storage.clock import EARLIEST, LATEST, SECOND, now, to_iso
from nowlab_storage.historian import fetch_log, texts
from nowlab_storage.historian.fetch_log import StoredFetch
from nowlab_storage.historian.sample_set import SampleSet

PIECE_READINGS = 1_000_000  # what a piece is sized for. It may have a few times as many
ROOM = 3
SHORTEST_PIECE, LONGEST_PIECE = 60 * SECOND, 60 * DAY
STEP = 4.0  # by which a piece's length changes at most
WARY_STEP = 1.25  # by which it grows once a piece has taken too long
MAX_KINDS_OF_BAD_ROWS = 50
PATIENCE_SECONDS = 300  # for a tag that cannot be read; one that never can must not stop a fetch

Reports = dict[KeptTag, TagSeries]


class _FetchMovedError(Exception):
    """The fetch was cancelled, or another replica has taken it over."""


class HistoryFetcher:
    """Imports the ranges of history that are asked of one source, a piece at each `step`."""

    def __init__(self, ingest: EventIngest, source: ReadingSource, actor: str) -> None:
        self._ingest, self._database = ingest, ingest.context.database
        self._source, self._actor = source, actor
        self._length, self._growth = DAY, STEP  # of the next piece
        # By fetch, the time that it reached, and its asset's settings, which the tags are of.
        self._last_reports: dict[tuple[int, int, object], Reports] = {}
        self._unread_since: dict[str, float] = {}  # by address, on the monotonic clock

    def step(self) -> Taken | None:
        """Imports the next time range of a running fetch; returns its counts, or None if none runs.

        If the piece is too large or times out, the next step tries a shorter piece. Any other
        failure is stored with the fetch, and raised.
        """
        with self._database.read() as connection:
            running = fetch_log.find(connection, source=self._source.name, state="running")
        if not running:
            self._length, self._growth, self._last_reports = DAY, STEP, {}
            self._unread_since = {}
            return None
        # A poll's backlog, which has no actor, goes first, since live estimates wait for it.
        running.sort(key=lambda one: (bool(one.error), bool(one.actor), one.reached))
        try:
            return self._read_piece(running)
        except (TooManyReadingsError, SourceTimeoutError) as error:
            if isinstance(error, SourceTimeoutError):
                self._growth = WARY_STEP
            if self._length > SHORTEST_PIECE:
                self._length = max(round(self._length / STEP), SHORTEST_PIECE)
                return Taken(0, Counter())
            failure = SourceError(str(error))
        except SourceError as error:
            failure = error
        except RefusalError as error:
            failure = SourceError(f"A piece of history was not stored. {error.detail}")
        with self._database.write() as connection:
            fetch_log.change(connection, running[0], error=str(failure))
        raise failure

    @property
    def _piece_limit(self) -> int:
        """Returns how many readings one step of a fetch may read.

        The shortest piece has no limit, or a fetch could never get past it.
        """
        return ROOM * PIECE_READINGS if self._length > SHORTEST_PIECE else LATEST

    def _read_piece(self, running: list[StoredFetch]) -> Taken:
        """Reads the next time range for the first of the `running` fetches, and stores it.

        Other fetches that have reached a time within the piece share the read. The next piece's
        length is then set so that it has about PIECE_READINGS.
        """
        source, first = self._source, running[0]
        assets = fed_assets(source, self._ingest.router.directory())
        settled = now() - source.overlap  # what is newer is left to the polls
        if first.asset_id not in assets or first.reached >= min(first.end_time or LATEST, settled):
            self._finish(first, assets.get(first.asset_id), settled)
            return Taken(0, Counter())
        zone, start = source.zone_for(assets[first.asset_id].layout.zone), first.reached
        if start <= OLDEST:
            start = min(max(source.first_time(zone) or settled, OLDEST), settled)
        end = min(start + self._length, first.end_time or LATEST, settled)
        sharing = [
            (fetch, asset)
            for fetch in running
            if first.reached <= fetch.reached < min(end, fetch.end_time or LATEST)
            and (asset := assets.get(fetch.asset_id))
            and source.zone_for(asset.layout.zone) == zone
        ]
        tags = [tag for _, asset in sharing for tag in asset.layout.fed_tags]
        readings = source.read(tags, start, end, zone, self._piece_limit)
        with self._database.write() as connection:
            place = ReadingsPlace.load(connection, source.name)
            unread = place.unread(tags, readings) if source.period else {}
            if unread and not readings.names:
                raise SourceError("The tags that it had before were not found, so the fetch waits.")
            for fetch, asset in sharing:
                if fetch.actor:
                    self._raise_if_tags_may_return(unread, readings, start, end)
                else:  # a backlog must not wait, so the polls fetch unread tags later
                    place.note_gaps(asset, unread, max(fetch.reached, start))
            place.note_tags(readings)
            if place.since is not None:  # or a new sensor's polls would go on from a fetched sample
                place.since |= {one.id: place.since_for(one, source) for _, one in sharing}
            place.save(connection, source.name)
        size, count = readings.size, 0
        for fetch, asset in sharing:
            span = max(fetch.reached, start), min(end, fetch.end_time or LATEST)
            with suppress(_FetchMovedError):
                cells, stored = self._import_piece(fetch, asset, readings, span, place)
                size, count = max(size, cells), count + stored
                if span[1] in (fetch.end_time, settled):
                    self._finish(fetch._replace(reached=span[1]), asset, settled)
        if end == start + self._length:
            fitting = self._length * min(self._growth, PIECE_READINGS / max(size, 1))
            self._length = min(max(round(fitting), SHORTEST_PIECE), LONGEST_PIECE)
        return Taken(count, readings.bad_counts, readings.problems)

    def _raise_if_tags_may_return(
        self, unread: dict[str, str], readings: SourceReadings, start: int, end: int
    ) -> None:
        """Raises SourceError while a tag is `unread` but may come back, so the piece is retried.

        After PATIENCE_SECONDS it gives up on the tag, and adds the missing range to the bad rows.
        """
        present = time.monotonic()
        for address in readings.names - unread.keys():
            self._unread_since.pop(address, None)
        since = {one: self._unread_since.setdefault(one, present) for one in unread}
        for address, why in unread.items():
            if present < since[address] + PATIENCE_SECONDS:
                raise SourceError(f"{address} cannot be read, so the fetch waits. {why}")
            hole = f"{address} could not be read from {to_iso(start)} to {to_iso(end)}."
            readings.bad_rows[f"{hole} Fetch that range again."] = np.array([start])

    def _import_piece(
        self,
        fetch: StoredFetch,
        asset: Asset,
        readings: SourceReadings,
        span: tuple[int, int],
        place: ReadingsPlace,
    ) -> tuple[int, int]:
        """Imports the readings of one time `span`, and saves the fetch's progress in that commit.

        Returns how many cells the samples have, and how many readings the source gave.
        """
        codes, start, end = TextCodes(), *span
        reports = {
            tag: series.within(start, end).as_read(tag, codes)
            for tag in asset.layout.fed_tags
            if (series := readings.of(tag))
        }
        earlier = self._last_reports.get((fetch.id, fetch.reached, asset.layout.revision))
        if earlier is None:
            goes_on = fetch.actor is None or fetch.import_id is not None
            earlier = self._last_stored(asset, start, place) if goes_on else {}
        known = _with_earlier_reading(earlier, reports)
        tally = _add_to_tally(fetch, readings, reports, span)
        samples, kept = self._reports_as_samples(asset, reports, known, span, fetch.replaces)
        tally["kept_readings"] = tally.get("kept_readings", 0) + kept

        def advance(connection: Connection, piece: PendingImport | None) -> None:
            """Stores the fetch's new position and tally, and joins `piece` to the fetch's import.

            Raises _FetchMovedError if the fetch was cancelled or taken over.
            """
            import_id = fetch.import_id
            if piece and piece.import_id and piece.staged.changes_samples:
                import_id = import_parts.join(connection, import_id, piece.import_id)
                tally["samples"] = tally.get("samples", 0) + piece.staged.added
            moved = {"reached": end, "import_id": import_id, "error": None, "tally": tally}
            if not fetch_log.change(connection, fetch, **moved):
                raise _FetchMovedError

        if len(samples):
            query = ImportQuery(replace=fetch.replaces, keep_shifted=True, file_name=fetch.source)
            load = _as_file_data(samples, [tag.name for tag in known], codes)
            context, actor = self._ingest.context, fetch.actor or self._actor
            imports.import_samples(context, actor, asset, load, query, advance)
        else:
            with self._database.write() as connection:
                advance(connection, None)
        self._last_reports.pop((fetch.id, fetch.reached, asset.layout.revision), None)
        last = {tag: series.rows(np.array([-1])) for tag, series in known.items()}
        self._last_reports[fetch.id, end, asset.layout.revision] = last
        return samples.values.size, sum(len(one.times) for one in reports.values())

    def _reports_as_samples(
        self, asset: Asset, reports: Reports, known: Reports, span: tuple[int, int], replace: bool
    ) -> tuple[SampleSet, int]:
        """Returns the reports as samples, a column per tag of `known`, and a count of conflicts.

        `known` is `reports` with each tag's last earlier report in front. A conflict is a reading
        that differs from the stored one: it is blanked and counted, unless `replace` is set.
        """
        if not known:
            return SampleSet.empty(0), 0
        most = self._piece_limit // asset.layout.width
        with self._database.read() as connection:
            stored = asset.reader(connection).first(span[0], span[1] - 1, most + 1)
        times = sample_times(reports, np.unique(stored.times))
        if max(len(times), len(stored)) > most:
            raise TooManyReadingsError
        columns = [held_values(*one, times, self._source.period) for one in known.items()]
        samples, kept = SampleSet(times, np.column_stack(columns)), 0
        if len(stored) and not replace:
            present = stored.values_at(samples)[:, [tag.slot for tag in known]]
            differs = np.abs(present - samples.values) > 0
            samples.values[differs], kept = np.nan, int(differs.sum())
        return samples[samples.has_reading(range(len(known)))], kept

    def _last_stored(self, asset: Asset, before: int, place: ReadingsPlace) -> Reports:
        """Returns each of the source's tags' reading in the last stored sample before a time.

        So a tag that seldom reports has a value at the start of the next range that is fetched.
        """
        with self._database.read() as connection:
            last = asset.reader(connection).last(EARLIEST, before - 1, 1)
        given = set(map(tag_key, place.tags))
        return {
            tag: TagSeries(last.times, last.values[:, tag.slot])
            for tag in asset.layout.fed_tags
            if len(last) and tag_key(tag.address) in given
        }

    def _finish(self, fetch: StoredFetch, asset: Asset | None, settled: int) -> None:
        """Marks a fetch as done. If it ran up to the present, the polls take over from it."""
        to_present = asset and fetch.reached < (fetch.end_time or LATEST)
        if asset and to_present and not self._source.period:
            self._pass_to_live_ingest(asset, min(fetch.reached, settled))
        with self._database.write() as connection:
            if fetch_log.change(connection, fetch, state="done", error=None) and to_present:
                self._save_poll_position(connection, *fetch_log.find(connection, id=fetch.id))

    def _save_poll_position(self, connection: Connection, fetch: StoredFetch) -> None:
        """Stores that the asset's polls resume just after the newest row that the fetch read.

        The fetch's end would not do, since the source may be behind.
        """
        place = ReadingsPlace.load(connection, fetch.source)
        since = (place.since or {}).get(fetch.asset_id, EARLIEST)
        if place.since and fetch.start_time <= since <= fetch.tally.get("newest", EARLIEST):
            place.since[fetch.asset_id] = fetch.tally["newest"] + 1
            place.save(connection, fetch.source)

    def _pass_to_live_ingest(self, asset: Asset, end: int) -> None:
        """Passes the readings of the last stored sample before `end` to the live ingest, as events.

        Live samples can then keep those values until each tag reports again.
        """
        with self._database.read() as connection:
            place = ReadingsPlace.load(connection, self._source.name)
        last = {
            tag: (int(one.times[0]), float(one.values[0]))
            for tag, one in self._last_stored(asset, end, place).items()
            if not np.isnan(one.values[0])
        }
        with self._database.read() as connection:
            spelled = texts.look_up(
                connection, [value for _, value in last.values() if is_code(value)]
            )
        events = [
            TagEvent(0, (tag.name,), at, value, text=spelled.get(value), asset=asset.id)
            for tag, (at, value) in last.items()
        ]
        self._ingest.take(self._actor, None, Delivery(1, events, []))


def _with_earlier_reading(earlier: Reports, reports: Reports) -> Reports:
    """Returns each tag's readings in `reports`, with the tag's `earlier` reading put in front.

    A tag with no reading in either is left out.
    """
    known = {tag: one for tag, one in reports.items() if len(one.times)}
    for tag, last in earlier.items():
        own = known.get(tag, last.rows(slice(0)))
        known[tag] = TagSeries(np.append(last.times, own.times), np.append(last.values, own.values))
    return known


def _add_to_tally(
    fetch: StoredFetch, readings: SourceReadings, reports: Reports, span: tuple[int, int]
) -> dict[str, Any]:
    """Returns a fetch's running totals with one step's bad rows, tags and times added."""
    tally, bad_rows = dict(fetch.tally), Counter(fetch.tally.get("bad_rows", {}))
    bad_rows.update(readings.bad_counts)
    tally["bad_rows"] = dict(bad_rows.most_common(MAX_KINDS_OF_BAD_ROWS))
    tally.setdefault("first", span[0])
    found = {tag.name for tag, series in reports.items() if len(series.times)}
    tally["tags"] = sorted(found.union(tally.get("tags", ())))
    if readings.newest is not None and readings.newest >= span[0]:
        tally["newest"] = readings.newest
    return tally


def _as_file_data(samples: SampleSet, tags: list[str], codes: TextCodes) -> FileData:
    """Wraps samples as the data of a file with no lab results, so that they can be imported."""
    categories = dict.fromkeys(tags[:1], codes)  # all texts are stored alike, whoever's they are
    table = Table(samples.times, tuple(tags), samples.values, categories=categories)
    columns = {name: at for at, name in enumerate(tags)}
    return FileData(table, columns, np.arange(len(samples)), [], Counter())
