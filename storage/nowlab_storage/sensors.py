"""A sensor's row: its settings, and the revision counters that caches and jobs compare."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    Connection,
    Executable,
    bindparam,
    delete,
    exists,
    func,
    insert,
    select,
    text,
    update,
)

from nowlab_storage.db import tables
from nowlab_storage.db.key_lists import KEYS, in_pieces
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import deployments, fault_labels, results, sensors
from nowlab_storage.historian import assets, upstream_estimates
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.labels.results import OF_LAB


class SensorState(NamedTuple):
    """A sensor's id, name, revision counters and key times, with its asset's state."""

    id: int
    name: str
    settings_revision: int
    model_revision: int  # rises when what serves changes
    training_revision: int  # rises when anything that it learns from changes
    trained_revision: int  # the training revision that the last job saw
    first_served: int | None
    last_drawn: int | None
    labeled_until: int | None
    changed_from: int | None
    last_version: int
    asset: AssetState

    @property
    def revisions(self) -> tuple[int, ...]:
        """Returns the sensor's id with its settings, model and training revisions.

        The tuple stays the same while the sensor serves one model on the same training data.
        """
        return self.id, self.settings_revision, self.model_revision, self.training_revision

    @property
    def due(self) -> bool:
        """Tells whether the sensor needs a training job."""
        return self.training_revision > self.trained_revision


class SensorSetup(NamedTuple):
    settings: dict[str, Any]
    slots: list[str]
    asset_id: int
    asset_slots: list[str]
    former_keys: dict[str, str] | None


_OWN_COLUMNS = [sensors.c[name] for name in SensorState._fields[:-1]]
_STATE = select(*_OWN_COLUMNS, *assets.COLUMNS).join_from(sensors, tables.assets)
_FIND = Prepared(_STATE.where(sensors.c.name == bindparam("name")))
_OF_ASSET = Prepared(_STATE.where(sensors.c.asset_id == bindparam("asset")))
_NAMED = _STATE.where(sensors.c.name.in_(KEYS))
_OWN = sensors.c.id == bindparam("sensor")
_CHANGE = update(sensors).where(_OWN)
_SETUP = (
    select(
        *sensors.c["settings", "slots", "asset_id"], tables.assets.c.slots, sensors.c.former_keys
    )
    .join_from(sensors, tables.assets)
    .where(_OWN)
)
_STANDING = (
    results.c.sensor_id == bindparam("sensor"),
    results.c.target == bindparam("target"),
    ~results.c.retracted,
)
# Each is one look into an index. Only the lab has composites.
_LAST_DRAWN = select(
    *(
        select(time).where(*_STANDING, kind).order_by(time.desc()).limit(1).scalar_subquery()
        for time, kind in ((results.c.drawn, OF_LAB), (results.c.end_time, text("end_time > 0")))
    )
)
_LAST_MARKED = select(func.max(fault_labels.c.end_time)).where(
    fault_labels.c.sensor_id == bindparam("sensor"), ~fault_labels.c.retracted
)
_LAST_LEARNED = select(func.max(tables.versions.c.horizon)).where(
    tables.versions.c.sensor_id == bindparam("sensor")
)


def find(connection: Connection, name: str, lock: bool = False) -> SensorState | None:
    """Reads a sensor's state by name, or returns None. With `lock`, it locks the sensor's asset.

    The asset is known only from the sensor's row, so the row is read again after locking, until the
    asset that it names is the locked one.
    """
    locked_asset_id = None
    while rows := _FIND.fetch(connection, {"name": name}):
        state = _state(rows[0])
        if not lock or state.asset.id == locked_asset_id:
            return state
        locked_asset_id = state.asset.id
        assets.get(connection, locked_asset_id, lock=True)
    return None


def list_all(connection: Connection) -> list[SensorState]:
    return list(map(_state, connection.execute(_STATE.order_by(sensors.c.name))))


def list_named(connection: Connection, names: Sequence[str]) -> list[SensorState]:
    return list(map(_state, in_pieces(connection, _NAMED, names)))


def list_of_asset(connection: Connection, asset_id: int) -> list[SensorState]:
    """Lists an asset's sensors, in the order of their names."""
    found = map(_state, _OF_ASSET.fetch(connection, {"asset": asset_id}))
    return sorted(found, key=lambda state: state.name)


def setup(connection: Connection, sensor_id: int) -> SensorSetup | None:
    """Reads a sensor's settings and input keys with its asset's tags, or None if it is gone."""
    row = connection.execute(_SETUP, {"sensor": sensor_id}).first()
    return None if row is None else SensorSetup._make(row)


