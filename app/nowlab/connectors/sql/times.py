"""Times as a database holds them: with or without a zone, as text, or as a number since 1970."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from itertools import repeat
from operator import attrgetter, sub
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from nowlab.conversion.times import readings_of
from nowlab.files.table import NO_TIME
from nowlab_models.core.arrays import Ints
from nowlab_storage.clock import EPOCH, LATEST, SECOND, to_datetime

_HOUR = timedelta(hours=1)
# Microseconds in a unit, by the size below which a number is in it: s, ms, µs and ns.
_UNITS = ((1e11, 1e6), (1e14, 1e3), (1e17, 1.0), (1e20, 1e-3))


class TimeForm(NamedTuple):
    """How one column writes its times. A bound parameter is written in the same way."""

    zone: tzinfo | None  # None for local times
    separator: str = ""  # between date and time, if it is text
    unit: float = 0  # in microseconds, if it is a number

    @staticmethod
    def among(cells: Iterable[Any]) -> "TimeForm | None":
        """Returns the commonest time format among the cells, or None if no cell is a time.

        One odd row thus cannot make all the others bad.
        """
        forms = Counter(filter(None, map(_format_of, cells)))
        return max(forms, key=forms.__getitem__, default=None)

    def bound(self, instant: int, zone: ZoneInfo, outward: int) -> Any:
        """Converts UTC microseconds to a query parameter in the time column's format.

        `outward` is -1 for a range's start and 1 for its end; the range is widened by a second or
        so. For a local time that occurs twice, it is widened to cover both hours.
        """
        seconds = instant // SECOND + (2 if outward > 0 else -1)
        if self.unit:
            return round(seconds * SECOND / self.unit)
        moment = to_datetime(seconds * SECOND).astimezone(self.zone or zone)
        if self.zone is None:
            offsets = [moment.replace(fold=fold).utcoffset() or timedelta() for fold in (0, 1)]
            moment = moment.replace(tzinfo=None) + outward * (offsets[0] - offsets[1])
        elif self.separator and self.zone != UTC:
            moment += outward * _HOUR  # text is compared as written, and its offset has seasons
        return moment.isoformat(self.separator)[:19] if self.separator else moment

    def micros(self, cells: Sequence[Any]) -> Ints:
        """Converts time cells to microseconds since 1970, with NO_TIME for any in another format.

        If the format has no time zone, the result is local clock time, not UTC.
        """
        with suppress(TypeError, ValueError, AttributeError):
            return self._micros(cells) if self.unit else self._micros_of_runs(cells)
        found = np.full(len(cells), NO_TIME)
        for row, cell in enumerate(cells):
            with suppress(TypeError, ValueError):
                found[row] = self._micros(
                    [cell if self.unit or self.separator else _as_datetime(cell)]
                )[0]
        return found

    def _micros_of_runs(self, cells: Sequence[Any]) -> Ints:
        """Converts cells to microseconds, parsing each run of equal cells only once for speed."""
        column, starts = np.fromiter(cells, object), np.ones(len(cells), bool)
        starts[1:] = column[1:] != column[:-1]
        if self.zone and not self.separator:  # the two passes of an hour compare as equal
            starts[1:] |= np.diff(np.fromiter(map(attrgetter("fold"), cells), int)) != 0
        return np.asarray(self._micros(column[starts].tolist())[starts.cumsum() - 1])

    def _micros(self, cells: Sequence[Any]) -> Ints:
        """Converts cells in this form to microseconds since 1970, with NO_TIME if out of range.

        A cell that is not in this form raises an error.
        """
        if self.unit:
            exact = np.array(cells, float) * self.unit
        else:
            moments = map(datetime.fromisoformat, cells) if self.separator else cells
            spans = map(sub, moments, repeat(EPOCH.replace(tzinfo=self.zone and UTC)))
            exact = np.fromiter(map(timedelta.total_seconds, spans), float, len(cells)) * SECOND
        return np.where(np.abs(exact) < LATEST, np.rint(exact), NO_TIME).astype(np.int64)


def instants_of(cell: Any, zone: ZoneInfo, column: str) -> tuple[int, int] | None:
    """Returns the earlier and the later instant that a cell can mean, or None if it is no time.

    The two differ only for a local time that occurs twice, when the clocks go back.
    """
    if unit := _guess_time_unit(cell):
        return round(float(cell) * unit), round(float(cell) * unit)
    moment = _as_datetime(cell)
    return readings_of(moment, zone, column) if moment else None


def _format_of(cell: Any) -> TimeForm | None:
    """Returns the format in which one cell writes its time, or None if the cell is no time."""
    if unit := _guess_time_unit(cell):
        return TimeForm(UTC, unit=unit)
    if (moment := _as_datetime(cell)) is None:
        return None
    if not isinstance(cell, str):
        return TimeForm(moment.tzinfo and UTC)
    return TimeForm(moment.tzinfo, "T" if "T" in cell else " ")


def _guess_time_unit(cell: Any) -> float:
    """Returns the microseconds in a numeric time's unit, judged by its size, or else 0."""
    is_number = isinstance(cell, int | float | Decimal) and not isinstance(cell, bool)
    return next((unit for below, unit in _UNITS if is_number and 0 < float(cell) < below), 0)


def _as_datetime(cell: Any) -> datetime | None:
    """Returns a date, a datetime or ISO 8601 text as a datetime, and None for anything else."""
    if isinstance(cell, str):
        with suppress(ValueError):
            return datetime.fromisoformat(cell.strip())
    if isinstance(cell, date):
        return cell if isinstance(cell, datetime) else datetime.combine(cell, time())
    return None
