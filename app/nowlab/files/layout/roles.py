"""Detects the role of each column: time, tag, value, quality, id or batch."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from nowlab.conversion.spreadsheets import as_typed
from nowlab.conversion.tag_names import tag_key
from nowlab.files import vocabulary as names
from nowlab.files.formats.grid import FIRST_ROWS, Grid, transposed
from nowlab.files.layout.first_rows import FirstRows
from nowlab.files.layout.header import NO_NAMES, Header, find_header
from nowlab.files.layout.selectors import NO_SPLIT, code_key, column_of, position, terms, values_of
from nowlab.files.layout.time_columns import find_time_sources
from nowlab.files.layout.windows import CompositeWindow, find_end, is_called, is_titled
from nowlab.files.table import EXPORTED_RESULTS, FileError, ReadOptions
from nowlab.files.times.dates import parse_date
from nowlab.files.times.sources import TimeSource
from nowlab.files.times.timestamps import SPREADSHEET_1970
from nowlab.files.vocabulary import NamePatterns, without_brackets

_EXPORT_TITLES = {"id", "time", "arrived", "batch", "value", "qualifier", "state", "superseded"}


@dataclass(frozen=True)
class ColumnGroup:
    """Value columns that share a time source. Side-by-side tables are one group each."""

    time_source: TimeSource | None
    columns: list[int]


@dataclass
class FileLayout:
    """A file's header and the role of each column. Columns are given by position."""

    grid: Grid
    header: Header
    body: FirstRows  # the first rows of data
    titles: list[str]
    groups: list[ColumnGroup] = field(default_factory=list)
    arrival: TimeSource | None = None
    date_order: str | None = None  # where the format itself shows it
    quality: dict[int, int] = field(default_factory=dict)  # value column -> its quality column
    batch: int | None = None
    sample_id: int | None = None
    qualifier: int | None = None
    sample_point: int | None = None
    tag: int | None = None  # set for a long file, whose one group then has one column
    unit: int | None = None
    where: list[tuple[int, set[str]]] = field(default_factory=list)  # column, the values to read
    split_by: list[int] = field(default_factory=list)
    spare_columns: list[int] = field(default_factory=list)  # might tell one tag's rows apart
    window: CompositeWindow | None = None
    source: int | None = None  # it may tell an analyser's results from the lab's
    result_state: int | None = None  # set for nowlab's own export of results

    @property
    def time_sources(self) -> list[TimeSource]:
        time_sources = [group.time_source for group in self.groups] + [self.arrival]
        time_sources += [self.window.start, self.window.end] if self.window else []
        return list(dict.fromkeys(filter(None, time_sources)))

    @property
    def time_column(self) -> str | None:
        """The title of the column that dates all rows, unless others have a part in that."""
        source = self.groups[0].time_source
        if source is None or source.calendar or self.window or len(self.groups) > 1:
            return None
        return self.titles[source.column]

    @property
    def value_columns(self) -> list[int]:
        return [column for group in self.groups for column in group.columns]

    def has(self, title: str) -> bool:
        """Whether some column has this title, given as a `tag_key`."""
        return title in map(tag_key, self.titles)


def find_layout(grid: Grid, options: ReadOptions, expected: Set[str]) -> FileLayout:
    """Detect the layout from the grid's first rows. `expected` holds known tags' keys."""
    if grid.first_rows.is_empty():
        raise FileError("The file is empty.")
    if len(grid.cells_in_line) > 1 and max(grid.cells_in_line) == 1:
        raise FileError("The file has one column. Separate columns by commas, semicolons or tabs.")
    first_rows = FirstRows.of(grid)
    if _dates_run_across(first_rows):
        grid = transposed(grid)
        first_rows = FirstRows.of(grid)
    header = find_header(first_rows, expected, grid.named)
    titles = [_as_expected(as_typed(name), expected) for name in header.names]
    layout = FileLayout(grid, header, first_rows[header.start :], titles)
    if set(titles) >= _EXPORT_TITLES:
        return _as_exported_results(layout, options)
    time_sources = find_time_sources(layout.body, titles, options.time_column)
    used = layout.body.used
    timed = {column for time_source in time_sources for column in time_source.columns}
    free = [at for at, title in enumerate(titles) if (title or used[at]) and at not in timed]
    end = find_end(layout.body, titles, time_sources, options, expected)
    if end is not None and used[end.column]:
        free = [at for at in free if at != end.column]
    if options.source_column:
        layout.source = position(titles, options.source_column, "source_column")
        free = [at for at in free if at != layout.source]
    _take_selectors(layout, free, options)
    _take_labels(layout, free, options.batch_column, expected)
    good = options.good_quality or ""
    flags = position(titles, column_of(good), "good_quality") if "=" in good else None
    free = [at for at in free if at != flags]
    value = _take_long_columns(layout, free, expected, good)
    if value is None and not any(titles[at] for at in free) and header.row is None:
        raise FileError(NO_NAMES)
    if value is None:
        _take_qualities(layout, free, expected, bool(good))
    if flags is not None:
        layout.quality |= dict.fromkeys(free if value is None else [value], flags)
    if layout.source is None:
        textual = [at for at in free if at != layout.tag and not layout.body.numbers(at).size]
        other = [at for at in textual if tag_key(titles[at]) not in expected]
        layout.source = _take(layout, list(free), names.SOURCE, other)
    labels = [at for at in (layout.sample_point, layout.sample_id) if at is not None]
    layout.spare_columns = [at for at in free + labels if at not in (value, layout.tag)]
    _assign_time_sources(
        layout, time_sources, free if value is None else [value], options.time_column, end
    )
    layout.date_order = _wincc_date_order(layout)
    return layout


