"""Operators' fault labels, each on a moment or a time range."""

from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from nowlab_storage.db.database import upsert
from nowlab_storage.db.tables import fault_label_revisions, fault_labels
from nowlab_storage.labels.revisions import RevisionLog


class StoredFaultLabel(NamedTuple):
    id: str
    start_time: int
    end_time: int
    batch: str
    fault: str
    note: str
    retracted: bool


_OWN = (
    select(*fault_labels.c[StoredFaultLabel._fields])
    .where(fault_labels.c.sensor_id == bindparam("sensor"))
    .order_by(*fault_labels.c["start_time", "end_time", "id"])
)
_UNRETRACTED = _OWN.where(~fault_labels.c.retracted)


def list_all(
    connection: Connection, sensor_id: int, retracted: bool = False
) -> list[StoredFaultLabel]:
    """Lists a sensor's fault labels in time order. With `retracted`, retracted ones count too."""
    rows = connection.execute(_OWN if retracted else _UNRETRACTED, {"sensor": sensor_id})
    return list(map(StoredFaultLabel._make, rows))


def revisions(connection: Connection, sensor_id: int) -> RevisionLog[str]:
    """Returns the object that reads and writes the revisions of a sensor's fault labels."""
    return RevisionLog(connection, fault_label_revisions, sensor_id=sensor_id)


def put(connection: Connection, sensor_id: int, label: StoredFaultLabel) -> None:
    """Stores a sensor's fault label, replacing any with the same id."""
    added = upsert(connection.dialect.name, fault_labels).values(
        sensor_id=sensor_id, **label._asdict()
    )
    connection.execute(
        added.on_conflict_do_update(
            index_elements=list(fault_labels.primary_key), set_=label._asdict()
        )
    )
