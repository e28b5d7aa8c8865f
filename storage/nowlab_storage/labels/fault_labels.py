"""Operators' fault labels, each on a moment or a time range."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from nowlab_storage.db.database import upsert
from nowlab_storage.db.tables import marks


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
    own = select(*(marks.c[name] for name in StoredFaultLabel._fields)).where(
        marks.c.sensor_id == sensor_id
    )
    wanted = own if retracted else own.where(~marks.c.retracted)
    ordered = wanted.order_by(marks.c.start_time, marks.c.end_time, marks.c.id)
    return [StoredFaultLabel(*row) for row in connection.execute(ordered)]


def put(connection: Connection, sensor_id: int, mark: StoredFaultLabel) -> None:
    added = upsert(connection.dialect.name, marks).values(sensor_id=sensor_id, **mark._asdict())
    connection.execute(
        added.on_conflict_do_update(index_elements=list(marks.primary_key), set_=mark._asdict())
    )
