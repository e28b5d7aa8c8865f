"""Writes one moment of the whole database to a file that either kind of database can take.

The file is gzip of JSON lines: a header with the stored format's revision, then pages of rows,
parents before children, then each table's number of rows and last id. Bytes are in base64.
"""

import gzip
import json
import os
import tempfile
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from alembic.runtime.migration import MigrationContext
from sqlalchemy import Connection, LargeBinary, Table, func, select

from nowlab_storage.admin.numbering import last_ids
from nowlab_storage.clock import now, to_iso
from nowlab_storage.db.database import Database, present_format
from nowlab_storage.db.tables import metadata

KIND = "nowlab backup 1"
PAGE_ROWS = 1000
PAGE_BYTES = 4 * 2**20


class BackupError(Exception):
    """A backup cannot be made or restored. The message says why."""


def back_up(database: Database, path: Path, replace: bool = False) -> dict[str, int]:
    """Writes the whole database to a backup file, and returns the number of rows in each table."""
    rows: Counter[str] = Counter()
    with (
        _atomic_file(path, replace) as file,
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed,
        _snapshot(database) as connection,
    ):
        packed.write(
            _json_line(
                kind=KIND, revision=_require_newest_migration(connection), made=to_iso(now())
            )
        )
        for table in metadata.sorted_tables:
            for page in _pages(connection, table):
                packed.write(_json_line(table=table.name, columns=table.c.keys(), rows=page))
                rows[table.name] += len(page)
        packed.write(_json_line(totals=rows, last_ids=last_ids(connection)))
    return rows


@contextmanager
def _snapshot(database: Database) -> Iterator[Connection]:
    """Yields a connection that reads one consistent snapshot, while writers go on."""
    isolation = "" if database.is_sqlite else " ISOLATION LEVEL REPEATABLE READ READ ONLY"
    with database.read() as connection:
        connection.exec_driver_sql(f"BEGIN{isolation}")
        try:
            yield connection
        finally:
            if not connection.invalidated:
                connection.exec_driver_sql("ROLLBACK")


def _require_newest_migration(connection: Connection) -> str:
    """Returns the database's migration revision, or raises BackupError if it is not the newest.

    A backup never migrates, since it may be the one that is taken before an upgrade.
    """
    stored = MigrationContext.configure(connection).get_current_revision()
    if stored is None:
        raise BackupError("That database holds nothing of nowlab's. Check its address.")
    if stored != present_format():
        raise BackupError(
            f"The database has format {stored}. Back it up with the nowlab that last served it."
        )
    return stored


def _pages(connection: Connection, table: Table) -> Iterator[list[tuple[Any, ...]]]:
    """Yields a table's rows in pages of at most PAGE_ROWS, or about PAGE_BYTES of binary data."""
    binary = [column for column in table.c if isinstance(column.type, LargeBinary)]
    longest = sum(connection.scalar(select(func.max(func.length(one)))) or 0 for one in binary)
    size = min(PAGE_BYTES // (longest + 1) + 1, PAGE_ROWS)
    with connection.execute(select(table).execution_options(yield_per=size)) as found:
        for page in found.partitions():
            yield [tuple(row) for row in page]


def _json_line(**fields: Any) -> bytes:
    """Encodes the fields as one line of JSON, with bytes in base64."""
    text = json.dumps(fields, separators=(",", ":"), default=lambda raw: b64encode(raw).decode())
    return text.encode() + b"\n"


@contextmanager
def _atomic_file(path: Path, replace: bool) -> Iterator[IO[bytes]]:
    """Yields a private temporary file, which is synced and renamed to `path` on success.

    Raises BackupError if `path` exists, unless `replace`.
    """
    _require_writable_path(path, replace)
    handle, draft = tempfile.mkstemp(".part", f"{path.name}.", path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(handle)
        _require_writable_path(path, replace)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    if os.name == "posix":  # the new name is durable only once its folder is
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)


def _require_writable_path(path: Path, replace: bool) -> None:
    """Raises BackupError if `path` exists, unless it is a plain file and `replace` is set."""
    if path.exists() and not replace:
        raise BackupError(f"{path} exists. Give another name, or --force to replace it.")
    if path.exists() and not path.is_file():
        raise BackupError(f"{path} is not a plain file. Give another name.")
