"""Which columns tell the time, and how their cells join into one."""

import re
from collections.abc import Sequence
from dataclasses import replace

from nowlab.files import vocabulary as names
from nowlab.files.layout.first_rows import FirstRows
from nowlab.files.table import FileError
from nowlab.files.times.dates import days_of
from nowlab.files.times.sources import MIDNIGHT, TimeForm, TimeSource
from nowlab.files.times.timestamps import (
    scale_of,
)
from nowlab.tag_names import tag_key

_DOTTED_TIME = r"[0-9]{1,2}([.h][0-5][0-9]){1,2}"
_CALENDAR = [
    names.NamePatterns(words)
    for words in ("year jahr", "month monat", "day", "hour stunde", "minute", "second")
]


def find_clocks(body: FirstRows, titles: Sequence[str], chosen: str | None) -> list[TimeSource]:
    """Every column of times, from left to right."""
    if chosen is not None and tag_key(chosen) not in map(tag_key, titles):
        raise FileError(
            f"There is no column {chosen!r}. "
            f"Set time_column to one of: {', '.join(filter(None, titles[:30]))}.",
            "time_column",
        )
    dated = body.mostly(body.is_date)
    clocks = []
    for column, title in enumerate(titles):
        named = chosen is not None and tag_key(title) == tag_key(chosen)
        if dated[column]:
            clocks.append(TimeSource(title, column))
        elif named or _names_a_time(title, beside_dates=bool(dated.any())):
            clocks += _numbered_clock(body, column, title)
    clocks = clocks or _calendar_clock(titles)
    taken = {column for clock in clocks for column in clock.columns}
    return [_with_time_of_day(clock, body, titles, taken) for clock in clocks]


def _names_a_time(title: str, beside_dates: bool) -> bool:
    """Beside real dates, a number named "Run time" is a tag, whatever its size."""
    if beside_dates:
        return names.TIME.rank(title) == 0
    return title in names.TIME or title in names.DRAWN or title in names.ARRIVED


def _numbered_clock(body: FirstRows, column: int, title: str) -> list[TimeSource]:
    cells = body.cells[body.is_number[:, column], column]
    if len(cells) and all(len(cell) in (8, 12, 14) and days_of(cell[:8]) for cell in cells):
        return [TimeSource(title, column)]
    scale = scale_of(body.numbers(column))
    return [TimeSource(title, column, scale)] if scale else []


def _calendar_clock(titles: Sequence[str]) -> list[TimeSource]:
    columns = []
    for part in _CALENDAR:
        found = [column for column, title in enumerate(titles) if title in part]
        if not found:
            break
        columns.append(found[0])
    name = ", ".join(titles[column] for column in columns)
    return [TimeSource(name, columns[0], calendar=tuple(columns))] if len(columns) >= 3 else []


def _with_time_of_day(
    clock: TimeSource, body: FirstRows, titles: Sequence[str], taken: set[int]
) -> TimeSource:
    dates = body.cells[body.is_date[:, clock.column], clock.column]
    timed = any(":" in re.sub(MIDNIGHT, "", cell) for cell in dates)
    if timed or clock.calendar or (body.numbers(clock.column) % 1).any():
        return clock
    beside = [clock.column + 1, clock.column - 1]
    for column in beside + [at for at, title in enumerate(titles) if title in names.TIME_OF_DAY]:
        if 0 <= column < len(titles) and column not in taken:
            form = _time_form(body, column, titles[column])
            if form:
                taken.add(column)
                finer = any(title in names.MILLISECONDS for title in titles[column + 1 :][:1])
                millis = column + 1 if finer else None
                return replace(clock, time_of_day=column, time_form=form, milliseconds=millis)
    return clock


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
