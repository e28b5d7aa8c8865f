"""Gives each row a UTC time, from the file's dates, its elapsed time or the `period` option."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np

from nowlab.files import vocabulary as names
from nowlab.files.layout.file_layout import FileLayout
from nowlab.files.reshape.parsing import ParsedFile
from nowlab.files.table import NO_TIME, FileError
from nowlab.files.times.dates import ORDER_NAMES, parse_date
from nowlab.files.times.sources import TimeSource
from nowlab.files.times.timestamps import SPREADSHEET_1970
from nowlab.files.times.zones import repeated_hour, to_utc
from nowlab.files.values.categorical import Codes
from nowlab.files.values.numbers import NumberCells
from nowlab_models.core.arrays import Floats, Ints

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DEFAULT_START = datetime(2000, 1, 1, tzinfo=UTC)
_LAST_TIME = datetime(2200, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def undated(layout: FileLayout) -> FileError | None:
    """Returns the error that says why the file's rows have no times, or None if they have."""
    elapsed, period = layout.column("elapsed"), layout.options.period is not None
    if layout.time_sources or (elapsed is not None and (period or _time_unit(layout, elapsed))):
        return None
    parts = "If the date is in parts, set roles, as in Y=year;M=month;D=day;H=hour."
    parts = f"{_elapsed_time_advice(layout)} {parts}".strip()
    if elapsed is None and layout.columns("tag"):
        return FileError(f"Each row names a tag, but no column holds dates. {parts}", "roles")
    advice = "the time between rows, or to the unit of the elapsed time, such as 1min"
    message = f"No column holds dates. Set period to {advice}. {parts}"
    return None if period else FileError(message, "period")


def _elapsed_time_advice(layout: FileLayout) -> str:
    """Returns advice that names the columns which may hold the elapsed time, or ""."""
    rising: list[str] = []
    for at in (at for at in layout.columns("value", "unused") if at not in layout.given):
        steps = np.diff(layout.body.numbers(at))
        up, repeats = steps[steps > 0], (steps == 0).sum() if layout.columns("tag") else 0
        if len(up) > max(3, 0.9 * (len(steps) - repeats)) and 2 * up.min() <= up.max():
            rising.insert(0 if _time_unit(layout, at) else len(rising), layout.names[at])
    listed = " or ".join(map(repr, rising[:5]))
    return listed and f"If {listed} is the elapsed time, set roles, as in {rising[0]}=elapsed."


def _time_unit(layout: FileLayout, column: int) -> timedelta | None:
    title = f"{layout.titles[column]} {layout.header.units[column]}"
    units = (unit for unit, kind in names.TIME_UNITS.items() if names.mentions(title, kind))
    return next((timedelta(**{unit: 1}) for unit in units), None)


