"""Connections and transactions, alike on SQLite and PostgreSQL."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, make_url, text
from sqlalchemy.dialects import postgresql, sqlite

from nowlab_storage.db.lock_waits import PATIENT_SECONDS, LockTimeoutError, LockWaits
from nowlab_storage.db.prepared import run_text

SET_UP_LOCK = 0x6E6F776C
# psycopg reports a read-only server, and most failures of its disk, as InternalError.
_OUTAGES = exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError


class StorageUnavailableError(Exception):
    """The database is away or refuses writes. Nothing was acknowledged, so try again."""


class UnreadableFormatError(Exception):
    """The database holds something that this installation cannot read. Trying again is no use."""


class Database:
    def __init__(self, url: str | URL, durable: bool = True) -> None:
        """`durable=False` is for scratch databases, such as a backtest's."""
        self.url = make_url(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.engine = _sqlite(self.url, durable) if self.is_sqlite else _postgres(self.url)
        # SQLite makes waiting writers sleep and poll; within a process a lock is faster and fair.
        self._writer = threading.Lock()
        self._waits = LockWaits()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection on which each statement sees all that is committed."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except _OUTAGES as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise StorageUnavailableError(cause) from error

    @contextmanager
    def write(self, patient: bool = False) -> Iterator[Connection]:
        """A transaction that is durable when the block ends, and undone if it raises.

        Within a request it waits only briefly for a lock, unless it is `patient`.
        """
        with (
            self._waits.allowance(patient) as seconds,
            self._turn(seconds) as left,
            self.read() as connection,
        ):
            connection.begin()  # in autocommit mode this only arms commit and rollback
            self._begin(connection, left)
            yield connection
            connection.commit()

    @contextmanager
    def alone(self) -> Iterator[Connection]:
        """A transaction that changes the set-up. Only one runs at a time, on any replica."""
        with self.write() as connection:
            if not self.is_sqlite:
                connection.execute(text(f"SELECT pg_advisory_xact_lock({SET_UP_LOCK})"))
            yield connection

    @contextmanager
    def restructuring(self) -> Iterator[Connection]:
        """As `alone`, for changing tables.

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

    def migrate(self) -> None:
        """Bring the tables to the present format, in one transaction."""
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
        """This thread's turn to write to SQLite, with what is left of the time to wait."""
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
        wait = max(round(1000 * seconds), 1)
        if not self.is_sqlite:
            run_text(connection, f"BEGIN; SET LOCAL lock_timeout = {wait}")
            return
        run_text(connection, f"PRAGMA busy_timeout = {wait}")
        try:
            # A deferred transaction fails at once when it must upgrade its lock.
            run_text(connection, "BEGIN IMMEDIATE")
        finally:
            run_text(connection, f"PRAGMA busy_timeout = {1000 * PATIENT_SECONDS:.0f}")
        self._waits.end_jam()  # there is only this one lock


def migrations(connection: Connection | None = None) -> Config:
    """Alembic's settings, to run in the transaction of this connection."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "nowlab_storage:migrations")
    return config


@cache
def present_format() -> str:
    """The revision of the newest migration."""
    return str(ScriptDirectory.from_config(migrations()).get_current_head())


def sqlite_url(path: Path) -> URL:
    return URL.create("sqlite", database=str(path))


def upsert(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that has the `on_conflict_*` methods."""
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def _sqlite(url: URL, durable: bool) -> Engine:
    engine = create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        connect_args={"timeout": PATIENT_SECONDS},
        pool_size=8,
        max_overflow=-1,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA journal_size_limit = 67108864")

    return engine


def _postgres(url: URL) -> Engine:
    return create_engine(
        url.set(drivername="postgresql+psycopg"),
        isolation_level="AUTOCOMMIT",
        connect_args={
            "connect_timeout": 3,
            "tcp_user_timeout": 10_000,
            "options": f"-c lock_timeout={PATIENT_SECONDS:.0f}s -c synchronous_commit=on",
        },
        pool_size=8,
        max_overflow=16,
        pool_timeout=5,
        hide_parameters=True,
    )
