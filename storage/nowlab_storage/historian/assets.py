"""An asset's row: its tags, and the revisions of its samples."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, exists, func, insert, select, update

from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import assets, imports, sensors


class AssetState(NamedTuple):
    """An asset's id and name, with the counters and newest times of its samples."""

    id: int
    name: str | None  # None for one sensor's own
    settings_revision: int
    sample_revision: int
    bulk_revision: int
    snapshot_revision: int
    sample_count: int
    last_sample: int | None  # every later sample was stamped ahead of the server's clock
    last_ahead: int | None = None  # the newest of those
    fast_tags: bytes | None = None  # see `fast_clocks`

    def is_after_all(self, time: int) -> bool:
        """Tells whether a time is later than that of every stored sample."""
        newest = self.last_ahead or self.last_sample
        return newest is None or time > newest


class AssetSetup(NamedTuple):
    settings: dict[str, Any]
    slots: list[str]
    sensors: dict[str, dict[str, Any]]  # the settings of those that read it, by name


COLUMNS = [assets.c[name] for name in AssetState._fields]
_BY_ID = select(*COLUMNS).where(assets.c.id == bindparam("asset"))
_GET = Prepared(_BY_ID)
_LOCK = Prepared(_BY_ID.with_for_update(key_share=True))
_FIND = Prepared(select(*COLUMNS).where(assets.c.name == bindparam("name")))
_CHANGE = update(assets).where(assets.c.id == bindparam("asset"))
_CHANGE_COUNTERS = Prepared(_CHANGE)
_SETTINGS_MARK = select(func.count(), func.max(assets.c.id), func.sum(assets.c.settings_revision))


def get(connection: Connection, asset_id: int, lock: bool = False) -> AssetState | None:
    """Reads an asset's row, and with `lock` locks it.

    Every change to an asset or its sensors takes this lock first, which orders the writers.

    A transaction that needs several assets locks them in the order of their ids.
    """
    rows = (_LOCK if lock else _GET).fetch(connection, {"asset": asset_id})
    return AssetState._make(rows[0]) if rows else None


def find(connection: Connection, name: str) -> AssetState | None:
    rows = _FIND.fetch(connection, {"name": name})
    return AssetState._make(rows[0]) if rows else None


def list_all(connection: Connection) -> list[AssetState]:
    """Lists all assets, including the unnamed ones of sensors with samples of their own."""
    return list(map(AssetState._make, connection.execute(select(*COLUMNS).order_by(assets.c.id))))


def setup(connection: Connection, asset_id: int) -> AssetSetup | None:
    """Reads an asset's settings and tags with its sensors' settings, or None if it is gone."""
    # One statement, so that the tags and the sensors are of the same moment.
    joined = select(assets.c.settings, assets.c.slots, sensors.c.name, sensors.c.settings)
    rows = connection.execute(joined.outerjoin(sensors).where(assets.c.id == asset_id)).all()
    readers = {row[2]: row[3] for row in rows if row[2] is not None}
    return AssetSetup(rows[0][0], rows[0][1], dict(sorted(readers.items()))) if rows else None


def create(connection: Connection, name: str | None) -> AssetState:
    """Makes an asset with no tags and no samples."""
    counters = {column.name: 0 for column in COLUMNS[2:] if not column.nullable}
    fields: dict[str, Any] = counters | {"name": name, "settings": {}, "slots": []}
    return AssetState._make(connection.execute(insert(assets).returning(*COLUMNS), fields).one())


def change_setup(connection: Connection, asset_id: int, **fields: Any) -> None:
    """Sets columns of an asset's row, and adds one to the asset's settings revision.

    Every process then reads the asset's tags and sensors again.
    """
    raised = _CHANGE.values(settings_revision=assets.c.settings_revision + 1, **fields)
    connection.execute(raised, {"asset": asset_id})


def change_counters(connection: Connection, asset_id: int, **fields: int | bytes | None) -> None:
    """Sets the given fields of an asset's state, such as revisions and the sample count."""
    _CHANGE_COUNTERS.run(connection, [{"asset": asset_id, **fields}])


def remove(connection: Connection, asset_id: int) -> None:
    """Deletes an asset with all its samples."""
    connection.execute(delete(assets).where(assets.c.id == asset_id))


def remove_unused(connection: Connection) -> None:
    """Deletes the unnamed assets that no sensor or import uses. A failed import can leave one."""
    needed = (exists().where(table.c.asset_id == assets.c.id) for table in (sensors, imports))
    connection.execute(delete(assets).where(assets.c.name.is_(None), *(~one for one in needed)))


def settings_mark(connection: Connection) -> tuple[Any, ...]:
    """Returns a fingerprint that changes when any asset or sensor is made, changed or deleted."""
    return tuple(connection.execute(_SETTINGS_MARK).one())
