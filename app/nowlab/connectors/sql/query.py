"""A user's query, with `:since` and `:until` bound in the form of the times that it returns."""

from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import Subquery, bindparam, column, func, select, text

from nowlab.connectors.sql.database import Answer, Page, Reader, SqlDatabase
from nowlab.connectors.sql.settings import QuerySettings
from nowlab.connectors.sql.times import TimeForm
from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import CLOCK_SLACK, OLDEST
from nowlab.files.table import DAY
from nowlab.services.sources.contract import SourceAwayError, SourceError, SourceTimeoutError
from nowlab_storage.clock import LATEST, SECOND, now

_TIME, _NUMBER, _TEXT = TimeForm(None), TimeForm(UTC, unit=SECOND), TimeForm(None, " ")


class TimedQuery:
    def __init__(self, database: SqlDatabase, settings: QuerySettings, time_column: str) -> None:
        self.form: TimeForm | None = None  # known once the query has returned a row
        self._database, self._settings = database, settings
        self._column = time_column  # as the database spells it, from then on
        self._bound = settings.bound_names

    def run(self, start: int, end: int, zone: ZoneInfo, read: Reader[Answer]) -> Answer | None:
        """Runs the query for at least `start` up to `end`, and returns what `read` makes of it.

        Returns None if the format of the time column is unknown because there are no rows yet.
        """
        if "since" not in self._bound:
            return self._database.run(text(self._settings.query), self._settings.params, read)
        if (form := self.form or self._find_form(start, zone)) is None:
            return None
        query: Any = text(self._settings.query)
        if end < LATEST and "until" not in self._bound:
            rows = self._as_table()
            query = select(text("*")).select_from(rows).where(rows.c[0] < bindparam("until"))
        try:
            return self._database.run(query, self._params(form, start, end, zone), read)
        except (SourceAwayError, SourceTimeoutError):
            raise
        except SourceError:
            self.form = None  # its column may have another type now
            raise

    def first_cell(self, zone: ZoneInfo) -> Any:
        """Returns the earliest value of the query's time column, unparsed, or None if no rows."""
        if (form := self.form or self._find_form(OLDEST, zone)) is None:
            return None
        earliest = select(func.min(self._as_table().c[0]))
        params = self._params(form, OLDEST, LATEST, zone)
        return self._database.run(earliest, params, lambda _, pages: next(pages)[0][0])

    def _as_table(self) -> Subquery:
        """Returns the user's query as a subquery, whose `c[0]` is the column of times."""
        ended = text(f"{self._settings.query}\n")  # or a last comment would take the bracket
        return ended.columns(column(self._column)).subquery("nowlab_rows")

    def _params(self, form: TimeForm, start: int, end: int, zone: ZoneInfo) -> dict[str, Any]:
        """Returns the query's parameters, with `start` and `end` as `since` and `until`.

        Both are converted to `form`, the format of the time column.
        """
        since, until = (
            form.bound(start, zone, outward=-1),
            form.bound(min(end, now() + CLOCK_SLACK), zone, outward=1),
        )
        return {**self._settings.params, "since": since, "until": until}

    def _find_form(self, start: int, zone: ZoneInfo) -> TimeForm | None:
        """Detects, stores and returns the time column's format, or None if there are no rows yet.

        It binds `:since` as a time, a number and text in turn, since the wrong kind gives an error
        or no rows. The times that come back show the form.
        """
        mixed = self._database.is_sqlite  # one column may hold both, and numbers sort before text
        kinds = (_TEXT, _NUMBER) if mixed else (_TIME, _NUMBER, _TEXT)
        errors: list[SourceError] = []
        cells: list[Any] = []
        for kind in kinds:
            query: Any = text(self._settings.query)
            if mixed and cells:
                rows = self._as_table()
                query = select(text("*")).select_from(rows).where(rows.c[0] < "")
            params = self._params(kind, start - DAY, LATEST, zone)
            if kind.unit:
                params["until"] = LATEST  # the unit is not known yet
            try:
                cells += self._database.run(query, params, self._first_cells)
            except (SourceAwayError, SourceTimeoutError, _NoColumnError):
                raise
            except SourceError as error:
                errors.append(error)
                continue
            if cells and not mixed:
                break
        if len(errors) == len(kinds):
            raise errors[0]
        self.form = TimeForm.among(cells)
        if cells and self.form is None:
            raise SourceError(f"The column {self._column} holds {cells[0]!r:.60}, no time.")
        return self.form

    def _first_cells(self, names: list[str], pages: Iterator[Page]) -> list[Any]:
        """Returns the first page's time cells, and notes how the database spells the column."""
        (at,) = find_columns(names, [tag_key(self._column)])
        self._column = names[at]
        return [row[at] for row in next(pages, ())]


class _NoColumnError(SourceError):
    """The query runs, but lacks a column."""


def find_columns(names: Sequence[str], required: Sequence[str]) -> list[int]:
    """Returns the index in `names` of each required column, ignoring letter case.

    Raises a SourceError if a column is missing.
    """
    keys = list(map(tag_key, names))
    if missing := [name for name in required if name not in keys]:
        raise _NoColumnError(
            f"The query returns no column {missing[0]}, only {', '.join(names[:20])}. "
            f"Name one so, as in: select x as {missing[0]}."
        )
    return [keys.index(name) for name in required]
