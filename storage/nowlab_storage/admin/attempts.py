"""What the requests that came with an idempotency key have made."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from nowlab_storage.db.database import upsert
from nowlab_storage.db.tables import attempts


class StoredAttempt(NamedTuple):
    key: str
    request: str
    outcome: dict[str, Any]


def find(connection: Connection, key: str) -> StoredAttempt | None:
    """Returns the stored request and outcome for an idempotency key, or None."""
    row = connection.execute(select(attempts).where(attempts.c.key == key)).first()
    return None if row is None else StoredAttempt(*row)


def put(connection: Connection, attempt: StoredAttempt) -> None:
    """Stores a request's outcome under its idempotency key, replacing any earlier one."""
    statement = upsert(connection.dialect.name, attempts).values(attempt._asdict())
    connection.execute(
        statement.on_conflict_do_update(index_elements=[attempts.c.key], set_=attempt._asdict())
    )
