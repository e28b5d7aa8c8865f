"""Runs a query on someone else's database: read-only, with a time limit, and showing no secret."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, CursorResult, Executable, NullPool, create_engine, event
from sqlalchemy.exc import NoSuchModuleError

from nowlab.connectors.sql.settings import SqlSettings
from nowlab.connectors.tasks import start_thread
from nowlab.conversion.times import format_duration
from nowlab.errors import InvalidError
from nowlab.services.sources.contract import (
    SourceAwayError,
    SourceError,
    SourceTimeoutError,
    TooManyReadingsError,
)

Answer = TypeVar("Answer")
Page = Sequence[Sequence[Any]]  # some rows
Reader = Callable[[list[str], Iterator[Page]], Answer]  # is given the columns' names, and the rows

PAGE_ROWS = 2000
GRACE_SECONDS = 2  # for the server to end a query itself, and say so
MAX_HUNG = 4  # queries that were given up on, and still hold a connection
_EXTRAS = {"psycopg": "postgres", "pymysql": "mysql"}
# PostgreSQL's bool, integers, text, float8, varchar and timestamps. They come three times as fast
# in binary form, and as the same values. Others do not: a float4's 0.1 would be 0.10000000149.
_SAME_IN_BINARY = {16, 20, 21, 23, 25, 701, 1043, 1114, 1184}
# Every query is also rolled back, which is all that other databases get.
_READ_ONLY = {
    "postgresql": ["SET TRANSACTION READ ONLY", "SET LOCAL statement_timeout = {milliseconds}"],
    "mariadb": ["SET SESSION TRANSACTION READ ONLY", "SET max_statement_time = {seconds}"],
    "mysql": ["SET SESSION TRANSACTION READ ONLY", "SET max_execution_time = {milliseconds}"],
    "sqlite": ["PRAGMA query_only = ON"],
    "oracle": ["SET TRANSACTION READ ONLY"],
}


class SqlDatabase:
    """Runs read-only queries, with a time limit, on a plant's SQL database.

    Each query has a connection of its own, so nothing stays open or locked between polls.
    """

    def __init__(self, settings: SqlSettings) -> None:
        """Makes the engine without connecting, and notes the URL's secrets to mask in errors."""
        url, self._timeout = settings.address, settings.timeout
        self.is_sqlite = url.get_backend_name() == "sqlite"
        options = [
            one
            for key, values in url.normalized_query.items()
            for one in values
            if any(word in key.lower() for word in ("pass", "pwd", "secret", "token", "odbc"))
        ]
        self._secrets = [one for one in (url.password, *options) if one]
        self._in_binary: dict[str, bool] = {}  # by query, as its last answer's types allow
        self._hung: list[Future[Any]] = []
        try:
            self._engine = create_engine(url, poolclass=NullPool, hide_parameters=True)
        except NoSuchModuleError:
            message = (
                f"SQLAlchemy knows no {url.drivername}. Check the url, or install its dialect."
            )
            raise InvalidError(message) from None
        except ImportError as error:
            extra = _EXTRAS.get(url.get_driver_name())
            remedy = (
                f"nowlab with the extra [{extra}]" if extra else f"a driver for {url.drivername}"
            )
            raise InvalidError(f"{error}. Install {remedy}.") from None
        except (TypeError, ValueError) as error:
            raise InvalidError(
                f"The url has a wrong option: {self._masked_error_text(error)}"
            ) from None

    def run(self, query: Executable, params: Mapping[str, Any], read: Reader[Answer]) -> Answer:
        """Runs a query, and returns `read(column names, pages of rows)`, which may stop early.

        A query that outlasts the timeout is left behind on its thread, and an error is raised.
        """
        self._hung = [one for one in self._hung if not one.done()]
        if len(self._hung) >= MAX_HUNG:
            raise SourceAwayError(f"{MAX_HUNG} earlier queries still hang, so none is added.")
        connected = threading.Event()
        running = start_thread(lambda: self._run(query, params, read, connected))
        if wait([running], self._timeout.total_seconds() + GRACE_SECONDS).not_done:
            self._hung.append(running)
            raise (
                self._timeout_error()
                if connected.is_set()
                else SourceAwayError("It does not answer.")
            )
        return running.result()

    def _run(
        self,
        query: Executable,
        params: Mapping[str, Any],
        read: Reader[Answer],
        connected: threading.Event,
    ) -> Answer:
        """Connects, sets `connected`, runs the query, and returns what `read` makes of the rows.

        A driver's error is raised as a SourceError.
        """
        deadline = time.monotonic() + self._timeout.total_seconds()
        url = self._engine.url
        if self.is_sqlite and not url.query and not Path(url.database or "").is_file():
            raise SourceAwayError(f"There is no file {url.database}.")  # connecting would make one
        try:
            with self._engine.connect() as connection:
                connected.set()
                self._make_read_only(connection, deadline)
                rows = self._execute(connection, query, params)
                cursor = rows.cursor
                try:
                    return read(
                        list(rows.keys()), self._pages(rows.partitions(PAGE_ROWS), deadline)
                    )
                finally:
                    _hang_up(connection, cursor)
        except (SourceError, TooManyReadingsError):
            raise
        except Exception as error:  # drivers raise all kinds
            if not connected.is_set() or getattr(error, "connection_invalidated", False):
                raise SourceAwayError(self._masked_error_text(error)) from None
            if time.monotonic() >= deadline:
                raise self._timeout_error() from None
            raise SourceError(f"The query failed: {self._masked_error_text(error)}") from None

    def _execute(
        self, connection: Connection, query: Executable, params: Mapping[str, Any]
    ) -> CursorResult[Any]:
        """Starts a streaming query, and returns its result.

        With psycopg, it notes whether the columns' types allow the faster binary format, and uses
        that format the next time.
        """
        if self._in_binary.get(str(query)):
            event.listen(connection, "before_cursor_execute", _ask_for_binary)
        rows = connection.execute(query, params, execution_options={"stream_results": True})
        if connection.dialect.driver == "psycopg":
            types = {column[1] for column in rows.cursor.description}
            self._in_binary[str(query)] = types <= _SAME_IN_BINARY
        return rows

    def _make_read_only(self, connection: Connection, deadline: float) -> None:
        """Makes the connection read-only and limits its time, as far as its database allows."""
        dialect, seconds = connection.dialect, self._timeout.total_seconds()
        kind = "mariadb" if getattr(dialect, "is_mariadb", False) else dialect.name
        for setting in _READ_ONLY.get(kind, ()):
            connection.exec_driver_sql(
                setting.format(seconds=seconds, milliseconds=round(1000 * seconds))
            )
        if self.is_sqlite:
            driver: Any = connection.connection.driver_connection
            driver.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)

    def _pages(self, pages: Iterator[Page], deadline: float) -> Iterator[Page]:
        """Yields the pages of rows, and raises SourceTimeoutError once the deadline has passed."""
        for page in pages:
            if time.monotonic() > deadline:
                raise self._timeout_error()
            yield page

    def _timeout_error(self) -> SourceTimeoutError:
        """Returns the error to raise for a query that took longer than the timeout."""
        return SourceTimeoutError(
            f"The query took more than {format_duration(self._timeout)}. "
            "Index the column that it compares with :since, or raise timeout."
        )

    def _masked_error_text(self, error: Exception) -> str:
        """Returns the first line of the driver's error message, with secrets masked."""
        message = str(getattr(error, "orig", None) or error) or type(error).__name__
        for secret in self._secrets:
            message = message.replace(secret, "***")
        return message.strip().partition("\n")[0][:300]


def _hang_up(connection: Connection, cursor: Any) -> None:
    """Ends a query by dropping its connection.

    Closing the cursor instead would make MySQL send all the remaining rows.
    """
    if connection.dialect.driver == "pymysql" and cursor._result:
        cursor._result.unbuffered_active = False  # or its finalizer would try to read them
    connection.invalidate()


def _ask_for_binary(_connection: Connection, cursor: Any, *_: Any) -> None:
    """Switches a psycopg cursor to binary results. It is an SQLAlchemy event hook."""
    from psycopg.pq import Format  # late, since it is an extra

    cursor.format = Format.BINARY
