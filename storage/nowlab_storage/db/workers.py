"""Which job workers are alive. Each holds a lease for as long as it can reach its queue."""

from sqlalchemy import Connection, delete, func, select

from nowlab_storage.db import leases, tables

LEASE_SECONDS = 20  # several missed heartbeats, so that a busy machine raises no alarm
_PREFIX = "worker "
_OF_WORKERS = tables.leases.c.name.startswith(_PREFIX)


def beat(connection: Connection, worker: str) -> None:
    """Records a worker's heartbeat, by taking or renewing the worker's lease."""
    leases.acquire(connection, _PREFIX + worker, worker, LEASE_SECONDS)


def leave(connection: Connection, worker: str) -> None:
    """Releases a worker's lease, so that the worker no longer counts as alive."""
    leases.release(connection, _PREFIX + worker, worker)


def count_alive(connection: Connection) -> int:
    """Counts the workers whose leases have not expired."""
    alive = tables.leases.c.until > leases.shared_now(connection)
    return connection.execute(select(func.count()).where(_OF_WORKERS, alive)).scalar_one()


def forget_dead(connection: Connection) -> None:
    """Deletes the expired leases of workers."""
    ended = tables.leases.c.until <= leases.shared_now(connection)
    connection.execute(delete(tables.leases).where(_OF_WORKERS, ended))
