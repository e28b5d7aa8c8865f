"""Who changed what. An entry commits with the change that it records."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, case, func, insert, select, update

from nowlab_storage.clock import now
from nowlab_storage.db.tables import audit


class AuditEntry(NamedTuple):
    id: int
    time: int
    actor: str
    action: str
    sensor: str | None
    detail: dict[str, Any]


# Built once, since a list of sensors runs it for each, and building costs more than running.
_LAST_OF = (
    select(*audit.c[AuditEntry._fields])
    .where(audit.c.sensor == bindparam("sensor"))
    .where(audit.c.action.in_(bindparam("actions", expanding=True)))
    .order_by(audit.c.id.desc())
    .limit(1)
)


def record(
    connection: Connection, actor: str, action: str, sensor: str | None, /, **detail: Any
) -> None:
    """Adds an entry to the audit log, stamped with the present time."""
    entry = {"time": now(), "actor": actor, "action": action, "sensor": sensor, "detail": detail}
    connection.execute(insert(audit), entry)


def rename_sensor(connection: Connection, old: str, new: str) -> None:
    """Moves a sensor's audit entries to its new name.

    The entries of an earlier, deleted sensor of the same name stay as they are.
    """
    connection.execute(
        update(audit).where(_of_existing_sensors(connection, [old])).values(sensor=new)
    )


def newest(
    connection: Connection,
    sensors: Collection[str] | None,
    site_wide: bool,
    before: int | None,
    limit: int,
    deleted_too: bool = True,
) -> list[AuditEntry]:
    """Lists the newest audit entries with ids below `before`, of these sensors or of all.

    `site_wide` includes the entries that concern no sensor, if `sensors` is None. `deleted_too`
    includes the entries of earlier sensors that had one of these names.
    """
    statement = select(*(audit.c[name] for name in AuditEntry._fields))
    if sensors is not None:
        named = (
            audit.c.sensor.in_(sensors)
            if deleted_too
            else _of_existing_sensors(connection, sensors)
        )
        statement = statement.where(named)
    if not site_wide:
        statement = statement.where(audit.c.sensor.is_not(None))
    if before is not None:
        statement = statement.where(audit.c.id < before)
    rows = connection.execute(statement.order_by(audit.c.id.desc()).limit(limit))
    return [AuditEntry(*row) for row in rows]


def last_of(connection: Connection, sensor: str, actions: Collection[str]) -> AuditEntry | None:
    """Returns a sensor's newest audit entry with one of these actions, or None."""
    row = connection.execute(_LAST_OF, {"sensor": sensor, "actions": list(actions)}).first()
    return None if row is None else AuditEntry(*row)


def during(
    connection: Connection, sensor: str, start: int, end: int, except_by: str, limit: int
) -> list[AuditEntry]:
    """Lists a sensor's last `limit` audit entries of a period, newest first.

    Entries by the actor `except_by` are left out, as are those of a deleted sensor of this name.
    """
    entries = select(*(audit.c[name] for name in AuditEntry._fields)).where(
        _of_existing_sensors(connection, [sensor]),
        audit.c.time.between(start, end),
        audit.c.actor != except_by,
    )
    rows = connection.execute(entries.order_by(audit.c.id.desc()).limit(limit))
    return [AuditEntry(*row) for row in rows]


def counts_of(
    connection: Connection, sensor: str, start: int, end: int, actor: str
) -> dict[str, int]:
    """Counts how often one actor took each action on a sensor in a period."""
    counted = select(audit.c.action, func.count()).where(
        _of_existing_sensors(connection, [sensor]),
        audit.c.time.between(start, end),
        audit.c.actor == actor,
    )
    return dict(connection.execute(counted.group_by(audit.c.action).order_by(audit.c.action)).all())


def _of_existing_sensors(connection: Connection, sensors: Collection[str]) -> ColumnElement[bool]:
    """Returns an SQL condition for the audit entries of the sensors that now have these names.

    Entries up to a name's last `sensor.deleted` belong to an earlier sensor, and do not match.
    """
    named = audit.c.sensor.in_(sensors)
    deleted = select(audit.c.sensor, func.max(audit.c.id)).where(
        named, audit.c.action == "sensor.deleted"
    )
    last = dict(connection.execute(deleted.group_by(audit.c.sensor)).all())
    return named & (audit.c.id > case(last, value=audit.c.sensor, else_=0)) if last else named
