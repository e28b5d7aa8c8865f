"""A query for readings: one row for each, or a time and a column for each tag."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from nowlab.connectors.quality import is_good
from nowlab.connectors.sql.database import Page, SqlDatabase
from nowlab.connectors.sql.query import TimedQuery, find_columns
from nowlab.connectors.sql.settings import ReadingsQuery, SqlSettings
from nowlab.connectors.sql.times import TimeForm, instants_of
from nowlab.conversion.readings import as_reading
from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import CLOCK_SLACK, OLDEST
from nowlab.errors import InvalidError
from nowlab.files.table import DAY, NO_TIME
from nowlab.files.times.zones import in_zone, to_utc
from nowlab.messages.events import QualityCodes
from nowlab.services.asset import KeptTag
from nowlab.services.sources.contract import SourceReadings, TagSeries, TooManyReadingsError
from nowlab_models.core.arrays import Bools, Floats, Ints, Texts
from nowlab_storage.clock import MICROSECOND, now

_UTC = ZoneInfo("UTC")


class SqlReadings:
    period: int | None = None

    def __init__(
        self, database: SqlDatabase, settings: SqlSettings, query: ReadingsQuery, name: str
    ) -> None:
        self.name, self.overlap = name, settings.overlap // MICROSECOND
        self.sensors: Collection[str] | None = settings.sensors
        self._settings, self._codes = settings, query.quality_codes
        self._query = TimedQuery(database, query, "time")

    def start(self, zone: ZoneInfo) -> int:
        """Returns the time from which to read at first: the setting `start`, or else OLDEST."""
        return self._settings.start_in(zone, OLDEST)

    def zone_for(self, own: ZoneInfo) -> ZoneInfo:
        """Returns the time zone in which to read the query's times.

        That is UTC if the times carry a zone, else the setting `timezone`, else the asset's `own`.
        """
        if self._query.form and self._query.form.zone:
            return _UTC
        return ZoneInfo(self._settings.timezone or own.key)

    def first_time(self, zone: ZoneInfo) -> int | None:
        """Returns a time at or before the query's earliest row, or None if it has no rows."""
        if (cell := self._query.first_cell(zone)) is None:
            return None
        with suppress(InvalidError):  # text with offsets is not quite in order, hence the day
            return (instants_of(cell, zone, "time") or (OLDEST,))[0] - DAY
        return OLDEST

    def read(
        self, tags: Collection[KeptTag], start: int, end: int, zone: ZoneInfo, limit: float
    ) -> SourceReadings:
        """Runs the query, and returns the tags' readings from `start` up to `end`.

        Raises TooManyReadingsError if the query returns more than `limit` values.
        """

        def gather(names: list[str], pages: Iterator[Page]) -> _Rows:
            """Collects all pages of rows, and raises once they hold more than `limit` values."""
            assert self._query.form is not None
            rows = _Rows(names, tags, self._query.form, self._codes)
            for page in pages:
                rows.add(page)
                if rows.size > limit:
                    raise TooManyReadingsError
            return rows

        rows = self._query.run(start, end, zone, gather)
        return rows.readings(start, end, zone) if rows and rows.size else SourceReadings()


class _Cells:
    """One column of values, gathered page by page."""

    def __init__(self, with_texts: bool) -> None:
        self._with_texts = with_texts
        self._numbers: list[Floats] = []
        self._texts: dict[int, Texts] = {}  # of the pages that hold any, by their first row
        self._rows = 0

    def add(self, cells: Sequence[Any]) -> None:
        """Appends a page's cells as numbers, and keeps their text too if some may be words."""
        try:
            numbers = np.array(cells, float)
            worded = self._with_texts and str in set(map(type, cells))
        except (TypeError, ValueError, OverflowError):
            numbers, worded = np.array(list(map(as_reading, cells))), True
        if worded or numbers.ndim > 1:
            texts = [None if isinstance(one, int | float | None) else str(one) for one in cells]
            self._texts[self._rows] = np.array(texts, object)
        self._numbers.append(numbers if numbers.ndim == 1 else np.full(len(cells), np.nan))
        self._rows += len(cells)

    def series(self, times: Ints, good: Bools) -> TagSeries:
        """Returns the column as a series, with no reading in the rows that are not `good`."""
        numbers = np.concatenate(self._numbers)
        texts = np.full(self._rows, None) if self._texts else None
        if texts is not None:
            for first, page in self._texts.items():
                texts[first : first + len(page)] = page
            texts[~good] = None
        return TagSeries(times, np.where(good & np.isfinite(numbers), numbers, np.nan), texts)


