"""The sources that connectors poll, and how far each has been read."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, delete, select, update

from nowlab_storage.db.database import upsert
from nowlab_storage.db.tables import fetches, sources

SourceKind = Literal["readings", "results"]


class StoredSource(NamedTuple):
    name: str
    connector: str
    kind: SourceKind
    place: dict[str, Any]  # empty until its first poll


def register(
    connection: Connection, connector: str, kind: SourceKind, names: Collection[str]
) -> None:
    """Stores the names of a connector's sources of one kind, keeping those that exist as they are.

    The connector's other sources of that kind are deleted, with their fetches.
    """
    gone = select(sources.c.name).filter_by(connector=connector, kind=kind)
    gone = gone.where(sources.c.name.not_in(names))
    connection.execute(delete(fetches).where(fetches.c.source.in_(gone)))
    connection.execute(delete(sources).where(sources.c.name.in_(gone)))
    for name in names:
        added = upsert(connection.dialect.name, sources)
        row = StoredSource(name, connector, kind, {})._asdict()
        connection.execute(added.values(row).on_conflict_do_nothing())


def list_of_kind(connection: Connection, kind: SourceKind) -> list[StoredSource]:
    rows = connection.execute(select(sources).filter_by(kind=kind).order_by(sources.c.name))
    return list(map(StoredSource._make, rows))


def place(connection: Connection, name: str) -> dict[str, Any]:
    """Reads the cursor that says how far a source has been polled, or {} before the first poll."""
    return connection.scalar(select(sources.c.place).filter_by(name=name)) or {}


def set_place(connection: Connection, name: str, reached: dict[str, Any]) -> None:
    """Stores the cursor that says how far a source has been polled."""
    connection.execute(update(sources).filter_by(name=name).values(place=reached))
