"""Joins the columns that together give a row its time."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from nowlab.conversion.tag_names import tag_key
from nowlab.files.formats.grid import stripped
from nowlab.files.table import SECOND
from nowlab.files.times.timestamps import (
    SPREADSHEET_1970,
    SPREADSHEET_DAY_ZERO,
    TimestampParser,
    as_floats,
)
from nowlab_models.core.arrays import Floats

MIDNIGHT = r"[ T]0?0:00(?::00(?:\.0+)?)?$| 12:00(?::00)? AM$"
_SECONDS = {"hour": 3600, "minute": 60, "second": 1, "millisecond": 1e-3}


@dataclass(frozen=True)
class TimeSource:
    """Names the column, or the columns, that hold a row's time."""

    name: str
    column: int
    scale: str | None = None  # for times written as numbers
    calendar: tuple[int, ...] = ()  # year, month and day, in columns of their own
    # Columns with the time of day, as "text", "day fraction", "hhmm", "hhmmss" or in `_SECONDS`.
    clock: tuple[tuple[int, str], ...] = ()

    @property
    def columns(self) -> list[int]:
        return [*(self.calendar or [self.column]), *dict(self.clock)]

    @property
    def named_utc(self) -> bool:
        return bool(re.search(r"(?<![a-z])(utc|gmt)(?![a-z]| ?[-+] ?[0-9])", tag_key(self.name)))

    def roles(self, whole: str) -> dict[int, str]:
        """Maps each column to its part of the time, such as "year", or else to the role `whole`."""
        parts = dict(zip(self.calendar, ("year", "month", "day"), strict=False))
        parts |= {at: form for at, form in self.clock if form in _SECONDS}
        return dict.fromkeys(self.columns, whole) | parts


class TimeSourceParser:
    def __init__(self, source: TimeSource, serial_shift: int) -> None:
        self._source = source
        self._shift = serial_shift if source.scale == "spreadsheet days" else 0
        self._last_date: str | None = None
        self.stamps = TimestampParser(None if source.clock else source.scale)

    def add(self, chunk: pl.DataFrame) -> None:
        """Parses a chunk's times, joining any separate columns of date and time of day."""
        source, cells = self._source, stripped(chunk[str(self._source.column)])
        if self._shift:
            cells = pl.Series(as_floats(cells) + self._shift, nan_to_null=True).cast(pl.String)
        if source.calendar:
            parts = (pl.lit(stripped(chunk[str(at)])) for at in source.calendar)
            year, month, day = (part.str.strip_suffix(".0") for part in parts)
            year = year.str.replace("^[7-9].$", "19$0").str.replace("^..$", "20$0")
            cells = pl.select(pl.format("{}-{}-{}", year, month, day)).to_series()
        cells, seconds = self._dates(cells) if source.clock else cells, np.zeros(len(cells))
        for at, form in source.clock:
            part = stripped(chunk[str(at)])
            if form == "text":
                cells += " " + part.str.replace(SPREADSHEET_DAY_ZERO, "")
            else:
                seconds += _seconds(as_floats(part), form)
        self.stamps.add(cells, np.where((seconds >= 0) & (seconds <= 86_400), seconds * SECOND, -1))

    def _dates(self, cells: pl.Series) -> pl.Series:
        """Returns dates as text, filled down: log sheets give one only on each day's first row."""
        if self._source.scale == "spreadsheet days":
            days = pl.Series(as_floats(cells) - SPREADSHEET_1970).cast(pl.Int16, strict=False)
            cells = days.cast(pl.Int32).cast(pl.Date).cast(pl.String)
        dates = cells.str.replace(MIDNIGHT, "").forward_fill().fill_null(self._last_date or "")
        self._last_date = dates[-1]
        return dates


def _seconds(numbers: Floats, form: str) -> Floats:
    """Converts a part of the time of day, in a `form` such as "hhmm" or "minute", to seconds."""
    numbers = np.clip(np.nan_to_num(numbers) if form == "millisecond" else numbers, -1, 1e6)
    if form in ("hhmm", "hhmmss"):
        digits = numbers * (100 if form == "hhmm" else 1)
        return digits // 10_000 * 3600 + digits // 100 % 100 * 60 + digits % 100
    return np.round(numbers * _SECONDS.get(form, 86_400), 3 if "second" in form else 0)