def _as_exported_results(layout: FileLayout, options: ReadOptions) -> FileLayout:
    """Guessing would go wrong here: the ids are often times, and the target is not named."""
    at = {title: column for column, title in enumerate(layout.titles)}
    _take_selectors(layout, [], options)
    drawn = TimeSource("time", at["time"])
    layout.titles[at["value"]] = EXPORTED_RESULTS
    layout.groups = [ColumnGroup(drawn, [at["value"]])]
    layout.arrival = TimeSource("arrived", at["arrived"])
    layout.batch, layout.sample_id, layout.qualifier = at["batch"], at["id"], at["qualifier"]
    layout.result_state, layout.source = at["state"], at.get("source")
    layout.window = CompositeWindow(drawn, TimeSource("end", at["end"])) if "end" in at else None
    return layout


def _dates_run_across(first_rows: FirstRows) -> bool:
    """Whether this is a short lab report with one column for each sample."""
    if len(first_rows.lines) >= FIRST_ROWS or first_rows.is_date.sum(axis=0).max() > 3:
        return False
    above_numbers = first_rows.is_date & first_rows.is_number.any(axis=0)
    return bool(above_numbers.sum(axis=1).max() >= 3)


def _as_expected(title: str, expected: Set[str]) -> str:
    """Reduce a title such as "TI101 [°C]" or WinCC's "TI101 ValueY" to an expected tag."""
    bare = re.sub(r"(?i)[ ._]valuey?$", "", without_brackets(title))
    return bare if tag_key(title) not in expected and tag_key(bare) in expected else title


def _take(
    layout: FileLayout, free: list[int], kind: NamePatterns, among: Sequence[int]
) -> int | None:
    """Remove from `free`, and return, the column in `among` whose title best matches `kind`."""
    ranks = {at: rank for at in among if (rank := kind.rank(layout.titles[at])) is not None}
    column = min((at for at in ranks if at in free), key=ranks.__getitem__, default=None)
    if column is not None:
        free.remove(column)
    return column


def _take_selectors(layout: FileLayout, free: list[int], options: ReadOptions) -> None:
    """Find the columns that `where` and `split_by` name."""
    for term in terms(options.where):
        if "=" not in term:
            raise FileError(f"Write where as COLUMN=VALUE, not as {term!r}.", "where")
        layout.where.append((position(layout.titles, column_of(term), "where"), values_of(term)))
    if options.split_by != NO_SPLIT:
        layout.split_by = [position(layout.titles, n, "split_by") for n in terms(options.split_by)]
        free[:] = [at for at in free if at not in layout.split_by]


def _take_labels(
    layout: FileLayout, free: list[int], batch: str | None, expected: Set[str]
) -> None:
    """Find the batch, sample id, qualifier and sample point columns."""
    body, keys = layout.body, [tag_key(title) for title in layout.titles]
    other = [at for at in free if keys[at] not in expected]
    if batch is None:
        layout.batch = _take(layout, free, names.BATCH, other)
    else:
        layout.batch = position(layout.titles, batch, "batch_column")
        free[:] = [at for at in free if at != layout.batch]
    whole = [at for at in other if not (body.numbers(at) % 1).any()]
    textual = [at for at in other if not body.numbers(at).size]
    layout.sample_id = _take(layout, free, names.SAMPLE_ID, whole)
    layout.qualifier = _take(layout, free, names.QUALIFIER, textual)
    layout.sample_point = _take(layout, free, names.SAMPLE_POINT, textual)


