"""The record of each import and removal that can be undone."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, select, tuple_, update

from nowlab_storage.db.database import Database
from nowlab_storage.db.tables import hidden_blocks, imports, prior_blocks
from nowlab_storage.historian import block_store

# A removal is `partial`, and an undo `undoing`, from its first transaction until its last.
ImportState = Literal["partial", "done", "undoing", "undone"]

_PAGE = 200


class LoggedImport(NamedTuple):
    id: int
    asset_id: int
    revision: int
    started_at: int
    state: ImportState
    digest: str
    summary: dict[str, Any]
    new_slots: list[int] | None


_LOGGED = select(*imports.c[LoggedImport._fields]).where(imports.c.state.is_not(None))
_ORDER = imports.c.revision, imports.c.id  # one of lab results alone raises no revision


def get(connection: Connection, import_id: int) -> LoggedImport | None:
    """Returns the record of an import or a removal, or None if no undo record is kept of it."""
    row = connection.execute(_LOGGED.where(imports.c.id == import_id)).first()
    return None if row is None else LoggedImport(*row)


def change(connection: Connection, import_id: int, **fields: Any) -> None:
    """Sets the given columns of an import's row."""
    connection.execute(update(imports).filter_by(id=import_id).values(fields))


def newest_first(
    connection: Connection, asset_id: int | None = None, before: int | None = None
) -> Iterator[LoggedImport]:
    """Yields the imports and removals on record, of one asset or all, with ids below `before`."""
    own = _LOGGED if asset_id is None else _LOGGED.where(imports.c.asset_id == asset_id)
    while True:
        older = own if before is None else own.where(imports.c.id < before)
        rows = connection.execute(older.order_by(imports.c.id.desc()).limit(_PAGE)).all()
        yield from map(LoggedImport._make, rows)
        if len(rows) < _PAGE:
            return
        before = rows[-1].id


def with_digest(connection: Connection, asset_id: int, digest: str) -> LoggedImport | None:
    """Finds an asset's newest import or removal whose request has this digest, to spot a retry.

    One that is undone, or being undone, does not count.
    """
    same = _LOGGED.filter_by(asset_id=asset_id, digest=digest).where(
        imports.c.state.in_(["partial", "done"])
    )
    row = connection.execute(same.order_by(imports.c.id.desc()).limit(1)).first()
    return None if row is None else LoggedImport(*row)


def being_undone(connection: Connection) -> list[int]:
    """Lists the ids of the imports and removals whose undo has begun but not finished."""
    return list(connection.scalars(select(imports.c.id).filter_by(state="undoing")))


def later_ids(
    connection: Connection, first: LoggedImport, *which: ColumnElement[bool]
) -> list[int]:
    """Lists the ids of the same asset's imports and removals that came after `first`, in order.

    `which` are further SQL conditions.
    """
    later = select(imports.c.id).where(
        imports.c.asset_id == first.asset_id, tuple_(*_ORDER) > (first.revision, first.id), *which
    )
    return list(connection.scalars(later.order_by(*_ORDER)))


def note_joins(connection: Connection, import_id: int, joins: Sequence[tuple[int, int]]) -> None:
    """Records the (source, target) columns between which a tag rename copied readings."""
    change(connection, import_id, summary={"joins": joins})


def later_joins(connection: Connection, first: LoggedImport) -> dict[int, list[list[int]]]:
    """Returns the columns that each tag rename after the import `first` merged, by its import id.

    A join is a (source, target) pair of slots, between which the rename copied readings.
    """
    ids = later_ids(connection, first, imports.c.state.is_(None), imports.c.summary.is_not(None))
    found = select(imports.c.id, imports.c.summary).where(imports.c.id.in_(ids))
    return {row.id: row.summary["joins"] for row in connection.execute(found)}


def labels(connection: Connection, import_id: int) -> dict[str, Any] | None:
    """Reads the record of the changes that an import made to lab results, or returns None."""
    own = select(imports.c.labels).filter_by(id=import_id)
    found: dict[str, Any] | None = connection.scalar(own)
    return found


def labels_of_asset(connection: Connection, asset_id: int) -> list[dict[str, Any]]:
    """Reads the record of changes to lab results from each of an asset's imports that has one."""
    own = select(imports.c.labels).filter_by(asset_id=asset_id)
    return [one for one in connection.scalars(own) if one]


def forget_older(database: Database, cutoff: int) -> None:
    """Deletes the undo records of the imports begun before `cutoff`. The imported samples stay."""
    old = (imports.c.started_at < cutoff) & imports.c.revision.is_not(None)
    forgotten = dict.fromkeys(["state", "digest", "summary", "new_slots", "labels"])
    with database.write() as connection:
        connection.execute(
            update(imports)
            .where(old, imports.c.state.is_distinct_from("undoing"))
            .values(forgotten)
        )
    for table in (prior_blocks, hidden_blocks):
        block_store.clear(database, table, old & imports.c.state.is_(None))