class RowTimes:
    """Applies the date order and time zone to parsed timestamps."""

    def __init__(self, file: ParsedFile) -> None:
        self.file, self._options = file, file.options
        self.date_order: str | None = None  # if it made a difference
        self.elapsed: str | None = None  # the column, if its own numbers time the rows
        orders = [stamps.distinct_dates.possible_orders() for stamps in file.stamps.values()]
        orders.append(_wincc_orders(file.layout))
        self._proven_orders = {fitting[0] for fitting in orders if len(fitting) == 1}

    def times(self, source: TimeSource | None, series: Codes) -> Ints:
        """Returns each row's UTC time, or NO_TIME, and adds to the report how it was read."""
        if source is None:
            return self._times_without_dates
        file, stamps = self.file, self.file.stamps[source]
        local, order = stamps.local_times(self._options.date_order, self._proven_orders)
        self.date_order = order if order in ORDER_NAMES else self.date_order
        times = self.in_utc(source, local, series)
        own_zone = source.named_utc or stamps.utc[local != NO_TIME].all()
        if not own_zone:
            self._warn_if_hour_repeats(np.where(stamps.utc, NO_TIME, local), series)
        zone = "with their own offset" if own_zone else f"in {self._options.timezone or 'UTC'}"
        details = [ORDER_NAMES.get(order), source.scale and f"as {source.scale}", zone]
        columns = " and ".join(repr(file.layout.names[at]) for at in source.columns)
        file.understood.append(f"Times are in {columns}, {', '.join(filter(None, details))}.")
        if (window := file.layout.window) and source == window[1]:  # a spot sample has no end
            return np.where(times == NO_TIME, self.instants(window[0], series), times)
        return times

    def local(self, source: TimeSource) -> Ints:
        """Returns the times as the clock showed them, or in UTC where they carry an offset."""
        stamps = self.file.stamps[source]
        return stamps.local_times(self._options.date_order, self._proven_orders)[0]

    def instants(self, source: TimeSource, series: Codes | None = None) -> Ints:
        """Returns each row's UTC time. Unlike `times`, it adds nothing to the report."""
        return self.in_utc(source, self.local(source), series)

    def in_utc(self, source: TimeSource, local: Ints, series: Codes | None = None) -> Ints:
        """Converts a column's local times to UTC by the `timezone` option."""
        stamps, zone = self.file.stamps[source], self._options.timezone
        if stamps.zone_name and zone is None:
            raise FileError(
                f"Line {stamps.lines[0]}: times end in {stamps.zone_name!r}, and such short names "
                "are not unique. Set timezone to the zone's full name, such as America/Chicago.",
                "timezone",
            )
        if zone is None or zone == "UTC" or source.named_utc:
            return local
        zoned = to_utc(np.where(stamps.utc, NO_TIME, local), zone, stamps.lines, series)
        return np.where(stamps.utc, local, zoned)

    def timed_rows(self, times: Ints, columns: Iterable[NumberCells]) -> Ints:
        """Returns the rows that have a time, and refuses the file if most readings lack one."""
        file, timed = self.file, np.flatnonzero((times != NO_TIME) & self.file.chosen)
        lost = np.flatnonzero((times == NO_TIME) & file.chosen)
        lost = lost[np.logical_or.reduce([cells[lost].measured for cells in columns])]
        line = file.lines[lost[0] if lost.size else 0]
        if lost.size > max(timed.size, 10) or not timed.size:
            problem = f"Line {line} and most others have no readable time."
            raise FileError(f"{problem} Set time_column to the one that holds it.", "time_column")
        if lost.size:
            file.skipped["no readable time"] += lost.size
            file.understood.append(f"The first row with no readable time is line {line}.")
        return timed

    def _warn_if_hour_repeats(self, local: Ints, series: Codes) -> None:
        """Warns if an hour occurs twice, though clocks did not go back in the file's zone."""
        zone = self._options.timezone or "UTC"
        if found := repeated_hour(local, zone, series):
            row, example = found
            when = f"{_EPOCH + int(local[row]) * _MICROSECOND:%Y-%m-%d %H:%M}"
            self.file.zone_question = (
                f"From line {self.file.lines[row]}, at {when}, an hour comes twice. Clocks went "
                f"back then in {example} and elsewhere, but not in {zone}, in which the file is "
                "read. Set timezone to the zone that the file was written in."
            )
            self.file.warn(self.file.zone_question)

    @cached_property
    def _times_without_dates(self) -> Ints:
        """Returns times by the `period` option or elapsed time, else batch codes in their place."""
        file, layout, options = self.file, self.file.layout, self._options
        if refusal := undated(layout):
            if (batch := layout.column("batch")) is None:
                raise refusal
            return file.words[batch].codes.astype(np.int64)
        counts, unit = self._counted_time()
        start = options.first_time or _DEFAULT_START
        first = (start.replace(tzinfo=start.tzinfo or UTC) - _EPOCH) // _MICROSECOND
        micros = first + np.round(counts * (unit / _MICROSECOND))
        if unit <= timedelta(0) or (abs(micros) > (_LAST_TIME - _EPOCH) / _MICROSECOND).any():
            raise FileError("Set period to a positive time that ends before 2200.", "period")
        if start.tzinfo is None and options.timezone:
            micros += to_utc(np.array([first]), options.timezone, file.lines)[0] - first
        file.understood.append(f"Times count from {start.isoformat()}, in units of {unit}.")
        return np.where(np.isnan(micros), NO_TIME, micros).astype(np.int64)

    def _counted_time(self) -> tuple[Floats, timedelta]:
        """Returns each row's elapsed time or row count, and its unit. Warns of what it guessed."""
        file, layout, period = self.file, self.file.layout, self._options.period or timedelta(0)
        if (at := layout.column("elapsed")) is None:
            if advice := _elapsed_time_advice(layout):
                file.warn(advice)
            return np.arange(len(file.lines), dtype=float), period
        cells, name, unit = file.readings(at), layout.names[at], _time_unit(layout, at)
        counts, steps = np.where(cells.measured, cells.values, np.nan), np.diff(cells.numbers)
        usual = np.median(steps[steps > 0]) if (steps > 0).any() else 1.0
        restarts = not layout.columns("tag", "series") and 0 < 2 * (steps < 0).sum() < len(steps)
        if restarts:
            counts[cells.measured] += np.cumsum([0, *np.where(steps < 0, usual - steps, 0)])
        even = np.isclose(steps[steps > 0], usual, rtol=0.1).sum() >= 0.8 * (steps > 0).sum()
        if period and even and at not in layout.given:  # it is the time between rows, bar gaps
            rows = np.diff(counts[cells.measured]) / usual
            rows = np.where(abs(rows - rows.round()) < 0.1, rows.round(), rows)
            counts[cells.measured] = np.cumsum([0, *rows])
            if not np.isclose(usual * ((unit or period) / period), 1, rtol=0.1):
                advice = f"If 1 means {unit or period}, set roles to {name}=elapsed."
                file.warn(f"A step of {usual:g} in {name!r} is taken as one period. {advice}")
            return counts, period
        self.elapsed = None if restarts else name
        if at not in layout.given:
            file.warn(f"{name!r} is taken as elapsed time, in which 1 is {unit or period}.")
        return counts, unit or period


def _wincc_orders(layout: FileLayout) -> list[str]:
    """Returns the date orders that agree with the numeric copy of the time in a WinCC export."""
    if len(columns := layout.called("TimeString") + layout.called("Time_ms")) != 2:
        return []
    days = parse_date(layout.body.cells[0, columns[0]].partition(" ")[0])
    day = layout.body.values[0, columns[1]] // 1e6 - SPREADSHEET_1970
    return [order for order in days if days[order] == day]
