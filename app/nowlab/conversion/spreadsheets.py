"""CSV in which users' text stays text."""

import csv
import io
from collections.abc import Iterable
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Formats rows as CSV, with ISO times, and with text that looks like a formula escaped."""
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def in_zone(row: Iterable[Any], zone: ZoneInfo) -> list[Any]:
    """Returns the row with each datetime in it converted to `zone`."""
    return [one.astimezone(zone) if isinstance(one, datetime) else one for one in row]


def as_typed(cell: str) -> str:
    """Removes the leading quote that keeps a spreadsheet from taking a cell as a formula."""
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULA_STARTS) else cell


def _cell(value: Any) -> Any:
    """Returns a value for a CSV cell: a time in ISO form, and formula-like text after a `'`."""
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
