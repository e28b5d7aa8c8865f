"""Reads the classifier's verdicts that were served with estimates."""

from typing import NamedTuple

from sqlalchemy import Connection, bindparam, case, func, select

from nowlab_storage.db.tables import estimates
from nowlab_storage.estimates.served_estimates import ON_TIME


class StoredVerdict(NamedTuple):
    time: int
    alarm: bool


# `unknown` is no alarm: it is also what a new operating point gets, which only the lab can teach.
_ALARM = estimates.c.fault.not_in(["normal", "unknown"])
_UNTIL = estimates.c.sensor_id == bindparam("sensor"), estimates.c.time <= bindparam("end"), ON_TIME
_LAST = (
    select(estimates.c.time, _ALARM)
    .where(*_UNTIL)
    .order_by(estimates.c.time.desc(), estimates.c.served_at)
    .limit(1)
)
_LAST_OF_BATCH = _LAST.where(estimates.c.batch == bindparam("batch"))
_SHARE = select(func.avg(case((_ALARM, 1.0), else_=0.0))).where(
    *_UNTIL, estimates.c.time >= bindparam("start"), estimates.c.fault.is_not(None)
)


def last_until(
    connection: Connection, sensor_id: int, end: int, batch: str
) -> StoredVerdict | None:
    """Find the first verdict for the newest answered sample, of that batch if one is named."""
    wanted = {"sensor": sensor_id, "end": end, "batch": batch}
    row = connection.execute(_LAST_OF_BATCH if batch else _LAST, wanted).first()
    return None if row is None else StoredVerdict(row[0], bool(row[1]))


def alarm_share(connection: Connection, sensor_id: int, start: int, end: int) -> float | None:
    """Give the share of a range's verdicts that name a fault, if it has any verdict."""
    share = connection.scalar(_SHARE, {"sensor": sensor_id, "start": start, "end": end})
    return None if share is None else float(share)
