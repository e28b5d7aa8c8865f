"""The ranges of history that sources are to give assets, and how far each has come."""

from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from nowlab_storage.db.tables import fetches

FetchState = Literal["running", "done", "cancelled"]


class StoredFetch(NamedTuple):
    """A job in which a connector imports a range of history from a source, and its progress."""

    id: int
    asset_id: int
    source: str
    actor: str | None  # None for a gap, which the connector fills unasked
    state: FetchState
    replaces: bool
    start_time: int
    end_time: int | None  # excluded. None stands for the present, however long the fetch takes
    reached: int
    import_id: int | None
    error: str | None
    tally: dict[str, Any]


def add(
    connection: Connection,
    asset_id: int,
    source: str,
    start: int,
    end: int | None = None,
    actor: str | None = None,
    replaces: bool = False,
) -> StoredFetch:
    """Stores a new, running fetch of a source's history for an asset, and returns the fetch."""
    new = StoredFetch(
        0, asset_id, source, actor, "running", replaces, start, end, start, None, None, {}
    )
    fields = {name: value for name, value in new._asdict().items() if name != "id"}
    return StoredFetch._make(
        connection.execute(insert(fetches).values(fields).returning(fetches)).one()
    )


def find(connection: Connection, **fields: Any) -> list[StoredFetch]:
    """Returns the fetches whose columns equal `fields`, oldest first."""
    rows = connection.execute(select(fetches).filter_by(**fields).order_by(fetches.c.id))
    return list(map(StoredFetch._make, rows))


def change(connection: Connection, seen: StoredFetch, **fields: Any) -> bool:
    """Sets a fetch's `fields` if it is still running and has not advanced since it was `seen`.

    Returns whether the fetch was changed.
    """
    unmoved = update(fetches).filter_by(id=seen.id, state="running", reached=seen.reached)
    return bool(connection.execute(unmoved.values(fields)).rowcount)


def cancel(connection: Connection, **fields: Any) -> None:
    """Cancels the running fetches whose columns equal `fields`."""
    running = update(fetches).filter_by(state="running", **fields)
    connection.execute(running.values(state="cancelled"))


def remove(connection: Connection, fetch_id: int) -> None:
    connection.execute(delete(fetches).filter_by(id=fetch_id))
