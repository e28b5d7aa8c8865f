"""Which columns tell the time, and how their cells join into one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from nowlab.files import vocabulary as names
from nowlab.files.dates import days_of
from nowlab.files.grid import tidy
from nowlab.files.head import Head
from nowlab.files.stamps import (
    SPREADSHEET_1970,
    SPREADSHEET_DAY_ZERO,
    StampColumn,
    as_floats,
    scale_of,
)
from nowlab.files.table import FileError
from nowlab.tag_names import tag_key

TimeForm = Literal["text", "day fraction", "hour", "hhmm", "hhmmss"]
_MIDNIGHT = r"[ T]0?0:00(?::00(?:\.0+)?)?$| 12:00(?::00)? AM$"
_DOTTED_TIME = r"[0-9]{1,2}([.h][0-5][0-9]){1,2}"
_CALENDAR = [
    names.Names(words)
    for words in ("year jahr", "month monat", "day", "hour stunde", "minute", "second")
]


@dataclass(frozen=True)
class Clock:
    name: str
    column: int
    scale: str | None = None  # for times written as numbers
    time_of_day: int | None = None  # a column apart from the date
    time_form: TimeForm = "text"
    milliseconds: int | None = None
    calendar: tuple[int, ...] = ()  # year, month, day and so on, in columns of their own

    @property
    def columns(self) -> list[int]:
        parts = (self.column, self.time_of_day, self.milliseconds, *self.calendar)
        return [column for column in parts if column is not None]

    @property
    def named_utc(self) -> bool:
        return bool(re.search(r"(?<![a-z])(utc|gmt)(?![a-z]| ?[-+] ?[0-9])", tag_key(self.name)))


def find_clocks(body: Head, titles: Sequence[str], chosen: str | None) -> list[Clock]:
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
            clocks.append(Clock(title, column))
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


def _numbered_clock(body: Head, column: int, title: str) -> list[Clock]:
    cells = body.cells[body.is_number[:, column], column]
    if len(cells) and all(len(cell) in (8, 12, 14) and days_of(cell[:8]) for cell in cells):
        return [Clock(title, column)]
    scale = scale_of(body.numbers(column))
    return [Clock(title, column, scale)] if scale else []


def _calendar_clock(titles: Sequence[str]) -> list[Clock]:
    columns = []
    for part in _CALENDAR:
        found = [column for column, title in enumerate(titles) if title in part]
        if not found:
            break
        columns.append(found[0])
    name = ", ".join(titles[column] for column in columns)
    return [Clock(name, columns[0], calendar=tuple(columns))] if len(columns) >= 3 else []


def _with_time_of_day(clock: Clock, body: Head, titles: Sequence[str], taken: set[int]) -> Clock:
    dates = body.cells[body.is_date[:, clock.column], clock.column]
    timed = any(":" in re.sub(_MIDNIGHT, "", cell) for cell in dates)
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


def _time_form(body: Head, column: int, title: str) -> TimeForm | None:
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


class ClockReader:
    """Joins a clock's columns into one text for each row, chunk by chunk."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._last_date: str | None = None
        self.stamps = StampColumn(clock.scale if clock.time_of_day is None else None)

    def add(self, chunk: pl.DataFrame) -> None:
        clock = self._clock
        cells = [tidy(chunk[str(column)]) for column in clock.calendar or clock.columns]
        if clock.calendar:
            parts = [pl.lit(part.str.strip_suffix(".0")) for part in cells] + [pl.lit("0")] * 3
            self.stamps.add(pl.select(pl.format("{}-{}-{} {}:{}:{}", *parts[:6])).to_series())
        elif clock.time_of_day is None:
            self.stamps.add(cells[0])
        else:
            times = _time_text(cells[1], clock.time_form)
            if clock.milliseconds is not None:
                times += ("." + cells[2].str.zfill(3)).fill_null("")
            self.stamps.add(self._dates(cells[0]) + " " + times)

    def _dates(self, cells: pl.Series) -> pl.Series:
        """Log sheets give the date only on each day's first row."""
        if self._clock.scale == "spreadsheet days":
            days = pl.Series(as_floats(cells) - SPREADSHEET_1970).cast(pl.Int16, strict=False)
            cells = days.cast(pl.Int32).cast(pl.Date).cast(pl.String)
        dates = cells.str.replace(_MIDNIGHT, "").forward_fill().fill_null(self._last_date or "")
        self._last_date = dates[-1]
        return dates


def _time_text(cells: pl.Series, form: TimeForm) -> pl.Series:
    if form == "text":
        return cells.str.replace(SPREADSHEET_DAY_ZERO, "")
    numbers = np.clip(as_floats(cells), -1, 1e6)
    if form in ("hhmm", "hhmmss"):
        digits = numbers * (100 if form == "hhmm" else 1)
        exact = digits // 10_000 * 3600 + digits // 100 % 100 * 60 + digits % 100
    else:
        exact = numbers * (3600 if form == "hour" else 86_400)
    seconds = pl.Series(np.round(np.where(exact >= 0, exact, np.nan))).cast(pl.Int64, strict=False)
    hour, minute, second = (
        part.cast(pl.String) for part in (seconds // 3600, seconds // 60 % 60, seconds % 60)
    )
    return hour + ":" + minute + ":" + second
