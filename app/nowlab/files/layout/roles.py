"""Gives each column its part: time, tag, value, quality, id or batch."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from nowlab.files import vocabulary as names
from nowlab.files.formats.grid import HEAD_ROWS, Grid, transposed
from nowlab.files.layout.first_rows import FirstRows
from nowlab.files.layout.header import Header, find_header
from nowlab.files.layout.time_columns import find_clocks
from nowlab.files.table import FileError, ReadOptions
from nowlab.files.times.dates import days_of
from nowlab.files.times.sources import TimeSource
from nowlab.files.times.timestamps import SPREADSHEET_1970
from nowlab.files.vocabulary import NamePatterns, without_brackets
from nowlab.tag_names import tag_key


@dataclass(frozen=True)
class ColumnGroup:
    """Columns that share a clock. Tables side by side are one block each."""

    clock: TimeSource | None
    columns: list[int]


@dataclass
class FileLayout:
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
    place: int | None = None
    tag: int | None = None  # set for a long file, whose one block then has one column
    unit: int | None = None

    @property
    def clocks(self) -> list[TimeSource]:
        clocks = [group.clock for group in self.groups] + [self.arrival]
        return [clock for clock in clocks if clock]

    @property
    def value_columns(self) -> list[int]:
        return [column for group in self.groups for column in group.columns]

    def has(self, title: str) -> bool:
        return title in map(tag_key, self.titles)


def find_layout(grid: Grid, options: ReadOptions, expected: Set[str]) -> FileLayout:
    if grid.head.is_empty():
        raise FileError("The file is empty.")
    if len(grid.cells_in_line) > 1 and max(grid.cells_in_line) == 1:
        raise FileError("The file has one column. Separate columns by commas, semicolons or tabs.")
    head = FirstRows.of(grid)
    if _dates_run_across(head):
        grid = transposed(grid)
        head = FirstRows.of(grid)
    header = find_header(head, expected)
    titles = [_as_expected(name, expected) for name in header.names]
    layout = FileLayout(grid, header, head[header.start :], titles)
    clocks = find_clocks(layout.body, titles, options.time_column)
    used = layout.body.used
    timed = {column for clock in clocks for column in clock.columns}
    free = [at for at, title in enumerate(titles) if (title or used[at]) and at not in timed]
    _take_labels(layout, free, options.batch_column, expected)
    value = _take_long_columns(layout, free, expected)
    if value is None:
        _take_qualities(layout, free, expected)
    _share_out(layout, clocks, free if value is None else [value], options.time_column)
    layout.date_order = _wincc_date_order(layout)
    return layout


def _dates_run_across(head: FirstRows) -> bool:
    """Whether this is a short lab report with one column for each sample."""
    if len(head.lines) >= HEAD_ROWS or head.is_date.sum(axis=0).max() > 3:
        return False
    above_numbers = head.is_date & head.is_number.any(axis=0)
    return bool(above_numbers.sum(axis=1).max() >= 3)


def _as_expected(title: str, expected: Set[str]) -> str:
    """Headers such as "TI101 [°C]" and WinCC's "TI101 ValueY" name the tag TI101."""
    bare = re.sub(r"(?i)[ ._]valuey?$", "", without_brackets(title))
    return bare if tag_key(title) not in expected and tag_key(bare) in expected else title


def _take(
    layout: FileLayout, free: list[int], kind: NamePatterns, among: Sequence[int]
) -> int | None:
    """The column whose name fits best, which is then no longer free."""
    ranks = {at: rank for at in among if (rank := kind.rank(layout.titles[at])) is not None}
    column = min((at for at in ranks if at in free), key=ranks.__getitem__, default=None)
    if column is not None:
        free.remove(column)
    return column


def _take_labels(
    layout: FileLayout, free: list[int], batch: str | None, expected: Set[str]
) -> None:
    body, keys = layout.body, [tag_key(title) for title in layout.titles]
    other = [at for at in free if keys[at] not in expected]
    if batch is None:
        layout.batch = _take(layout, free, names.BATCH, other)
    else:
        layout.batch = next((at for at in free if keys[at] == tag_key(batch)), None)
        if layout.batch is None:
            raise FileError(
                f"There is no column {batch!r}. Set batch_column to one of: "
                f"{', '.join(layout.titles[at] for at in free[:30])}.",
                "batch_column",
            )
        free.remove(layout.batch)
    whole = [at for at in other if not (body.numbers(at) % 1).any()]
    wordy = [at for at in other if not body.numbers(at).size]
    layout.sample_id = _take(layout, free, names.SAMPLE_ID, whole)
    layout.qualifier = _take(layout, free, names.QUALIFIER, wordy)
    layout.place = _take(layout, free, names.PLACE, wordy)


