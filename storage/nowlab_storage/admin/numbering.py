"""Carries each table's last id through a backup, so that a deleted row's id is never used again.

An import's record names its sensors and lab results by id, and may outlive them.
"""

from collections.abc import Mapping

from sqlalchemy import Connection, Table, func, select, text

from nowlab_storage.db.tables import metadata

_LAST_IN_SQLITE = text("SELECT seq FROM sqlite_sequence WHERE name = :name")
_LAST_IN_POSTGRESQL = text(
    "SELECT last_value FROM pg_sequences WHERE "
    "quote_ident(schemaname) || '.' || quote_ident(sequencename) "
    "= pg_get_serial_sequence(:name, :column)"
)


def last_ids(connection: Connection) -> dict[str, int]:
    """Reads the last id that each auto-incrementing table has handed out, by table name."""
    last = _LAST_IN_SQLITE if connection.dialect.name == "sqlite" else _LAST_IN_POSTGRESQL
    return {
        name: connection.scalar(last, {"name": name, "column": column.name}) or 0
        for name, table in metadata.tables.items()
        if table.dialect_options["sqlite"]["autoincrement"]
        and (column := table.autoincrement_column) is not None
    }


def continue_numbering(connection: Connection, table: Table, given: Mapping[str, int]) -> None:
    """Sets a restored table's id counter to its highest id, or to its id in `given` if higher."""
    if (column := table.autoincrement_column) is None:
        return
    last = max(connection.scalar(select(func.max(column))) or 0, given.get(table.name, 0))
    if connection.dialect.name == "postgresql" and last:
        sequence = func.pg_get_serial_sequence(table.name, column.name)
        connection.execute(select(func.setval(sequence, last)))
    elif given.get(table.name):
        own = {"name": table.name, "last": last}
        connection.execute(text("DELETE FROM sqlite_sequence WHERE name = :name"), own)
        connection.execute(text("INSERT INTO sqlite_sequence VALUES (:name, :last)"), own)
