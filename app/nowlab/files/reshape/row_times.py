"""The UTC time of each row, from the file's time columns or from the `period` option."""

from datetime import UTC, datetime, timedelta

import numpy as np

from nowlab.files.layout.roles import FileLayout
from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.reshape.parsing import ParsedColumns
from nowlab.files.table import DAY, NO_TIME, FileError, ReadOptions
from nowlab.files.times.dates import ORDER_NAMES
from nowlab.files.times.sources import TimeSource
from nowlab.files.times.zones import repeated_hour, to_utc
from nowlab.files.values.categorical import Codes
from nowlab_models.core.arrays import Bools, Ints

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DEFAULT_START = datetime(2000, 1, 1, tzinfo=UTC)
_LAST_TIME = datetime(2200, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def undated(layout: FileLayout) -> FileError:
    """The refusal of a file whose rows have no times."""
    if layout.tag is not None:
        message = "Each row names a tag, but no column holds dates. Set time_column."
        return FileError(message, "time_column")
    message = "No column holds dates. Set period to the time between rows, such as 1min."
    return FileError(message, "period")


class RowTimes:
    """Applies the date order and time zone to parsed timestamps."""

    def __init__(
        self, layout: FileLayout, parsed: ParsedColumns, options: ReadOptions, notes: ReadNotes
    ) -> None:
        self._layout, self._parsed, self._options, self._notes = layout, parsed, options, notes
        orders = [stamps.distinct_dates.possible_orders() for stamps in parsed.stamps.values()]
        self._proven_orders = {fitting[0] for fitting in orders if len(fitting) == 1}
        if layout.date_order:
            self._proven_orders.add(layout.date_order)

    def times(self, time_source: TimeSource | None, tags: Codes | None = None) -> Ints:
        """Each row's UTC time, or NO_TIME. `tags` gives each row's tag in a long file."""
        if time_source is None:
            return self._undated()
        local, order = self._local_times(time_source)
        if order in ORDER_NAMES:
            self._notes.date_order = order
        times = self._in_utc(time_source, local, tags)
        stamps = self._parsed.stamps[time_source]
        own_zone = time_source.named_utc or stamps.utc[local != NO_TIME].all()
        if not own_zone:
            self._question_zone(np.where(stamps.utc, NO_TIME, local), stamps.lines, tags)
        details = [
            ORDER_NAMES.get(order),
            time_source.scale and f"as {time_source.scale}",
            "with their own offset" if own_zone else f"in {self._options.timezone or 'UTC'}",
        ]
        source = " and ".join(
            repr(self._layout.titles[at]) for at in dict.fromkeys(time_source.columns)
        )
        self._notes.understood.append(f"Times are in {source}, {', '.join(filter(None, details))}.")
        return times

    def arrivals(self) -> Ints | None:
        """When each row's result was reported, if the file has a readable column for it."""
        time_source = self._layout.arrival
        if time_source is None:
            return None
        try:
            local, _ = self._local_times(time_source)
            known = local != NO_TIME
            # Only by the end of a bare date is the result sure.
            if self._layout.result_state is None and not (local[known] % DAY).any():
                local = np.where(known, local + DAY, NO_TIME)
            arrived = self._in_utc(time_source, local, None)
        except FileError as error:
            self._notes.leave_out(time_source.name, str(error))
            return None
        self._notes.understood.append(f"Results arrived at the times in {time_source.name!r}.")
        return arrived

    def local(self, time_source: TimeSource) -> Ints:
        """As the clock showed them, or in UTC where they carry an offset."""
        return self._local_times(time_source)[0]

    def has_offsets(self, time_source: TimeSource) -> bool:
        return time_source.named_utc or bool(self._parsed.stamps[time_source].utc.any())

    def instants(self, time_source: TimeSource, tags: Codes | None = None) -> Ints:
        """As `times`, with no note of it."""
        return self._in_utc(time_source, self.local(time_source), tags)

    def zoned(self, local: Ints) -> Ints:
        return to_utc(local, self._options.timezone or "UTC", self._parsed.lines)

    def timed_rows(self, times: Ints, has_data: Bools) -> Bools:
        """Which rows have a time. Counts data rows without one, and raises if they are most."""
        timed: Bools = (times != NO_TIME) & self._parsed.chosen
        lost = np.flatnonzero(has_data & self._parsed.chosen & ~timed)
        if lost.size:
            line = self._parsed.lines[lost[0]]
            if lost.size > max(timed.sum(), 10) or not timed.any():
                raise FileError(
                    f"Line {line} and most others have no readable time. "
                    "Set time_column to the column that holds it.",
                    "time_column",
                )
            self._notes.skipped["no readable time"] += lost.size
            self._notes.understood.append(f"The first row with no readable time is line {line}.")
        return timed

    def _question_zone(self, local: Ints, lines: Ints, tags: Codes | None) -> None:
        zone = self._options.timezone or "UTC"
        if found := repeated_hour(local, zone, tags):
            row, example = found
            when = f"{_EPOCH + int(local[row]) * _MICROSECOND:%Y-%m-%d %H:%M}"
            self._notes.zone_question = (
                f"From line {lines[row]}, at {when}, an hour comes twice. Clocks went back then in "
                f"{example} and elsewhere, but not in {zone}, in which the file is read. "
                "Set timezone to the zone that the file was written in."
            )
            self._notes.warn(self._notes.zone_question)

    def _local_times(self, time_source: TimeSource) -> tuple[Ints, str]:
        return self._parsed.stamps[time_source].local_times(
            self._options.date_order, self._proven_orders
        )

    def _in_utc(self, time_source: TimeSource, local: Ints, tags: Codes | None) -> Ints:
        stamps, zone = self._parsed.stamps[time_source], self._options.timezone
        if stamps.zone_name and zone is None:
            raise FileError(
                f"Line {stamps.lines[0]}: times end in {stamps.zone_name!r}, and such short names "
                "are not unique. Set timezone to the zone's full name, such as America/Chicago.",
                "timezone",
            )
        if zone is None or zone == "UTC" or time_source.named_utc:
            return local
        zoned = to_utc(np.where(stamps.utc, NO_TIME, local), zone, stamps.lines, tags)
        return np.where(stamps.utc, local, zoned)

    def _undated(self) -> Ints:
        """Times by the period. Without one, rows of one batch get one stand-in time."""
        period, layout = self._options.period, self._layout
        if period is not None and layout.tag is None:
            return self._periodic(period)
        if layout.batch is None:
            raise undated(layout)
        return self._parsed.words[layout.batch].codes.astype(np.int64)

    def _periodic(self, period: timedelta) -> Ints:
        start = self._options.first_time or _DEFAULT_START
        first = (start.replace(tzinfo=start.tzinfo or UTC) - _EPOCH) // _MICROSECOND
        step, lines = period // _MICROSECOND, self._parsed.lines
        if step <= 0 or first + step * len(lines) > (_LAST_TIME - _EPOCH) // _MICROSECOND:
            raise FileError("Set period to a positive time that ends before 2200.", "period")
        if start.tzinfo is None and self._options.timezone:
            first = int(to_utc(np.array([first]), self._options.timezone, lines)[0])
        self._notes.understood.append(f"Rows are {period} apart, from {start.isoformat()}.")
        return first + step * np.arange(len(lines))