class _Rows:
    """A query's answer, kept as arrays."""

    def __init__(
        self,
        names: list[str],
        tags: Collection[KeptTag],
        form: TimeForm,
        codes: QualityCodes | None,
    ) -> None:
        """Prepares for long rows (`tag` and `value` columns) or wide ones (a column per tag)."""
        self.size = 0
        self._names, self._form, self._codes = names, form, codes
        self._wanted = {tag_key(tag.address) for tag in tags}
        self._categories = {tag_key(tag.address) for tag in tags if tag.is_category}
        self._at = at = {tag_key(name): place for place, name in enumerate(names)}
        self._is_long = "tag" in at
        find_columns(names, ["time", "value"] if self._is_long else ["time"])
        if self._is_long:
            self._cells = {"value": _Cells(bool(self._categories))}
        else:
            self._cells = {key: _Cells(key in self._categories) for key in at.keys() & self._wanted}
        self._times: list[Ints] = []
        # Cells that repeat are kept as numbers, in the order in which each first came.
        self._numbering: dict[str, dict[Any, int]] = {
            key: defaultdict(itertools.count().__next__) for key in ("tag", "quality") if key in at
        }
        self._numbered: dict[str, list[Ints]] = defaultdict(list)

    def add(self, page: Page) -> None:
        """Appends a page of rows to the arrays of times, values, tags and qualities."""
        columns = list(zip(*page, strict=True))
        self.size += len(page) * (1 if self._is_long else max(len(columns) - 1, 1))
        self._times.append(self._form.micros(columns[self._at["time"]]))
        for key, cells in self._cells.items():
            cells.add(columns[self._at[key]])
        for key, numbers in self._numbering.items():
            found = map(numbers.__getitem__, columns[self._at[key]])
            self._numbered[key].append(np.fromiter(found, np.int64, len(page)))

    def readings(self, start: int, end: int, zone: ZoneInfo) -> SourceReadings:
        """Returns each wanted tag's series from `start` up to `end`, and the bad rows by cause."""
        found, tags = SourceReadings(size=self.size), self._tag_numbers()
        times = self._instants(tags, zone)
        usable = (times >= OLDEST) & (times <= now() + CLOCK_SLACK)
        inside = usable & (times >= start) & (times < end)
        found.newest = int(times[inside & (times <= now())].max(initial=0)) or None
        good, unclear = self._qualities(len(times))
        ours = np.full(len(times), bool(self._cells) and not self._is_long)
        for name, whole, rows in self._by_tag(times, good, tags):
            found.names.add(name)
            if whole is not None:
                ours[rows] = True
                self._add_series(found, name, whole.rows(rows).rows(inside[rows]))
        faults = {
            "Rows have a time that is unreadable, impossible or over a day ahead.": ours & ~usable,
            "Rows name no tag.": inside & (tags < 0),
            **{why: ours & inside & rows for why, rows in unclear.items()},
        }
        found.bad_rows |= {why: times[rows] for why, rows in faults.items() if rows.any()}
        return found

    def _tag_numbers(self) -> Ints:
        """Returns an integer code for each row's tag, or -1 for a row that names no tag.

        Spellings of the same tag share a code. With a column per tag, every row gets 0.
        """
        if not self._is_long:
            return np.zeros(sum(map(len, self._times)), np.int64)
        first: dict[str, int] = {"": -1}
        keys = (tag_key("" if cell is None else str(cell)) for cell in self._numbering["tag"])
        numbers = np.array([first.setdefault(key, number) for number, key in enumerate(keys)])
        return np.asarray(numbers[np.concatenate(self._numbered["tag"])])

    def _instants(self, tags: Ints, zone: ZoneInfo) -> Ints:
        """Returns each row's time in UTC, or NO_TIME for a local time that does not exist."""
        times = np.concatenate(self._times)
        if self._form.zone or zone == _UTC:
            return times
        times[in_zone(times, zone.key, "earliest") == NO_TIME] = NO_TIME
        return to_utc(times, zone.key, np.arange(len(times)), (tags + 1).astype(np.int32))

    def _qualities(self, count: int) -> tuple[Bools, dict[str, Bools]]:
        """Returns a mask of the rows with good quality, out of all `count` rows.

        It also returns, by error message, masks of the rows whose quality flag cannot be read.
        """
        if "quality" not in self._numbering:
            return np.ones(count, bool), {}
        verdicts, unclear = [], defaultdict(list)
        for number, cell in enumerate(self._numbering["quality"]):
            try:
                plain = cell if isinstance(cell, str | int | float | None) else as_reading(cell)
                verdicts.append(plain is None or is_good(plain, self._codes))
            except InvalidError as error:
                verdicts.append(False)
                unclear[error.detail].append(number)
        numbers = np.concatenate(self._numbered["quality"])
        return np.array(verdicts)[numbers], {k: np.isin(numbers, v) for k, v in unclear.items()}

    def _by_tag(
        self, times: Ints, good: Bools, tags: Ints
    ) -> Iterator[tuple[str, TagSeries | None, Ints | slice]]:
        """Yields (tag name, whole value column, indices of the tag's rows in it) for each tag.

        The column is None for a tag that the caller did not ask to read.
        """
        if not self._is_long:
            for key in self._at.keys() - {"time", "quality"}:
                whole = self._cells[key].series(times, good) if key in self._cells else None
                yield self._names[self._at[key]], whole, slice(None)
            return
        values, order = self._cells["value"].series(times, good), np.argsort(tags, kind="stable")
        edges = tags[order].searchsorted(np.arange(len(self._numbering["tag"]) + 1))
        for cell, (first, last) in zip(
            self._numbering["tag"], itertools.pairwise(edges), strict=True
        ):
            if first < last:
                name = str(cell).strip()
                yield name, values if tag_key(name) in self._wanted else None, order[first:last]

    def _add_series(self, found: SourceReadings, name: str, series: TagSeries) -> None:
        """Sorts a tag's series by time, drops repeated times, and stores it in `found`.

        Of two readings for one time, the first good one stays. Conflicting values, and text in
        place of a number, are added to `found.bad_rows`.
        """
        if (np.diff(series.times) <= 0).any():
            series = series.rows(np.lexsort((np.isnan(series.values), series.times)))
            again = np.append(False, np.diff(series.times) == 0)
            if (differs := again & (np.abs(np.diff(series.values, prepend=0)) > 0)).any():
                why = f"{name} has two values for one time. The first is taken."
                found.bad_rows[why] = series.times[differs]
            series = series.rows(~again)
        if series.texts is not None and tag_key(name) not in self._categories:
            if (words := np.isnan(series.values) & series.texts.astype(bool)).any():
                found.bad_rows[f"{name} has text in place of a number."] = series.times[words]
            series = series._replace(texts=None)
        found.series[tag_key(name)] = series
