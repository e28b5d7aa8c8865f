"""Connections to PostgreSQL that also work through a pooler, and that follow a failover.

A pooler may give each transaction another session, so nothing is kept in one: no setting,
prepared statement or lock.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine

from nowlab_storage.db.prepared import run_text

READ_ONLY = "25006"  # the SQLSTATE of a write to a standby
# A server that vanishes without closing its connections is given up within ten seconds.
_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "1",
    "keepalives_count": "5",
}


def open_engine(url: URL) -> Engine:
    """Creates a pooled SQLAlchemy engine for PostgreSQL, in autocommit mode."""
    return create_engine(
        "postgresql+psycopg://",
        isolation_level="AUTOCOMMIT",
        connect_args=connection_arguments(url),
        pool_size=8,
        max_overflow=16,
        pool_timeout=5,
        hide_parameters=True,
    )


def connection_arguments(url: URL) -> dict[str, Any]:
    """Returns the keyword arguments of `psycopg.connect` for an address.

    Default timeouts are added where neither the address nor a PG* variable sets them. Prepared
    statements are off, and among several hosts a writable one is asked for by default.
    """
    from psycopg.pq import Conninfo  # late, since it is an extra

    given = url.translate_connect_args(username="user", database="dbname") | dict(url.query)
    ambient = {
        one.keyword.decode(): one.val.decode(errors="replace")
        for one in Conninfo.get_defaults()
        if one.val and one.val != one.compiled
    }
    defaults, chosen = dict(_DEFAULTS), ambient | given
    if any("," in chosen.get(key, "") for key in ("host", "hostaddr")):
        defaults["target_session_attrs"] = "read-write"  # libpq would settle for a standby
    unset = {key: value for key, value in defaults.items() if key not in chosen}
    return unset | given | {"prepare_threshold": None}


def begin(connection: Connection, wait: int) -> None:
    """Begins a durable transaction that waits up to `wait` milliseconds for each lock."""
    run_text(
        connection, f"BEGIN; SET LOCAL lock_timeout = {wait}; SET LOCAL synchronous_commit = on"
    )


@contextmanager
def without_jit(connection: Connection) -> Iterator[None]:
    """Keeps PostgreSQL from compiling the block's queries. On SQLite it does nothing.

    PostgreSQL compiles a query that it expects to be costly, each time anew. For a few index
    lookups on each of a site's sensors, that takes longer than the query. The block may only read,
    and must not lie in a transaction.
    """
    if connection.dialect.name != "postgresql":
        yield
        return
    connection.rollback()
    with connection.begin():  # in autocommit mode this only arms commit and rollback
        run_text(connection, "BEGIN; SET LOCAL jit = off")
        yield
