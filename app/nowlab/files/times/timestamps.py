"""Parses timestamps: dates with a time of day, spreadsheet serials and epoch numbers."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from nowlab.files.table import DAY, NO_TIME, SECOND
from nowlab.files.times.dates import DistinctDates, parse_date
from nowlab.files.values.categorical import Categorical, CategoricalParser
from nowlab_models.core.arrays import Bools, Floats, Ints

SPREADSHEET_1970 = 25_569
# What a bare number counts, told by its size: least, greatest, microseconds in one.
_SCALES = {
    "spreadsheet days": (SPREADSHEET_1970, 73_050, DAY),
    "seconds": (3e8, 4.1e9, SECOND),
    "milliseconds": (3e11, 4.1e12, 1000),
    "microseconds": (3e14, 4.1e15, 1),
    "nanoseconds": (3e17, 4.1e18, 1e-3),
}
_ISO = r"^(?:19[5-9]|20[0-9])[0-9]-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?Z?$"
_DATE_THEN_TIME = r"^[0-9A-Za-z./-]+ (?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)?$"
_DOTTED_TIME = r"([0-9][./-]\w+[./-][0-9]+ [0-9]{1,2})[.h]([0-9]{2})(?:\.([0-9]{2}))?"
_DATE = r"(?i)^([0-9]+[./-]\w+[./-][0-9]+|(?:19|20)[0-9]{6})"
_NO_COLON = _DATE + r"[ T]([0-9]{2})([0-9]{2})([0-9]{2})?(Z?)$"
_HOUR_ONLY = _DATE + r"[ T]([0-9]{1,2})( ?(?:[ap]m|h|z))?$"
_COMPACT = r"^((?:19|20)[0-9]{6})_?((?:[0-9]{2}){1,3}Z?)$"
_STAMP = (
    r"(?i)^(?P<date>(?:.*?[^0-9])??)(?P<before>(?:上午|下午|午前|午後|오전|오후) ?)?"
    r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{1,2})"
    r"(?::(?P<second>[0-9]{1,2})(?:[.,:](?P<fraction>[0-9]+))?)?"
    r" ?(?:(?P<half>[ap])\.? ?m\.?|uhr|h)? ?(?P<utc>z|utc|gmt)?"
    r" ?(?:(?P<sign>[-+])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-9]{2})?)?"
    r"(?: (?P<zone>[a-z]{1,4}[tz]))?(?: (?P<year>[0-9]{4}))?$"
)
SPREADSHEET_DAY_ZERO = r"^(?:1899-12-3[01]|190[04]-01-01)[ T]"  # before a bare time of day


def _split(cells: pl.Series) -> pl.DataFrame:
    """Splits timestamps into the columns `date`, `micros`, `utc` and `zone`.

    `date` stays text. `micros` counts from its midnight, and is null for an impossible time.
    """
    text = cells.str.normalize("NFKC").str.replace(_COMPACT, "$1 $2")
    text = text.str.replace(_NO_COLON, "$1 $2:$3:$4$5").str.replace(_HOUR_ONLY, "$1 $2:00$3")
    text = text.str.replace(_DOTTED_TIME, "$1:$2:$3").str.replace(r":( ?[A-Za-z]*)$", "$1")
    parts = text.str.extract_groups(_STAMP).struct.unnest().with_columns(text.alias("whole"))

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64).fill_null(0)

    half = pl.coalesce("half", "before")
    afternoon = half.str.contains("[pP下後후]").cast(pl.Int64)
    hour = pl.when(half.is_null()).then(number("hour"))
    hours = hour.otherwise(number("hour") % 12 + 12 * afternoon)
    offset = (number("hours") * 60 + number("minutes")) * 60
    seconds = (hours * 60 + number("minute")) * 60 + number("second")
    fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    possible = (seconds <= 86_400) & (number("minute") < 60) & (number("second") <= 60)
    shifted = seconds + pl.when(pl.col("sign") == "-").then(offset).otherwise(-offset)
    date = pl.col("date").str.strip_chars(" T_,-:") + (" " + pl.col("year")).fill_null("")
    return parts.select(
        date=pl.coalesce(date, "whole"),
        micros=pl.when(possible).then(shifted * SECOND + fraction),
        utc=pl.col("utc").is_not_null() | pl.col("sign").is_not_null(),
        zone=pl.col("zone"),
    )


def dates_and_times(cells: pl.Series) -> tuple[Bools, Bools]:
    """Returns two masks: the cells that hold a date, and those with only a time of day."""
    dates = _split(cells.str.replace(SPREADSHEET_DAY_ZERO, ""))["date"]
    known = [text for text in dates.drop_nulls().unique() if parse_date(text)]
    has_date = dates.is_in(pl.Series(known, dtype=pl.String).implode()).fill_null(False)
    return has_date.to_numpy(), dates.eq_missing("").to_numpy()


def times_of_day(cells: pl.Series) -> Ints:
    """Returns microseconds since midnight for cells that hold only a time of day, else NO_TIME."""
    parts = _split(cells.str.replace(SPREADSHEET_DAY_ZERO, ""))
    bare = (parts["date"].eq_missing("") & ~parts["utc"]).to_numpy()
    return np.where(bare, parts["micros"].fill_null(NO_TIME).to_numpy(), NO_TIME)


def as_floats(cells: pl.Series) -> Floats:
    return cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).to_numpy()


def scale_of(numbers: Floats) -> str | None:
    """Returns the unit in which these numbers are plausible times, or None."""
    for name, (least, greatest, _) in _SCALES.items():
        if numbers.size and np.mean((numbers >= least) & (numbers <= greatest)) >= 0.9:
            return name
    return None


def _numeric_times(cells: pl.Series, scale: str) -> Ints:
    least, greatest, size = _SCALES[scale]
    numbers = as_floats(cells)
    valid = (numbers >= least) & (numbers <= greatest)
    micros = np.where(valid, numbers, least) * size
    if scale == "spreadsheet days":
        # Serials are written with too few digits to hit the second that they mean.
        micros -= SPREADSHEET_1970 * DAY
        whole = len(np.unique(np.round(micros / SECOND))) == len(np.unique(micros))
        step = SECOND if whole else 1000
        micros = np.round(micros / step) * step
    return np.where(valid, np.round(micros).astype(np.int64), NO_TIME)


def _iso_times(cells: pl.Series) -> Ints:
    bare = cells.str.strip_suffix("Z").str.replace("T", " ", literal=True)
    times = bare.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False, cache=False)
    return times.cast(pl.Int64).fill_null(NO_TIME).to_numpy()


def _since_midnight(time_of_day: pl.Series) -> Ints:
    hour, minute, second, fraction = (
        time_of_day.str.slice(start, size).str.pad_end(size, "0").cast(pl.Int64)
        for start, size in ((0, 2), (3, 2), (6, 2), (9, 6))
    )
    return (((hour * 60 + minute) * 60 + second) * SECOND + fraction).fill_null(NO_TIME).to_numpy()


@dataclass(frozen=True)
class Timestamps:
    """Holds a time column whose date order and zone are still to be applied."""

    dates: Categorical  # blank where `micros` counts from 1970
    micros: Ints
    utc: Bools  # the cell gave its own offset
    lines: Ints
    zone_name: str | None  # such as CST, which several zones use

    @cached_property
    def distinct_dates(self) -> DistinctDates:
        first_rows = np.zeros(len(self.dates.labels), np.int64)
        first_rows[self.dates.codes[::-1]] = np.arange(len(self.micros))[::-1]
        return DistinctDates(self.dates.labels, self.lines[first_rows].tolist())

    def local_times(self, chosen: str | None, elsewhere: Collection[str]) -> tuple[Ints, str]:
        """Returns times with no zone applied, and the date order used (`DistinctDates.order`)."""
        order = self.distinct_dates.order(chosen, elsewhere)
        days = np.array([day.get(order or "ymd", np.nan) for day in self.distinct_dates.days])
        days[0] = 0
        known = ~np.isnan(days)[self.dates.codes] & (self.micros != NO_TIME)
        midnights = np.nan_to_num(days).astype(np.int64)[self.dates.codes] * DAY
        return np.where(known, midnights + self.micros, NO_TIME), order or ""


class TimestampParser:
    """Builds Timestamps from a column's chunks. `scale` is the unit of numeric times."""

    def __init__(self, scale: str | None) -> None:
        self._scale = scale
        self._dates = CategoricalParser()
        self._micros: list[Ints] = []
        self._utc: list[Bools] = []
        self._zone_name: str | None = None

    def add(self, cells: pl.Series, later: Floats) -> None:
        """Parses more cells. `later` has the microseconds to add to each, negative if unknown."""
        dates = cells.clear(len(cells))
        if self._scale:
            micros = _numeric_times(cells, self._scale)
            utc = np.full(len(cells), self._scale != "spreadsheet days")
        elif cells.str.contains(_ISO).all():  # this form and the next only save time
            micros, utc = _iso_times(cells), cells.str.ends_with("Z").fill_null(False).to_numpy()
        elif cells.str.contains(_DATE_THEN_TIME).all():
            dates, time_of_day = cells.str.splitn(" ", 2).struct.unnest()
            micros, utc = _since_midnight(time_of_day), np.zeros(len(cells), np.bool_)
        else:
            parts = _split(cells)
            zones = parts["zone"].filter(~parts["utc"]).drop_nulls()
            self._zone_name = self._zone_name or next(iter(zones), None)
            dates, utc = parts["date"], parts["utc"].to_numpy()
            undated = dates.fill_null("") == ""
            micros = parts["micros"].set(undated, None).fill_null(NO_TIME).to_numpy()
        self._dates.add(dates)
        known = (micros != NO_TIME) & (later >= 0)
        self._micros.append(np.where(known, micros + later.round().astype(np.int64), NO_TIME))
        self._utc.append(utc)

    def finish(self, lines: Ints) -> Timestamps:
        micros, utc = np.concatenate(self._micros), np.concatenate(self._utc)
        self._micros, self._utc = [], []
        return Timestamps(self._dates.finish(), micros, utc, lines, self._zone_name)
