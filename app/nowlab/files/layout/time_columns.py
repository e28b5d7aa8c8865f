"""Detects which columns hold dates and times."""

import re
from collections.abc import Sequence
from dataclasses import replace

from nowlab.conversion.tag_names import tag_key
from nowlab.files import vocabulary as names
from nowlab.files.layout.first_rows import FirstRows
from nowlab.files.layout.header import NO_NAMES
from nowlab.files.layout.selectors import position
from nowlab.files.table import FileError
from nowlab.files.times.dates import parse_date
from nowlab.files.times.sources import MIDNIGHT, TimeForm, TimeSource
from nowlab.files.times.timestamps import scale_of

_DOTTED_TIME = r"[0-9]{1,2}([.h][0-5][0-9]){1,2}"
_CALENDAR = [
    names.NamePatterns(words)
    for words in ("year jahr", "month monat", "day", "hour stunde", "minute", "second")
]


def find_time_sources(
    body: FirstRows, titles: Sequence[str], chosen: str | None
) -> list[TimeSource]:
    """Every time source, from left to right. `chosen` is the `time_column` option."""
    if chosen is not None and not any(titles):
        raise FileError(NO_NAMES)
    wanted = None if chosen is None else tag_key(titles[position(titles, chosen, "time_column")])
    dated = body.mostly(body.is_date)
    paired = {"start", "end"} <= set(map(_edge, titles)) and not dated.any()
    time_sources = []
    for column, title in enumerate(titles):
        named = tag_key(title) == wanted
        if dated[column]:
            time_sources.append(TimeSource(title, column))
        elif (
            named
            or (paired and _edge(title))
            or _names_a_time(title, beside_dates=bool(dated.any()))
        ):
            time_sources += _numeric_source(body, column, title)
    time_sources = time_sources or _calendar_source(titles)
    taken = {column for time_source in time_sources for column in time_source.columns}
    return [_with_time_of_day(time_source, body, titles, taken) for time_source in time_sources]


def _names_a_time(title: str, beside_dates: bool) -> bool:
    """Whether a numeric column's title suggests a time.

    If the file has real dates, only an exact title counts, so that "Run time" stays a tag.
    """
    if beside_dates:
        return names.TIME.rank(title) == 0
    return title in names.TIME or title in names.DRAWN or title in names.ARRIVED


def _numeric_source(body: FirstRows, column: int, title: str) -> list[TimeSource]:
    cells = body.cells[body.is_number[:, column], column]
    if len(cells) and all(len(cell) in (8, 10, 12, 14) and parse_date(cell[:8]) for cell in cells):
        return [TimeSource(title, column)]
    scale = scale_of(body.numbers(column))
    return [TimeSource(title, column, scale)] if scale else []


def _calendar_source(titles: Sequence[str]) -> list[TimeSource]:
    columns = []
    for part in _CALENDAR:
        found = [column for column, title in enumerate(titles) if title in part]
        if not found:
            break
        columns.append(found[0])
    name = ", ".join(titles[column] for column in columns)
    return [TimeSource(name, columns[0], calendar=tuple(columns))] if len(columns) >= 3 else []


def _with_time_of_day(
    time_source: TimeSource, body: FirstRows, titles: Sequence[str], taken: set[int]
) -> TimeSource:
    """If the source holds only dates, add the column that holds the time of day."""
    dates = body.cells[body.is_date[:, time_source.column], time_source.column]
    timed = any(":" in re.sub(MIDNIGHT, "", cell) for cell in dates)
    if timed or time_source.calendar or (body.numbers(time_source.column) % 1).any():
        return time_source
    beside = [time_source.column + 1, time_source.column - 1]
    edge = _edge(time_source.name)
    alike = [at for at, title in enumerate(titles) if edge and _edge(title) == edge]
    for column in beside + alike + [at for at, t in enumerate(titles) if t in names.TIME_OF_DAY]:
        if 0 <= column < len(titles) and column not in taken:
            if edge and _edge(titles[column]) not in (edge, None):
                continue
            form = _time_form(body, column, titles[column])
            if form:
                taken.add(column)
                finer = any(title in names.MILLISECONDS for title in titles[column + 1 :][:1])
                millis = column + 1 if finer else None
                return replace(time_source, time_of_day=column, time_form=form, milliseconds=millis)
    return time_source


def _edge(title: str) -> str | None:
    return "start" if title in names.START else "end" if title in names.END else None


def _time_form(body: FirstRows, column: int, title: str) -> TimeForm | None:
    if body.mostly(body.is_time_of_day)[column]:
        return "text"
    numbers, cells = body.numbers(column), body.cells[body.filled[:, column], column]
    dotted = cells.size and all(re.fullmatch(_DOTTED_TIME, cell) for cell in cells)
    if title in names.TIME_OF_DAY and dotted and not all(cell[:2] == "0." for cell in cells):
        return "text"
    if not numbers.size or numbers.min() < 0:
        return None
    if title in names.HOUR and numbers.max() <= 24:
        return "hour"
    if title not in names.TIME_OF_DAY:
        return None
    if numbers.max() < 1:
        return "day fraction"
    if (numbers % 1).any() or (numbers % 100 >= 60).any() or numbers.max() > 240_000:
        return None
    return "hour" if numbers.max() <= 24 else "hhmm" if numbers.max() <= 2400 else "hhmmss"
