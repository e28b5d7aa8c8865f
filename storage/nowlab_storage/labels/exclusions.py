"""Periods that a sensor must not learn from."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from nowlab_storage.db.tables import exclusions


class StoredExclusion(NamedTuple):
    id: int
    start_time: int
    end_time: int  # included
    tag: str  # "" for everything
    note: str
    actor: str
    made_at: int


_COLUMNS = [exclusions.c[name] for name in StoredExclusion._fields]
_OWN = (
    select(*_COLUMNS)
    .where(exclusions.c.sensor_id == bindparam("sensor"))
    .order_by(exclusions.c.start_time, exclusions.c.id)
)


def list_all(connection: Connection, sensor_id: int) -> list[StoredExclusion]:
    """Lists a sensor's excluded periods, in the order of their starts."""
    return list(map(StoredExclusion._make, connection.execute(_OWN, {"sensor": sensor_id})))


def add(connection: Connection, sensor_id: int, **fields: Any) -> StoredExclusion:
    """Stores an excluded period for a sensor, and returns it with its new id."""
    added = insert(exclusions).values(sensor_id=sensor_id, **fields).returning(*_COLUMNS)
    return StoredExclusion(*connection.execute(added).one())


def change(connection: Connection, exclusion_id: int, **fields: Any) -> None:
    """Sets the given columns of an excluded period."""
    connection.execute(update(exclusions).where(exclusions.c.id == exclusion_id).values(**fields))


def remove(connection: Connection, exclusion_id: int) -> None:
    connection.execute(delete(exclusions).where(exclusions.c.id == exclusion_id))
