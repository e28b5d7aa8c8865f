"""The columns that together give a row its time, and how their cells are joined."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from nowlab.conversion.tag_names import tag_key
from nowlab.files.formats.grid import stripped
from nowlab.files.times.timestamps import (
    SPREADSHEET_1970,
    SPREADSHEET_DAY_ZERO,
    TimestampParser,
    as_floats,
)

TimeForm = Literal["text", "day fraction", "hour", "hhmm", "hhmmss"]
MIDNIGHT = r"[ T]0?0:00(?::00(?:\.0+)?)?$| 12:00(?::00)? AM$"


@dataclass(frozen=True)
class TimeSource:
    """The column, or the columns, that hold a row's time."""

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


class TimeSourceParser:
    """Joins a time source's columns into one text for each row, and parses it into `stamps`."""

    def __init__(self, source: TimeSource, serial_shift: int) -> None:
        self._source = source
        self._shift = serial_shift if source.scale == "spreadsheet days" else 0
        self._last_date: str | None = None
        self.stamps = TimestampParser(source.scale if source.time_of_day is None else None)

    def add(self, chunk: pl.DataFrame) -> None:
        source = self._source
        cells = [stripped(chunk[str(column)]) for column in source.calendar or source.columns]
        if self._shift:
            cells[0] = pl.Series(as_floats(cells[0]) + self._shift, nan_to_null=True).cast(
                pl.String
            )
        if source.calendar:
            parts = [pl.lit(part.str.strip_suffix(".0")) for part in cells] + [pl.lit("0")] * 3
            self.stamps.add(pl.select(pl.format("{}-{}-{} {}:{}:{}", *parts[:6])).to_series())
        elif source.time_of_day is None:
            self.stamps.add(cells[0])
        else:
            times = _time_text(cells[1], source.time_form)
            if source.milliseconds is not None:
                times += ("." + cells[2].str.zfill(3)).fill_null("")
            self.stamps.add(self._dates(cells[0]) + " " + times)

    def _dates(self, cells: pl.Series) -> pl.Series:
        """The dates as text, forward-filled: log sheets give one only on each day's first row."""
        if self._source.scale == "spreadsheet days":
            days = pl.Series(as_floats(cells) - SPREADSHEET_1970).cast(pl.Int16, strict=False)
            cells = days.cast(pl.Int32).cast(pl.Date).cast(pl.String)
        dates = cells.str.replace(MIDNIGHT, "").forward_fill().fill_null(self._last_date or "")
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
