"""Leases: the right of one process to do a job, for a time on the database's clock."""

from collections.abc import Collection
from functools import cache

from sqlalchemy import Connection, Executable, bindparam, delete, extract, func, select, update

from nowlab_storage.clock import SECOND, now
from nowlab_storage.db.database import upsert
from nowlab_storage.db.tables import leases

_RELEASE = delete(leases).filter_by(name=bindparam("name"), holder=bindparam("holder"))


def shared_now(connection: Connection) -> int:
    """Returns the present time in microseconds by the database's clock, which replicas share."""
    if connection.dialect.name == "sqlite":
        return now()
    seconds = connection.execute(select(extract("epoch", func.clock_timestamp()))).scalar_one()
    return int(seconds * SECOND)


def acquire(connection: Connection, name: str, holder: str, seconds: float) -> bool:
    """Takes or renews a lease for `seconds`. Returns False while another holder has the lease."""
    present = shared_now(connection)
    fields = {"name": name, "holder": holder, "until": present + round(seconds * SECOND)}
    taken = connection.scalar(_take(connection.dialect.name), {**fields, "present": present})
    return taken is not None


def renew(connection: Connection, holders: Collection[str], seconds: float) -> None:
    """Makes all the leases of these holders expire `seconds` from now."""
    until = shared_now(connection) + round(seconds * SECOND)
    connection.execute(update(leases).where(leases.c.holder.in_(holders)).values(until=until))


def release(connection: Connection, name: str, holder: str) -> bool:
    """Deletes a holder's lease, and returns whether the holder still had it.

    After False, a write that needs the lease must stop.
    """
    return bool(connection.execute(_RELEASE, {"name": name, "holder": holder}).rowcount)


def list_taken(connection: Connection) -> set[str]:
    """Returns the names of the leases that have not run out."""
    return set(
        connection.scalars(select(leases.c.name).where(leases.c.until > shared_now(connection)))
    )


@cache
def _take(dialect: str) -> Executable:
    """Builds the upsert that grants a lease that is new, expired or already the same holder's."""
    added = upsert(dialect, leases)
    free = (leases.c.holder == added.excluded.holder) | (leases.c.until <= bindparam("present"))
    fields = {"holder": added.excluded.holder, "until": added.excluded.until}
    taken = added.on_conflict_do_update(index_elements=[leases.c.name], set_=fields, where=free)
    return taken.returning(leases.c.name)
