"""Fills an empty database from a backup, in one transaction and a page at a time."""

import gzip
import json
import zlib
from base64 import b64decode
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from alembic import command
from alembic.util import CommandError
from sqlalchemy import (
    JSON,
    Connection,
    LargeBinary,
    MetaData,
    Table,
    delete,
    exc,
    insert,
    inspect,
    select,
    update,
)

from nowlab_storage.admin.backup import KIND, BackupError
from nowlab_storage.admin.numbering import continue_numbering
from nowlab_storage.db import tables
from nowlab_storage.db.database import Database, migrations
from nowlab_storage.db.tables import NO_ARTEFACT
from nowlab_storage.registry import pieces

MAX_LINE_BYTES = 512 * 2**20
_REVISION_TABLE = "alembic_version"
_DAMAGE = gzip.BadGzipFile, EOFError, zlib.error, ValueError, LookupError, TypeError


def restore_into(database: Database, path: Path, trust_models: bool = False) -> dict[str, int]:
    """Restores a backup into an empty database, and returns the number of rows in each table.

    A backup of an older format is migrated. Its models are dropped, to be trained again, unless
    `trust_models`.
    """
    with database.restructuring() as connection:
        _drop_empty_tables(connection)
        try:
            rows = _load_tables(connection, _json_lines(path))
        except (*_DAMAGE, exc.IntegrityError, exc.DataError) as error:
            cause = str(error).partition("\n")[0]
            raise BackupError(f"{path} is damaged, or not a nowlab backup: {cause}") from error
        command.upgrade(migrations(connection), "head")
        if not trust_models:
            _delete_models(connection)
            pieces.forget(connection, pieces.ARRAYS)
        connection.execute(delete(tables.leases))  # their holders work on another database
    return rows


def _json_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yields each line of a gzipped backup file, parsed as JSON."""
    with gzip.open(path) as file:
        while line := file.readline(MAX_LINE_BYTES):
            yield json.loads(line)


def _drop_empty_tables(connection: Connection) -> None:
    """Drops nowlab's tables if they are all empty, and raises BackupError if any has data.

    A worker that started early has made empty tables, perhaps of another format.
    """
    if inspect(connection).has_table(_REVISION_TABLE):
        with suppress(CommandError):
            command.upgrade(migrations(connection), "head")  # so that its tables have known names
    own = MetaData()
    own.reflect(connection, only=lambda name, _: name in {*tables.metadata.tables, _REVISION_TABLE})
    for table in own.tables.values():
        if table.name != _REVISION_TABLE and connection.execute(select(table).limit(1)).first():
            raise BackupError(
                f"The database is not empty: it has {table.name}. "
                "Restore into a new database or data folder, before the service first starts."
            )
    own.drop_all(connection)


def _load_tables(connection: Connection, lines: Iterator[dict[str, Any]]) -> dict[str, int]:
    """Creates a backup's tables, and inserts its rows. Returns the row count of each table.

    It also checks the counts against the backup's totals, and restores the id counters.
    """
    header = next(lines, {})
    if header["kind"] != KIND:
        raise BackupError("A newer nowlab made this backup. Upgrade nowlab.")
    made = _make_tables(connection, header["revision"])
    rows: Counter[str] = Counter()
    totals, last_ids = None, {}
    for line in lines:  # to the very end, where gzip checks its checksum
        if "totals" in line:
            totals, last_ids = line["totals"], line.get("last_ids", {})
        else:
            _insert(connection, made[line["table"]], line["columns"], line["rows"])
            rows[line["table"]] += len(line["rows"])
    if totals != rows:
        raise ValueError("rows are missing")
    for name in {*rows, *last_ids}:
        continue_numbering(connection, made[name], last_ids)
    return rows


def _make_tables(connection: Connection, revision: str) -> dict[str, Table]:
    """Creates nowlab's tables by migrating up to `revision`, and returns them by name."""
    others = {*inspect(connection).get_table_names(), _REVISION_TABLE}
    try:
        command.upgrade(migrations(connection), revision)
    except CommandError as error:
        raise BackupError(f"A newer nowlab made this backup ({error}). Upgrade nowlab.") from error
    made = MetaData()
    made.reflect(connection, only=lambda name, _: name not in others)
    for table in made.tables.values():
        for column in table.c:
            if isinstance(column.type, JSON):
                column.type = tables.Json  # so that a null stays SQL's NULL
    return dict(made.tables)


def _insert(connection: Connection, table: Table, names: list[str], page: list[list[Any]]) -> None:
    """Inserts a page of backup rows with the columns `names`, decoding binary cells from base64."""
    binary = [name for name in names if isinstance(table.c[name].type, LargeBinary)]
    rows = [dict(zip(names, values, strict=True)) for values in page]
    for row in rows:
        row |= {name: b64decode(row[name]) for name in binary if row[name] is not None}
    connection.execute(insert(table), rows)


def _delete_models(connection: Connection) -> None:
    """Deletes the restored models, so that they are rebuilt from the history.

    Whoever could change the file could put code in a model, and fix its checksum too.
    """
    connection.execute(delete(tables.artefacts))
    connection.execute(update(tables.versions).values(format=NO_ARTEFACT))
