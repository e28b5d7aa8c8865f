"""A sensor's outputs, read in stretches so that a report on any period is bounded."""

from typing import NamedTuple

from sqlalchemy import Connection, Text, bindparam, case, cast, func, select

from nowlab_models.reasons import Status
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import estimates
from nowlab_storage.estimates.served_estimates import LAST_SERVED, ON_TIME


class OutputRow(NamedTuple):
    time: int
    status: Status
    reasons: str | None  # as JSON; None for a good one
    fault: str | None
    version: int | None
    method: str
    value: float | None
    lower: float | None
    upper: float | None
    bias: float | None
    batch: str


_REASONS = case((estimates.c.status != "good", cast(estimates.c.reasons, Text)))
_OUTPUTS = select(
    *(_REASONS if name == "reasons" else estimates.c[name] for name in OutputRow._fields)
).where(
    estimates.c.sensor_id == bindparam("sensor"),
    estimates.c.time.between(bindparam("start"), bindparam("end")),
    estimates.c.primary_output,
    ON_TIME,
)
_FIRST = Prepared(_OUTPUTS.order_by(estimates.c.time, LAST_SERVED).limit(bindparam("rows")))
_LAST = Prepared(
    _OUTPUTS.order_by(estimates.c.time.desc(), LAST_SERVED.desc()).limit(bindparam("rows"))
)


def count_up_to(connection: Connection, sensor_id: int, start: int, end: int, limit: int) -> int:
    some = _OUTPUTS.with_only_columns(estimates.c.time).limit(limit).subquery()
    values = {"sensor": sensor_id, "start": start, "end": end}
    return connection.scalar(select(func.count()).select_from(some), values) or 0


def first(
    connection: Connection, sensor_id: int, start: int, end: int, limit: int
) -> list[OutputRow]:
    """In the order of time, and of serving within one time."""
    values = {"sensor": sensor_id, "start": start, "end": end, "rows": limit}
    return list(map(OutputRow._make, _FIRST.fetch(connection, values)))


def last(connection: Connection, sensor_id: int, start: int, end: int) -> list[OutputRow]:
    """One row, or none."""
    values = {"sensor": sensor_id, "start": start, "end": end, "rows": 1}
    return list(map(OutputRow._make, _LAST.fetch(connection, values)))