def _take_long_columns(
    layout: FileLayout, free: list[int], expected: Set[str], good: str
) -> int | None:
    """Detect a long file (one reading a row), and return its value column. None if wide."""
    body, titles = layout.body, layout.titles
    numeric = [at for at in free if body.numbers(at).size and titles[at] not in names.QUALITY]
    listing = [at for at in free if expected & {tag_key(cell) for cell in body.cells[:, at]}]
    rest = list(free)
    tag = listing[0] if listing else _take(layout, rest, names.TAG, free)
    if tag is None and len(numeric) == 1:
        listing = [at for at in free if _lists_tags(body, at)]
        if not listing and tag_key(titles[numeric[0]]) == "value":  # of what, some column must say
            kinds = (names.REMARK, names.REPETITION, names.UNIT, names.QUALITY)
            worded = [at for at in free if body.is_word[:, at].all()]
            listing = [at for at in worded if not any(titles[at] in kind for kind in kinds)]
        tag = next(iter(listing), None)
    value = _take(layout, rest, names.VALUE, numeric)
    if value is None:
        value = _take(layout, rest, names.VALUE, free)
    if tag is None or any(tag_key(titles[at]) in expected for at in numeric):
        return None
    if value is None and len(numeric) == 1 and (listing or names.TAG.rank(titles[tag]) == 0):
        value = numeric[0]
    if value is None or value == tag or (body.numbers(tag) % 1).any():
        return None
    layout.tag = tag
    layout.unit = _take(layout, rest, names.UNIT, free)
    # Of several quality columns, take one that is known to show a good reading.
    codes = values_of(good) if good else {"good"}
    clear = [at for at in free if codes & set(map(code_key, body.cells[:, at]))]
    quality = _take(layout, rest, names.QUALITY, clear)
    if (
        quality := _take(layout, rest, names.QUALITY, free) if quality is None else quality
    ) is not None:
        layout.quality[value] = quality
    return value


def _lists_tags(body: FirstRows, column: int) -> bool:
    """Whether a column looks like tag names: the same few words, once at each time."""
    times = [tuple(row) for row in body.cells[:, body.mostly(body.is_date | body.is_time_of_day)]]
    words = body.cells[:, column]
    repeating = 2 * max(len(set(times)), len(set(words))) <= len(words)
    once_a_time = len(set(zip(times, words, strict=True))) >= 0.9 * len(words)
    return bool(body.is_word[:, column].all()) and repeating and once_a_time


def _take_qualities(layout: FileLayout, free: list[int], expected: Set[str], coded: bool) -> None:
    """Find a wide file's quality columns: one after each tag, or one for the whole row.

    `coded` says that the caller has named good codes.
    """
    titles = layout.titles
    other = [at for at in free if tag_key(titles[at]) not in expected]
    bare = [at for at in other if titles[at] in names.QUALITY]
    for at in other:
        tag = tag_key(titles[at - 1]).removesuffix("value") if at - 1 in free else ""
        title = tag_key(titles[at])
        suffixed = title.startswith(tag) and title[len(tag) :] in names.QUALITY
        if tag and (suffixed or (at in bare and len(bare) > 1)):
            layout.quality[at - 1] = at
            free.remove(at)
    # A lone column of numbers called Quality is more likely the product's than the reading's.
    if len(bare) == 1 and bare[0] in free and (coded or not layout.body.numbers(bare[0]).size):
        free.remove(bare[0])
        layout.quality |= {at: bare[0] for at in free if at not in layout.quality}


def _assign_time_sources(
    layout: FileLayout,
    time_sources: list[TimeSource],
    free: list[int],
    chosen: str | None,
    end: TimeSource | None,
) -> None:
    """Group the value columns by their time source, and find the arrival and the window."""
    named = [
        time_source for time_source in time_sources if is_called(time_source, chosen, layout.titles)
    ]
    if chosen and not named:
        raise FileError(
            f"The column {chosen!r} holds no dates. Set time_column to one that does.",
            "time_column",
        )
    reported = [c for c in time_sources if c.name in names.ARRIVED and c.name not in names.DRAWN]
    drawn = (
        named
        or [time_source for time_source in time_sources if time_source not in reported]
        or time_sources
    )
    starts = [time_source for time_source in drawn if time_source != end]
    layout.groups = _side_by_side(layout, starts, free) or [
        ColumnGroup(min(drawn, key=_sample_time_rank, default=None), free)
    ]
    if end is not None and starts:
        layout.window = CompositeWindow(_start_for(end, starts, layout), end)
    reported = [time_source for time_source in reported if time_source not in layout.time_sources]
    layout.arrival = min(reported, key=lambda c: names.ARRIVED.rank(c.name) or 0, default=None)


