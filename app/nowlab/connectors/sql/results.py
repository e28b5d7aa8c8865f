"""A query for one sensor's lab results."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from nowlab.connectors.sql.database import Page, SqlDatabase
from nowlab.connectors.sql.query import TimedQuery, find_columns
from nowlab.connectors.sql.settings import ResultsQuery, SqlSettings
from nowlab.connectors.sql.times import instants_of
from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import plausible
from nowlab.errors import InvalidError
from nowlab.limits import MAX_IMPORTED_RESULTS
from nowlab.services.sources.contract import SourceError
from nowlab.services.sources.mirroring import ResultRow, ResultRows
from nowlab.services.sources.result_polling import source_name
from nowlab_storage.clock import LATEST, MICROSECOND, now

_YES, _NO = {"1", "t", "true", "y", "yes"}, {"", "0", "f", "false", "n", "no"}


def digest_of(settings: SqlSettings, query: ResultsQuery) -> str:
    """Returns a hash of a query's text, params and time zone, to identify it after a restart."""
    subject = repr((query.query, query.params, settings.timezone))
    return hashlib.sha256(subject.encode()).hexdigest()[:16]


class SqlResults:
    def __init__(
        self, database: SqlDatabase, settings: SqlSettings, query: ResultsQuery, actor: str
    ) -> None:
        self.name, self.actor, self.sensor = source_name(actor, query.sensor), actor, query.sensor
        self.digest = digest_of(settings, query)
        self.overlap = settings.overlap // MICROSECOND
        self.recheck = settings.recheck_after // MICROSECOND
        self._zone = ZoneInfo(settings.timezone) if settings.timezone else None
        self._query = TimedQuery(database, query, "changed")

    def read(self, since: int | None, zone: ZoneInfo) -> ResultRows:
        """Queries the lab results changed from `since` on, and returns the latest row of each id.

        It also returns why any id is unusable, and the newest change time not in the future.
        """
        zone = self._zone or zone
        cells = self._query.run(since or 0, LATEST, zone, _named_cells) or []
        versions: dict[str, list[tuple[int, ResultRow | str]]] = {}
        for one in cells:
            changed = _parse_changed(one.get("changed"), zone)
            name = _text(one["id"])
            try:
                row: ResultRow | str = _parse_row(name, one, zone)
            except InvalidError as error:
                row = error.detail
            key = name if name and name.isprintable() else f"of {one['time']!s:.40}"
            versions.setdefault(key, []).append((changed, row))
        latest = {name: _last_changed_row(own) for name, own in versions.items()}
        present, changes = now(), (changed for own in versions.values() for changed, _ in own)
        return ResultRows(
            [row for row in latest.values() if isinstance(row, ResultRow)],
            {name: why for name, why in latest.items() if isinstance(why, str)},
            max((one for one in changes if 0 < one <= present), default=None),
        )


def _named_cells(names: list[str], pages: Iterator[Page]) -> list[dict[str, Any]]:
    """Returns each row of lab results as a dict by normalized column name.

    Raises SourceError if `id`, `time` or `value` is missing, or if there are too many rows.
    """
    find_columns(names, ["id", "time", "value"])
    keys, rows = list(map(tag_key, names)), []
    for page in pages:
        rows += [dict(zip(keys, row, strict=True)) for row in page]
        if len(rows) > MAX_IMPORTED_RESULTS:
            raise SourceError(
                f"The query returns more than {MAX_IMPORTED_RESULTS:,} results. "
                "Have it select one test, at one sample point."
            )
    return rows


def _last_changed_row(versions: list[tuple[int, ResultRow | str]]) -> ResultRow | str:
    """Returns the row of one id that changed last, or a message if it is unusable or not unique.

    Each version is (time of change, row or problem). An audit table has several for an id.
    """
    last = max(changed for changed, _ in versions)
    rows = {row for changed, row in versions if changed == last}
    return rows.pop() if len(rows) == 1 else "Rows that differ have this id, and none is the last."


def _parse_row(name: str, cells: dict[str, Any], zone: ZoneInfo) -> ResultRow:
    """Parses a row into the lab result with the id `name`. Raises InvalidError if unusable."""
    if not name or not name.isprintable():
        raise InvalidError("It has no usable id.")
    value = cells["value"]
    if isinstance(value, Decimal):
        value = float(value)
    elif not isinstance(value, int | float | None):
        value = _text(value)
    retracted = _parse_retracted(cells.get("retracted"))
    if retracted or value is None:  # its other cells no longer matter, and may be blank
        with suppress(InvalidError):
            return ResultRow(name, _parse_time(cells, "time", zone), value, retracted=retracted)
        return ResultRow(name, None, None, retracted=retracted)
    time, end = _parse_time(cells, "time", zone), _parse_time(cells, "end", zone)
    source, batch = (_text(cells[key]) if key in cells else None for key in ("source", "batch"))
    return ResultRow(name, time, value, end or time if "end" in cells else None, source, batch)


def _parse_time(cells: dict[str, Any], key: str, zone: ZoneInfo) -> int | None:
    """Parses the cell `key` into UTC microseconds, or None if blank. Raises InvalidError if bad.

    A local time that occurs twice is read as the first, as in a file.
    """
    if (cell := cells.get(key)) in (None, ""):
        return None
    if (instants := instants_of(cell, zone, key)) is None:
        raise InvalidError(f"Its {key} is {cell!r:.60}. Write times in ISO 8601.")
    return plausible(instants[0], key)


def _parse_changed(cell: Any, zone: ZoneInfo) -> int:
    """Parses a row's time of last change into UTC microseconds, or returns 0 if it is unusable."""
    with suppress(InvalidError):
        return (instants_of(cell, zone, "changed") or (0, 0))[0]
    return 0


def _parse_retracted(cell: Any) -> bool:
    """Parses a `retracted` cell (a bit, number or yes/no word) as a boolean, or raises."""
    if isinstance(cell, bytes):  # MySQL's BIT
        return any(cell)
    if isinstance(cell, int | float | Decimal):
        return bool(cell)
    if (word := _text(cell).lower()) not in _YES | _NO:
        raise InvalidError(f"retracted is {cell!r:.60}. Have the query return true or false.")
    return word in _YES


def _text(cell: Any) -> str:
    """Returns a cell as stripped text, with bytes decoded and "" for NULL."""
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace").strip()
    return "" if cell is None else str(cell).strip()