def output_offset(connection: Connection, sensor_id: int) -> dict[str, float] | None:
    """Reads the fading offset that hides the step in a sensor's output at a change of model.

    The keys are `offset`, `start` and `duration`. Returns None if no offset is stored.
    """
    found: dict[str, float] | None = connection.scalar(
        _column("output_offset"), {"sensor": sensor_id}
    )
    return found


def calibrations(connection: Connection, sensor_id: int) -> dict[str, Any]:
    """Reads the calibration of each of a sensor's analysers, by name."""
    return connection.scalar(_column("calibrations"), {"sensor": sensor_id}) or {}


def started_jobs(connection: Connection, sensor_id: int) -> list[str]:
    """Lists the training jobs that have started since the last one that finished."""
    return connection.scalar(_column("started_jobs"), {"sensor": sensor_id}) or []


def create(connection: Connection, name: str, asset_id: int) -> int:
    """Inserts a sensor with empty settings, and returns the new id.

    The caller fills the sensor in, within the same transaction.
    """
    counters = {column.name: 0 for column in sensors.c if not column.nullable}
    del counters["id"]
    fields = counters | {"name": name, "asset_id": asset_id, "settings": {}, "slots": []}
    return int(connection.execute(insert(sensors).returning(sensors.c.id), fields).scalar_one())


def change(connection: Connection, sensor_id: int, **fields: Any) -> None:
    """Sets the given columns of a sensor's row."""
    connection.execute(_CHANGE, {"sensor": sensor_id, **fields})


def note_served(connection: Connection, sensor_id: int, time: int) -> None:
    """Stores `time` as the sensor's `first_served`, unless an earlier time is stored there."""
    earlier = sensors.c.first_served.is_(None) | (sensors.c.first_served > time)
    connection.execute(_CHANGE.where(earlier), {"sensor": sensor_id, "first_served": time})


def raise_revisions(connection: Connection, sensor_id: int, *names: str, **fields: Any) -> None:
    """Adds one to each named revision counter of a sensor, and sets any other `fields`.

    A higher `training_revision` calls for a training job. It is then also raised for every sensor
    that has this one's estimate as an input, directly or through others.
    """
    connection.execute(_raising(names), {"sensor": sensor_id, **fields})
    if "training_revision" in names:
        for fed in upstream_estimates.fed_by(connection, [sensor_id]):
            connection.execute(_raising(("training_revision",)), {"sensor": fed})


def note_labels(connection: Connection, sensor_id: int, target: str) -> None:
    """Marks a sensor for training after a change of its labels, and stores their newest times.

    `last_drawn` is the time of the newest lab result. `labeled_until` also covers fault labels and
    all that stored versions learned from: a change to samples up to that time calls for training.
    """
    times = connection.execute(_LAST_DRAWN, {"sensor": sensor_id, "target": target}).one()
    drawn = max((time for time in times if time is not None), default=None)
    marked = connection.scalar(_LAST_MARKED, {"sensor": sensor_id})
    learned = connection.scalar(_LAST_LEARNED, {"sensor": sensor_id})  # a label may be restored
    until = max(filter(None, [drawn, marked, learned]), default=None)
    raise_revisions(
        connection, sensor_id, "training_revision", last_drawn=drawn, labeled_until=until
    )


def remove(connection: Connection, sensor_id: int) -> None:
    connection.execute(delete(sensors).where(sensors.c.id == sensor_id))


def list_due(connection: Connection) -> list[tuple[SensorState, bool]]:
    """Lists the sensors that need a training job, each with whether any version of it serves."""
    serves = exists().where(deployments.c.sensor_id == sensors.c.id, deployments.c.serving > 0)
    due = _STATE.add_columns(serves).where(sensors.c.training_revision > sensors.c.trained_revision)
    return [(_state(row[:-1]), bool(row[-1])) for row in connection.execute(due)]


@cache
def _column(name: str) -> Executable:
    """Builds the query for one column of a sensor's row."""
    return select(sensors.c[name]).where(_OWN)


@cache
def _raising(names: tuple[str, ...]) -> Executable:
    """Builds the UPDATE that adds one to each of these columns of a sensor's row."""
    return _CHANGE.values({name: sensors.c[name] + 1 for name in names})


def _state(row: Sequence[Any]) -> SensorState:
    """Builds a SensorState from a row of the sensor's columns followed by its asset's."""
    own = len(_OWN_COLUMNS)
    return SensorState._make((*row[:own], AssetState._make(row[own:])))