def _start_for(end: TimeSource, starts: list[TimeSource], layout: FileLayout) -> TimeSource:
    """One with such a title, or else the time of the table that the end stands in."""
    titled = [one for one in starts if is_titled(one, names.START, layout.titles)]
    if titled or len(layout.groups) > 1:
        near = titled or starts
        return min(near, key=lambda one: (one.column > end.column, abs(one.column - end.column)))
    return min(starts, key=_sample_time_rank)


def _sample_time_rank(time_source: TimeSource) -> tuple[bool, ...]:
    """A sort key that puts first the time column most likely to be the sample time."""
    return (
        time_source.name not in names.DRAWN,
        time_source.scale is not None,
        not time_source.named_utc,
        names.TIME.rank(time_source.name) != 0,
        time_source.name not in names.TIME,
    )


def _side_by_side(
    layout: FileLayout, time_sources: list[TimeSource], free: list[int]
) -> list[ColumnGroup]:
    """One group for each time column with value columns of its own. Empty for one table."""
    time_sources = [
        time_source for time_source in time_sources if _can_time_a_table(layout, time_source)
    ]
    if len(time_sources) < 2 or layout.tag is not None:
        return []
    numeric = {at for at in free if layout.body.numbers(at).size}
    edges = [time_source.column for time_source in time_sources]
    if numeric and min(numeric) < edges[0] and max(numeric) < edges[-1]:
        owners = np.minimum(np.searchsorted(edges, free), len(edges) - 1)  # values, then time
    else:
        owners = np.maximum(np.searchsorted(edges, free) - 1, 0)
    groups = [
        ColumnGroup(
            time_source, [at for at, owner in zip(free, owners, strict=True) if owner == position]
        )
        for position, time_source in enumerate(time_sources)
    ]
    groups = [group for group in groups if group.columns]
    paired = all(len(group.columns) == 1 for group in groups) and len(groups) == len(time_sources)
    tables = [
        one for one in groups if numeric & set(one.columns) or _logs_words(layout, one, groups)
    ]
    several = len(tables) > 1
    return groups if several or (paired and len({c.name for c in time_sources}) == 1) else []


def _logs_words(layout: FileLayout, group: ColumnGroup, groups: list[ColumnGroup]) -> bool:
    """Whether a group with no numbers is a table of its own, such as a log of grade changes."""
    own, filled, column = group.time_source, layout.body.filled, group.columns[0]
    if own is None or not layout.body.is_word[:, column].any():
        return False
    title = layout.titles[column]
    namesakes = sum(bool(one.time_source and one.time_source.name == own.name) for one in groups)
    if namesakes > 1 or (title and tag_key(title) in tag_key(own.name)):
        return True
    count = int(filled[:, own.column].sum())
    shorter = count < len(filled) and not filled[count:, [own.column, column]].any()
    return shorter and own.name not in names.DRAWN


def _can_time_a_table(layout: FileLayout, time_source: TimeSource) -> bool:
    """False for a date column that mostly repeats, such as that of the last calibration."""
    rows = layout.body.cells[layout.body.filled[:, time_source.column]][:, time_source.columns]
    return (
        3 * len({tuple(row) for row in rows}) > len(rows) or names.TIME.rank(time_source.name) == 0
    )


def _wincc_date_order(layout: FileLayout) -> str | None:
    """WinCC repeats each time as millionths of a spreadsheet day, which shows the date order."""
    if not (layout.has("time_ms") and layout.has("timestring")):
        return None
    keys = [tag_key(title) for title in layout.titles]
    days = parse_date(layout.body.cells[0, keys.index("timestring")].partition(" ")[0])
    day = layout.body.values[0, keys.index("time_ms")] // 1e6 - SPREADSHEET_1970
    orders = [order for order in days if days[order] == day]
    return orders[0] if len(orders) == 1 else None
