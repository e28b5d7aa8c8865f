"""Leases: the right of one process to do a job, for a time on the database's clock."""

from collections.abc import Collection

from sqlalchemy import Connection, delete, extract, func, select, update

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


def renew(connection: Connection, holders: Collection[str], seconds: float) -> None:
    """Extend whatever these holders hold."""
    until = shared_now(connection) + round(seconds * SECOND)
    connection.execute(update(leases).where(leases.c.holder.in_(holders)).values(until=until))


def release(connection: Connection, name: str, holder: str) -> bool:
    """False if the lease has gone to somebody else. A write that depends on it must then not be."""
    own = delete(leases).where(leases.c.name == name, leases.c.holder == holder)
    return bool(connection.execute(own).rowcount)


def list_held(connection: Connection) -> set[str]:
    """The names of the leases that have not run out."""
    return set(
        connection.scalars(select(leases.c.name).where(leases.c.until > shared_now(connection)))
    )
