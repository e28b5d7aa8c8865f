"""Operators' fault labels, each on a moment or a time range."""

from typing import NamedTuple

from sqlalchemy import Connection, select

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


def list_all(
    connection: Connection, sensor_id: int, retracted: bool = False
) -> list[StoredFaultLabel]:
    own = select(*(fault_labels.c[name] for name in StoredFaultLabel._fields)).where(
        fault_labels.c.sensor_id == sensor_id
    )
    wanted = own if retracted else own.where(~fault_labels.c.retracted)
    ordered = wanted.order_by(fault_labels.c.start_time, fault_labels.c.end_time, fault_labels.c.id)
    return [StoredFaultLabel(*row) for row in connection.execute(ordered)]


def revisions(connection: Connection, sensor_id: int) -> RevisionLog[str]:
    """By the labels' ids."""
    return RevisionLog(connection, fault_label_revisions, sensor_id=sensor_id)


def put(connection: Connection, sensor_id: int, label: StoredFaultLabel) -> None:
    added = upsert(connection.dialect.name, fault_labels).values(
        sensor_id=sensor_id, **label._asdict()
    )
    connection.execute(
        added.on_conflict_do_update(
            index_elements=list(fault_labels.primary_key), set_=label._asdict()
        )
    )
