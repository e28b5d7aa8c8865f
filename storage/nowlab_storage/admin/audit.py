"""Who changed what. An entry commits with the change that it records."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, insert, select, update

from nowlab_storage.clock import now
from nowlab_storage.db.tables import audit


class AuditEntry(NamedTuple):
    id: int
    time: int
    actor: str
    action: str
    sensor: str | None
    detail: dict[str, Any]


def record(
    connection: Connection, actor: str, action: str, sensor: str | None, /, **detail: Any
) -> None:
    entry = {"time": now(), "actor": actor, "action": action, "sensor": sensor, "detail": detail}
    connection.execute(insert(audit), entry)


def rename_sensor(connection: Connection, old: str, new: str) -> None:
    """Entries about a deleted sensor that once had the old name keep it."""
    named = audit.c.sensor == old
    deleted = select(func.max(audit.c.id)).where(named, audit.c.action == "sensor.deleted")
    since = connection.scalar(deleted) or 0
    connection.execute(update(audit).where(named, audit.c.id > since).values(sensor=new))


def newest(
    connection: Connection,
    sensors: Collection[str] | None,
    site_wide: bool,
    before: int | None,
    limit: int,
) -> list[AuditEntry]:
    statement = select(*(audit.c[name] for name in AuditEntry._fields))
    if sensors is not None:
        statement = statement.where(audit.c.sensor.in_(sensors))
    if not site_wide:
        statement = statement.where(audit.c.sensor.is_not(None))
    if before is not None:
        statement = statement.where(audit.c.id < before)
    rows = connection.execute(statement.order_by(audit.c.id.desc()).limit(limit))
    return [AuditEntry(*row) for row in rows]


def last_of(connection: Connection, sensor: str, actions: Collection[str]) -> AuditEntry | None:
    """Find a sensor's newest entry with one of these actions."""
    entries = select(*(audit.c[name] for name in AuditEntry._fields)).where(
        audit.c.sensor == sensor, audit.c.action.in_(actions)
    )
    row = connection.execute(entries.order_by(audit.c.id.desc()).limit(1)).first()
    return None if row is None else AuditEntry(*row)


def during(
    connection: Connection, sensor: str, start: int, end: int, except_by: str, limit: int
) -> list[AuditEntry]:
    """Newest first."""
    entries = select(*(audit.c[name] for name in AuditEntry._fields)).where(
        audit.c.sensor == sensor, audit.c.time.between(start, end), audit.c.actor != except_by
    )
    rows = connection.execute(entries.order_by(audit.c.id.desc()).limit(limit))
    return [AuditEntry(*row) for row in rows]


def counts_of(
    connection: Connection, sensor: str, start: int, end: int, actor: str
) -> dict[str, int]:
    """How often one actor took each action."""
    counted = select(audit.c.action, func.count()).where(
        audit.c.sensor == sensor, audit.c.time.between(start, end), audit.c.actor == actor
    )
    return dict(connection.execute(counted.group_by(audit.c.action).order_by(audit.c.action)).all())
