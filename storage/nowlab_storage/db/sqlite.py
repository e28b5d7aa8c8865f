"""Connections to SQLite, and checkpoints that no write can overlap.

Up to 3.51.2, SQLite can lose a commit and corrupt the file if one connection starts a checkpoint
while another starts the log anew (sqlite.org/wal.html, "The WAL-Reset Bug"). Its automatic
checkpoints run after the write lock is released, so they are off.
"""

import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, StaticPool, create_engine, event, exc

from nowlab_storage.db.lock_waits import PATIENT_SECONDS
from nowlab_storage.db.prepared import run_text

OLDEST_VERSION = (3, 35)  # the first with RETURNING
LOG_BYTES = 4 * 2**20  # about the 1000 pages at which SQLite itself would checkpoint


class OldSqliteError(OSError):
    """The system's SQLite library is too old."""


def open_engine(url: URL, durable: bool) -> Engine:
    """Creates a pooled SQLAlchemy engine for SQLite, or raises OldSqliteError if it is too old.

    Without `durable`, commits are not synced to disk, and an address with no file gives a database
    in memory. That has one connection, so its users must take turns.
    """
    if sqlite3.sqlite_version_info < OLDEST_VERSION:
        raise OldSqliteError(
            f"nowlab needs SQLite {'.'.join(map(str, OLDEST_VERSION))} or later, and this Python "
            f"has {sqlite3.sqlite_version}. Install it with a Python that brings its own SQLite, "
            "such as uv's or conda's."
        )
    on_disk = durable or url.database
    pool = {"pool_size": 8, "max_overflow": -1} if on_disk else {"poolclass": StaticPool}
    engine = create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        connect_args={"timeout": PATIENT_SECONDS, "check_same_thread": False},
        hide_parameters=True,
        **pool,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        """Sets a new connection's pragmas: WAL, syncing, foreign keys, no automatic checkpoint."""
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        # A log that starts anew is cut to this size, so a larger one is due for a checkpoint.
        connection.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")

    return engine


def begin(connection: Connection, wait: int) -> None:
    """Begins a transaction with the write lock, waiting up to `wait` milliseconds for the lock."""
    run_text(connection, f"PRAGMA busy_timeout = {wait}")
    try:
        # A deferred transaction fails at once when it must upgrade its lock.
        run_text(connection, "BEGIN IMMEDIATE")
    finally:
        run_text(connection, f"PRAGMA busy_timeout = {1000 * PATIENT_SECONDS:.0f}")


def log_file(url: URL) -> Path:
    """Returns the path of the database's write-ahead log."""
    return Path(f"{Path(url.database or '').resolve()}-wal")


def checkpoint_if_due(connection: Connection, log: Path) -> None:
    """Copies the write-ahead log into the database if it has grown too large.

    It follows a commit, which stands whatever happens here. A failure is left to the next one.

    One connection holds the lock and another copies. `wal_checkpoint(FULL)` would not do: it goes
    on without the lock if it cannot get it.
    """
    with suppress(OSError, exc.OperationalError):
        if log.stat().st_size > LOG_BYTES:
            begin(connection, wait=0)
            try:
                with connection.engine.connect() as other:
                    other.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").close()
            finally:
                run_text(connection, "ROLLBACK")
