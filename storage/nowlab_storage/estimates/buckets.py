"""The extremes of served estimates in each bucket of a range, from a bounded number of rows."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, FromClause, Select, bindparam, case, func, null, select

from nowlab_models.reasons import STATUSES
from nowlab_storage.clock import MAX_SKEW
from nowlab_storage.db.tables import estimates
from nowlab_storage.estimates.trends import bucket_of

MAX_ROWS = 600_000  # a year of estimates a minute apart is read whole
MAX_BUCKETS = 4000  # of all batches together; beyond that, batches are not kept apart


class Bucket(NamedTuple):
    """The extremes of the sensor's own estimates in one stretch of time."""

    first_time: int
    last_time: int
    low: float | None
    high: float | None
    lower: float | None
    upper: float | None
    least_bias: float | None
    most_bias: float | None
    severity: int  # the worst, as an index into STATUSES
    fault: str | None  # one that was diagnosed, a named one if any; None if all was normal
    version: int | None
    first_served: int
    last_served: int
    off_spec: float | None  # the highest probability
    batch: str | None  # None if batches are not kept apart


class Buckets(NamedTuple):
    found: list[Bucket]  # in time order
    sampled: bool  # only the last rows of each bucket were read


_IN_RANGE = (estimates.c.sensor_id == bindparam("sensor")) & estimates.c.time.between(
    bindparam("start"), bindparam("end")
)
_TIMES = select(estimates.c.time).where(_IN_RANGE).order_by(estimates.c.time.desc()).limit(1)


def estimate_buckets(
    connection: Connection, sensor_id: int, start: int, end: int, width: int, by_batch: bool
) -> Buckets:
    """A range with too many rows is read from the end of each bucket, in equal shares."""
    spans = [{"sensor": sensor_id, "start": start, "end": end}]
    rows = select(estimates).where(_IN_RANGE)
    sampled = connection.scalar(_TIMES.offset(MAX_ROWS), spans[0]) is not None
    if sampled:
        spans = _occupied(connection, spans[0], width)
        rows = rows.order_by(estimates.c.time.desc()).limit(max(MAX_ROWS // len(spans), 1))
    extremes, found = _extremes(rows.subquery(), width, by_batch), list[Bucket]()
    for span in spans:
        found += map(Bucket._make, connection.execute(extremes, span))
        if by_batch and len(found) > MAX_BUCKETS:
            return estimate_buckets(connection, sensor_id, start, end, width, by_batch=False)
    return Buckets(found, sampled)


def _occupied(connection: Connection, whole: dict[str, int], width: int) -> list[dict[str, int]]:
    """The span of each bucket that holds a row, found by one index lookup each."""
    spans, end = [], whole["end"]
    while (last := connection.scalar(_TIMES, whole | {"end": end})) is not None:
        start = max(last - last % width, whole["start"])
        spans.append(whole | {"start": start, "end": last})
        end = start - 1
    return spans[::-1] or [whole]


def _extremes(rows: FromClause, width: int, by_batch: bool) -> Select[Any]:
    column = rows.c
    severity = case({name: rank for rank, name in enumerate(STATUSES)}, value=column.status)
    fault = func.nullif(column.fault, "normal")
    return (
        select(
            func.min(column.time),
            func.max(column.time),
            func.min(column.value),
            func.max(column.value),
            func.min(column.lower),
            func.max(column.upper),
            func.min(column.bias),
            func.max(column.bias),
            func.max(severity),
            func.coalesce(func.max(func.nullif(fault, "unknown")), func.max(fault)),
            func.max(column.version),
            func.min(column.served_at),
            func.max(column.served_at),
            func.max(column.off_spec),
            column.batch if by_batch else null(),
        )
        .where(column.primary_output, column.time <= column.served_at + MAX_SKEW)
        .group_by(bucket_of(column.time, width), *[column.batch] * by_batch)
        .order_by(func.max(column.time))
        .limit(MAX_BUCKETS + 1)
    )
