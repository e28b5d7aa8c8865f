"""Connections and transactions, alike on SQLite and PostgreSQL."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Table, exc, text
from sqlalchemy.dialects.postgresql import Insert as PostgresInsert
from sqlalchemy.dialects.sqlite import Insert as SqliteInsert

from nowlab_storage.db import postgres, sqlite
from nowlab_storage.db.addresses import parse_url
from nowlab_storage.db.lock_waits import PATIENT_SECONDS, LockTimeoutError, LockWaits
from nowlab_storage.db.time_slices import TimeSlices

SET_UP_LOCK = 0x6E6F776C
# psycopg reports a read-only server, and most failures of its disk, as InternalError.
OUTAGES = exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError
KEYS_A_QUERY = 5000  # in one IN list


class StorageUnavailableError(Exception):
    """The database is away or refuses writes. Nothing was acknowledged, so try again."""


class UnreadableFormatError(Exception):
    """The database holds something that this installation cannot read. Trying again is no use."""


@contextmanager
def _lent(connection: Connection) -> Iterator[Connection]:
    """Yields an existing connection, and rolls back any open transaction before and after."""
    connection.rollback()
    try:
        yield connection
    finally:
        connection.rollback()


class Database:
    def __init__(self, url: str | URL, durable: bool = True) -> None:
        """Sets up the connection pool. `durable=False` is for scratch databases."""
        self.url = parse_url(url) if isinstance(url, str) else url
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        if self.is_sqlite:
            self.engine = sqlite.open_engine(self.url, durable)
            self._log = sqlite.log_file(self.url)
        else:
            self.engine = postgres.open_engine(self.url)
        # SQLite makes waiting writers sleep and poll; within a process a lock is faster and fair.
        self._writer = threading.Lock()
        self.waits = LockWaits()
        self._slices = TimeSlices()

    def time_slice(self) -> AbstractContextManager[None]:
        """Returns a context manager that lets threads run one at a time, on SQLite only.

        A turn takes about a millisecond. On PostgreSQL the context does nothing, since threads
        there must overlap their waits.
        """
        return self._slices.take() if self.is_sqlite else nullcontext()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Yields an autocommit connection, on which each statement sees all that is committed.

        An outage of the database within the block is raised as StorageUnavailableError.
        """
        try:
            with self.engine.connect() as connection:
                yield connection
        except OUTAGES as error:
            cause = getattr(error, "orig", error)
            if getattr(cause, "sqlstate", None) == postgres.READ_ONLY:
                self.engine.dispose()  # the address may lead to the new primary by now
            raise StorageUnavailableError(str(cause).partition("\n")[0]) from error

    @contextmanager
    def write(self, patient: bool = False, on: Connection | None = None) -> Iterator[Connection]:
        """Yields a connection in a transaction, which commits at the end or rolls back on an error.

        Within a request the wait for a lock is brief, unless `patient`. `on` is a connection from
        `read` to reuse, since threads that wait for the caller may have taken all the others.
        """
        with self.waits.allowance(patient) as seconds, self.transaction(seconds, on) as connection:
            yield connection

    @contextmanager
    def transaction(self, seconds: float, on: Connection | None = None) -> Iterator[Connection]:
        """Yields a connection in a write transaction that waits up to `seconds` for a lock.

        The transaction commits when the block ends, and SQLite's log is then checkpointed if that
        is due. `on` is a connection from `read` to reuse.
        """
        with self._turn(seconds) as left, _lent(on) if on else self.read() as connection:
            connection.begin()  # in autocommit mode this only arms commit and rollback
            self._begin(connection, left)
            yield connection
            connection.commit()
            if self.is_sqlite:
                sqlite.checkpoint_if_due(connection, self._log)

    @contextmanager
    def alone(self, patient: bool = False) -> Iterator[Connection]:
        """Yields a write transaction under the global lock for changes of the set-up.

        Only one such transaction runs at a time, across all replicas.
        """
        with self.write(patient) as connection:
            if not self.is_sqlite:
                connection.execute(text(f"SELECT pg_advisory_xact_lock({SET_UP_LOCK})"))
            yield connection

    @contextmanager
    def restructuring(self) -> Iterator[Connection]:
        """Yields a transaction for altering tables, of which only one runs at a time.

        SQLite changes a table by copying and dropping it, which must not cascade. So its foreign
        keys are off meanwhile, and are checked at the end.
        """
        if not self.is_sqlite:
            with self.alone() as connection:
                yield connection
            return
        with self._turn(PATIENT_SECONDS) as left, self.read() as connection:
            connection.detach()  # it never returns to the pool
            connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
            before = connection.exec_driver_sql("SELECT total_changes()").scalar()
            self._begin(connection, left)
            yield connection
            changed = connection.exec_driver_sql("SELECT total_changes()").scalar() != before
            if changed and (row := connection.exec_driver_sql("PRAGMA foreign_key_check").first()):
                raise UnreadableFormatError(f"A row of {row[0]} refers to a missing {row[2]}.")
            connection.commit()

    def is_current(self) -> bool:
        """Tells whether the database's tables are at the newest migration."""
        with self.read() as connection:
            return MigrationContext.configure(connection).get_current_revision() == present_format()

    def migrate(self) -> None:
        """Runs all pending migrations, in one transaction.

        Raises UnreadableFormatError if a newer nowlab wrote the database.
        """
        with self.restructuring() as connection:
            try:
                command.upgrade(migrations(connection), "head")
            except CommandError as error:
                message = f"The database was written by a newer nowlab ({error}). Upgrade nowlab."
                raise UnreadableFormatError(message) from error

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _turn(self, seconds: float) -> Iterator[float]:
        """Holds this process's SQLite write lock, and yields what is left of `seconds` to wait.

        Raises StorageUnavailableError if the lock does not come in time. PostgreSQL needs no lock.
        """
        if not self.is_sqlite:
            yield seconds
            return
        deadline = time.monotonic() + seconds
        if not self._writer.acquire(timeout=seconds):
            raise StorageUnavailableError("database is locked") from LockTimeoutError()
        try:
            yield deadline - time.monotonic()
        finally:
            self._writer.release()

    def _begin(self, connection: Connection, seconds: float) -> None:
        """Begins a write transaction that waits up to `seconds` for a lock.

        On SQLite, getting the lock also resets the circuit breaker in `waits`.
        """
        wait = max(round(1000 * seconds), 1)
        if self.is_sqlite:
            sqlite.begin(connection, wait)
            self.waits.end_jam()  # there is only this one lock
        else:
            postgres.begin(connection, wait)


def migrations(connection: Connection | None = None) -> Config:
    """Returns Alembic's settings, to run in the transaction of this connection."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "nowlab_storage:migrations")
    return config


@cache
def present_format() -> str:
    """Returns the revision of the newest migration."""
    return str(ScriptDirectory.from_config(migrations()).get_current_head())


def sqlite_url(path: Path) -> URL:
    return URL.create("sqlite", database=str(path))


def upsert(dialect: str, table: Table) -> SqliteInsert | PostgresInsert:
    """Returns an INSERT into `table` in this SQL dialect, which has the `on_conflict_*` methods."""
    return SqliteInsert(table) if dialect == "sqlite" else PostgresInsert(table)
