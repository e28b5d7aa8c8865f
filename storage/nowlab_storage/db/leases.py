"""Elects one replica for a job that only one may do."""

from sqlalchemy import Connection, delete, extract, func, select

from nowlab_storage.clock import SECOND, now
from nowlab_storage.db.database import upsert
from nowlab_storage.db.tables import leases


def shared_now(connection: Connection) -> int:
    """The time by the one clock that all replicas can agree on: the database's."""
    if connection.dialect.name == "sqlite":
        return now()
    seconds = connection.execute(select(extract("epoch", func.clock_timestamp()))).scalar_one()
    return int(seconds * SECOND)


def acquire(connection: Connection, name: str, holder: str, seconds: float) -> bool:
    """Take or renew a lease. False while somebody else holds it."""
    present = shared_now(connection)
    fields = {"name": name, "holder": holder, "until": present + round(seconds * SECOND)}
    taken = (
        upsert(connection.dialect.name, leases)
        .values(fields)
        .on_conflict_do_update(
            index_elements=[leases.c.name],
            set_=fields,
            where=(leases.c.holder == holder) | (leases.c.until <= present),
        )
    )
    return connection.scalar(taken.returning(leases.c.name)) is not None


def release(connection: Connection, name: str, holder: str) -> None:
    connection.execute(delete(leases).where(leases.c.name == name, leases.c.holder == holder))
