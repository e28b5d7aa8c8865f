"""What people have decided about a sensor's gains, and about its bias."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select, update

from nowlab_storage.db.tables import sensors

KEPT = 50  # resets, and versions to roll back to
_APPROVAL = select(sensors.c.approval).where(sensors.c.id == bindparam("sensor"))


class Approval(NamedTuple):
    version: int
    checksum: str
    gains: dict[str, float]  # by tag key, as they were seen. A rebuilt artefact may have others
    time: int
    actor: str
    replaced: list[int]  # the versions that were approved before it, the latest last

    @property
    def history(self) -> list[int]:
        """Returns the approved versions that a rollback can go to, ending with this one."""
        return [*self.replaced, self.version]


class StoredReset(NamedTuple):
    version: int
    time: int  # in sample time
    bias: float
    step: float


def approval(connection: Connection, sensor_id: int) -> Approval | None:
    """Returns a sensor's last approval, if it has had one."""
    found = connection.scalar(_APPROVAL, {"sensor": sensor_id})
    return Approval(**found) if found else None


def approve(connection: Connection, sensor_id: int, new: Approval) -> None:
    """Stores a sensor's new approval in place of the last, with at most KEPT replaced versions."""
    stored = new._replace(replaced=new.replaced[-KEPT:])._asdict()
    connection.execute(update(sensors).where(sensors.c.id == sensor_id).values(approval=stored))


def bias_resets(connection: Connection, sensor_id: int) -> list[StoredReset]:
    """Lists a sensor's stored manual resets of the bias, in the order of their times."""
    return [StoredReset(**one) for one in _bias_record(connection, sensor_id)["resets"]]


def add_reset(connection: Connection, sensor_id: int, reset: StoredReset) -> None:
    """Appends a manual reset of the bias to a sensor's record, which keeps the last KEPT."""
    resets = [*bias_resets(connection, sensor_id), reset][-KEPT:]
    _change_bias(connection, sensor_id, resets=[one._asdict() for one in resets])


def served_bias(connection: Connection, sensor_id: int) -> dict[str, Any] | None:
    """Reads the bias last served by a held version (one with fixed gains), or returns None."""
    found: dict[str, Any] | None = _bias_record(connection, sensor_id).get("served")
    return found


def set_served_bias(connection: Connection, sensor_id: int, served: dict[str, Any]) -> None:
    """Stores the bias last served by a sensor's held version (one with fixed gains)."""
    _change_bias(connection, sensor_id, served=served)


def _bias_record(connection: Connection, sensor_id: int) -> dict[str, Any]:
    """Reads a sensor's record of its bias: the manual `resets`, and the bias last `served`.

    Up to format 0006 the column held a list of resets, of which only the manual ones are returned.
    """
    found = connection.scalar(select(sensors.c.bias_resets).where(sensors.c.id == sensor_id))
    if isinstance(found, dict):
        return found
    return {"resets": [one for one in found or () if one.pop("by_hand")]}


def _change_bias(connection: Connection, sensor_id: int, **parts: Any) -> None:
    """Replaces the given keys, `resets` or `served`, in a sensor's record of its bias."""
    stored = _bias_record(connection, sensor_id) | parts
    connection.execute(update(sensors).where(sensors.c.id == sensor_id).values(bias_resets=stored))
