"""A sensor's row: its settings, and the revisions that caches and jobs are checked against."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, select, update

from nowlab_storage.db.database import upsert
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import marks, results, sensors


class SensorState(NamedTuple):
    id: int
    name: str
    settings_revision: int
    sample_revision: int
    bulk_revision: int
    model_revision: int
    training_revision: int
    trained_revision: int
    sample_count: int
    last_sample: int | None
    first_served: int | None
    last_drawn: int | None
    labeled_until: int | None
    changed_from: int | None
    job_token: int
    lease_until: int
    last_version: int

    @property
    def due(self) -> bool:
        return self.training_revision > self.trained_revision


class SensorSetup(NamedTuple):
    settings: dict[str, Any]
    slots: list[str]
    blend: dict[str, float] | None


_STATE = select(*(sensors.c[name] for name in SensorState._fields))
_NAMED = _STATE.where(sensors.c.name == bindparam("name"))
_FIND = Prepared(_NAMED)
_LOCK = Prepared(_NAMED.with_for_update(key_share=True))
_CHANGE = update(sensors).where(sensors.c.id == bindparam("sensor"))
_CHANGE_COUNTERS = Prepared(_CHANGE)


def find(connection: Connection, name: str, lock: bool = False) -> SensorState | None:
    """Every change to a sensor's data takes the lock first, which orders its writers."""
    rows = (_LOCK if lock else _FIND).fetch(connection, {"name": name})
    return SensorState._make(rows[0]) if rows else None


def list_all(connection: Connection) -> list[SensorState]:
    return [SensorState(*row) for row in connection.execute(_STATE.order_by(sensors.c.name))]


def setup(connection: Connection, sensor_id: int) -> SensorSetup | None:
    columns = (sensors.c[name] for name in SensorSetup._fields)
    row = connection.execute(select(*columns).where(sensors.c.id == sensor_id)).first()
    return None if row is None else SensorSetup(*row)


def create(connection: Connection, name: str, settings: dict[str, Any]) -> bool:
    """Add a sensor for the same transaction to fill in. False when it exists."""
    counters = {column.name: 0 for column in sensors.c if not column.nullable}
    del counters["id"]
    added = upsert(connection.dialect.name, sensors).on_conflict_do_nothing()
    fields = counters | {"name": name, "settings": settings, "slots": []}
    return connection.scalar(added.returning(sensors.c.id), fields) is not None


def change(connection: Connection, sensor_id: int, **fields: Any) -> None:
    connection.execute(_CHANGE, {"sensor": sensor_id, **fields})


def change_counters(connection: Connection, sensor_id: int, **fields: int) -> None:
    _CHANGE_COUNTERS.run(connection, [{"sensor": sensor_id, **fields}])


def raise_revisions(connection: Connection, sensor_id: int, *names: str, **fields: Any) -> None:
    raised = {name: sensors.c[name] + 1 for name in names}
    connection.execute(update(sensors).where(sensors.c.id == sensor_id).values(**raised, **fields))


def note_labels(connection: Connection, sensor_id: int, target: str) -> None:
    """After its labels have changed: it is due, and they may now reach further, or less far."""
    drawn = connection.scalar(
        select(results.c.drawn)
        .where(results.c.sensor_id == sensor_id, results.c.target == target, ~results.c.retracted)
        .order_by(results.c.drawn.desc())
        .limit(1)
    )
    marked = connection.scalar(
        select(func.max(marks.c.end_time)).where(marks.c.sensor_id == sensor_id, ~marks.c.retracted)
    )
    until = max(filter(None, [drawn, marked]), default=None)
    raise_revisions(
        connection, sensor_id, "training_revision", last_drawn=drawn, labeled_until=until
    )


def remove(connection: Connection, sensor_id: int) -> None:
    connection.execute(delete(sensors).where(sensors.c.id == sensor_id))


def list_due(connection: Connection, now: int) -> dict[str, int]:
    """The training revisions of due sensors that no job holds, longest idle first."""
    due = select(sensors.c.name, sensors.c.training_revision).where(
        sensors.c.training_revision > sensors.c.trained_revision, sensors.c.lease_until <= now
    )
    return dict(connection.execute(due.order_by(sensors.c.lease_until)).all())


def extend_lease(connection: Connection, claimed: SensorState, until: int) -> None:
    held = update(sensors).where(
        sensors.c.id == claimed.id, sensors.c.job_token == claimed.job_token
    )
    connection.execute(held.values(lease_until=until))