def _take_long_columns(layout: FileLayout, free: list[int], expected: Set[str]) -> int | None:
    """If each row is one reading of one tag, note the columns and return that of the values."""
    body, titles = layout.body, layout.titles
    numeric = [at for at in free if body.numbers(at).size and titles[at] not in names.QUALITY]
    listing = [at for at in free if expected & {tag_key(cell) for cell in body.cells[:, at]}]
    rest = list(free)
    tag = listing[0] if listing else _take(layout, rest, names.TAG, free)
    if tag is None and len(numeric) == 1:
        listing = [at for at in free if _lists_tags(body, at)]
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
    if (quality := _take(layout, rest, names.QUALITY, free)) is not None:
        layout.quality[value] = quality
    return value


def _lists_tags(body: FirstRows, column: int) -> bool:
    """Whether the same few words come round at each time, whatever the column is called."""
    times = [tuple(row) for row in body.cells[:, body.mostly(body.is_date | body.is_time_of_day)]]
    words = body.cells[:, column]
    repeating = 2 * max(len(set(times)), len(set(words))) <= len(words)
    once_a_time = len(set(zip(times, words, strict=True))) >= 0.9 * len(words)
    return bool(body.is_word[:, column].all()) and repeating and once_a_time


def _take_qualities(layout: FileLayout, free: list[int], expected: Set[str]) -> None:
    """In a wide file, a quality column follows its tag, or a single one speaks for the row."""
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
    if len(bare) == 1 and bare[0] in free and not layout.body.numbers(bare[0]).size:
        free.remove(bare[0])
        layout.quality |= {at: bare[0] for at in free if at not in layout.quality}


def _share_out(
    layout: FileLayout, clocks: list[TimeSource], free: list[int], chosen: str | None
) -> None:
    """Give every value column its clock."""
    named = [clock for clock in clocks if chosen and _is_called(clock, chosen, layout.titles)]
    if chosen and not named:
        raise FileError(
            f"The column {chosen!r} holds no dates. Set time_column to one that does.",
            "time_column",
        )
    reported = [c for c in clocks if c.name in names.ARRIVED and c.name not in names.DRAWN]
    drawn = named or [clock for clock in clocks if clock not in reported] or clocks
    layout.groups = _side_by_side(layout, drawn, free) or [
        ColumnGroup(min(drawn, key=_unlikeness, default=None), free)
    ]
    reported = [clock for clock in reported if clock not in layout.clocks]
    layout.arrival = min(reported, key=lambda c: names.ARRIVED.rank(c.name) or 0, default=None)


def _is_called(clock: TimeSource, name: str, titles: list[str]) -> bool:
    return any(tag_key(titles[column]) == tag_key(name) for column in clock.columns)


def _unlikeness(clock: TimeSource) -> tuple[bool, ...]:
    """Orders the time columns of one table, the likeliest time of the sample first."""
    return (
        clock.name not in names.DRAWN,
        clock.scale is not None,
        not clock.named_utc,
        names.TIME.rank(clock.name) != 0,
        clock.name not in names.TIME,
    )


def _side_by_side(
    layout: FileLayout, clocks: list[TimeSource], free: list[int]
) -> list[ColumnGroup]:
    """One block for each time column that has numbers of its own, if there are several."""
    clocks = [clock for clock in clocks if _can_lead(layout, clock)]
    if len(clocks) < 2 or layout.tag is not None:
        return []
    numeric = {at for at in free if layout.body.numbers(at).size}
    edges = [clock.column for clock in clocks]
    if numeric and min(numeric) < edges[0] and max(numeric) < edges[-1]:
        owners = np.minimum(np.searchsorted(edges, free), len(edges) - 1)  # values, then time
    else:
        owners = np.maximum(np.searchsorted(edges, free) - 1, 0)
    groups = [
        ColumnGroup(
            clock, [at for at, owner in zip(free, owners, strict=True) if owner == position]
        )
        for position, clock in enumerate(clocks)
    ]
    groups = [group for group in groups if group.columns]
    paired = all(len(group.columns) == 1 for group in groups) and len(groups) == len(clocks)
    several = sum(bool(numeric & set(group.columns)) for group in groups) > 1
    return groups if several or (paired and len({c.name for c in clocks}) == 1) else []


def _can_lead(layout: FileLayout, clock: TimeSource) -> bool:
    """A date that mostly repeats, such as the last calibration, is no table's clock."""
    rows = layout.body.cells[layout.body.filled[:, clock.column]][:, clock.columns]
    return 3 * len({tuple(row) for row in rows}) > len(rows) or names.TIME.rank(clock.name) == 0


def _wincc_date_order(layout: FileLayout) -> str | None:
    """WinCC repeats each time as millionths of a spreadsheet day, which shows the date order."""
    if not (layout.has("time_ms") and layout.has("timestring")):
        return None
    keys = [tag_key(title) for title in layout.titles]
    days = days_of(layout.body.cells[0, keys.index("timestring")].partition(" ")[0])
    day = layout.body.values[0, keys.index("time_ms")] // 1e6 - SPREADSHEET_1970
    orders = [order for order in days if days[order] == day]
    return orders[0] if len(orders) == 1 else None
