"""API keys. Only a key's digest is stored."""

from typing import NamedTuple

from sqlalchemy import Connection, select, update

from nowlab_storage.db.database import upsert
from nowlab_storage.db.tables import keys


class StoredKey(NamedTuple):
    name: str
    role: str
    sensors: list[str] | None  # None: every sensor
    created_at: int
    revoked_at: int | None


_KEYS = select(*(keys.c[name] for name in StoredKey._fields))


def find(connection: Connection, digest: str) -> StoredKey | None:
    """Returns the API key whose secret has this digest, even if it is revoked, or None."""
    row = connection.execute(_KEYS.where(keys.c.digest == digest)).first()
    return None if row is None else StoredKey(*row)


def list_all(connection: Connection) -> list[StoredKey]:
    return [StoredKey(*row) for row in connection.execute(_KEYS.order_by(keys.c.name))]


def add(connection: Connection, key: StoredKey, digest: str, replace: bool = False) -> bool:
    """Stores an API key, and returns whether it did. A taken name is refused, unless `replace`."""
    fields = key._asdict() | {"digest": digest}
    statement = upsert(connection.dialect.name, keys).values(fields)
    if replace:
        statement = statement.on_conflict_do_update(index_elements=[keys.c.name], set_=fields)
    else:
        statement = statement.on_conflict_do_nothing()
    return connection.scalar(statement.returning(keys.c.name)) is not None


def replace_secret(connection: Connection, name: str, digest: str) -> StoredKey | None:
    """Stores the digest of a key's new secret. Returns the key, or None if revoked or unknown."""
    standing = update(keys).where(keys.c.name == name, keys.c.revoked_at.is_(None))
    connection.execute(standing.values(digest=digest))
    return find(connection, digest)


def limit_to(connection: Connection, name: str, sensors: list[str]) -> None:
    """Sets the list of sensors that an API key may access."""
    connection.execute(update(keys).where(keys.c.name == name).values(sensors=sensors))


def revoke(connection: Connection, name: str, now: int) -> None:
    """Marks an API key as revoked at the time `now`, unless it is revoked already."""
    standing = update(keys).where(keys.c.name == name, keys.c.revoked_at.is_(None))
    connection.execute(standing.values(revoked_at=now))
