"""Lab results and model changes for plots, thinned by the database."""

from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, func, literal_column, select

from nowlab_storage.admin.audit import AuditEntry
from nowlab_storage.db.tables import audit, results
from nowlab_storage.labels.results import LAST, OF_LAB

_MOVES = "trained", "promote", "pin", "unpin", "rollback", "approve"
_CHANGES = (*(f"model.{move}" for move in _MOVES), "bias.reset")


class LabPoint(NamedTuple):
    drawn: int
    value: float
    qualifier: str
    suspect: bool
    batch: str
    end_time: int  # of a composite; else 0


class AnalyserBucket(NamedTuple):
    source: str
    last_time: int
    low: float
    high: float


def lab_points(
    connection: Connection,
    sensor_id: int,
    target: str,
    start: int,
    end: int,
    width: int,
    longest: int,
) -> list[LabPoint]:
    """Returns the lowest and highest lab result in each time bucket of this `width`.

    Suspect results get their own lowest and highest. A composite that reaches into the range
    counts; `longest` is the most time that one can span.
    """
    column = results.c
    suspect = column.suspect.is_not(None)
    group = [bucket_of(column.drawn, width), suspect]
    ranked = (
        select(
            column.drawn,
            column.value,
            column.qualifier,
            column.batch,
            column.end_time,
            suspect.label("suspect"),
            func.row_number()
            .over(partition_by=group, order_by=[column.value, column.key])
            .label("rank"),
            func.count().over(partition_by=group).label("size"),
        )
        .where(column.sensor_id == sensor_id, column.target == target, ~column.retracted)
        .where(OF_LAB, column.drawn.between(start - longest, end), start <= LAST)
        .subquery()
    )
    extremes = select(*(ranked.c[name] for name in LabPoint._fields)).where(
        (ranked.c.rank == 1) | (ranked.c.rank == ranked.c.size)
    )
    return [LabPoint(*row) for row in connection.execute(extremes.order_by(ranked.c.drawn))]


def analyser_buckets(
    connection: Connection, sensor_id: int, target: str, start: int, end: int, width: int
) -> list[AnalyserBucket]:
    """Returns the lowest and highest result that each analyser posted in each time bucket."""
    column = results.c
    extremes = (
        select(
            column.source, func.max(column.drawn), func.min(column.value), func.max(column.value)
        )
        .where(column.sensor_id == sensor_id, column.target == target, ~column.retracted)
        .where(~OF_LAB, column.drawn.between(start, end))
        .group_by(column.source, bucket_of(column.drawn, width))
        .order_by(func.max(column.drawn))
    )
    return list(map(AnalyserBucket._make, connection.execute(extremes)))


def model_events(
    connection: Connection, sensor: str, start: int, end: int, limit: int
) -> list[AuditEntry]:
    """Lists the last `limit` audit entries on changes of a sensor's model or bias, oldest first.

    `start` and `end` are wall-clock times.
    """
    events = select(*(audit.c[name] for name in AuditEntry._fields)).where(
        audit.c.sensor == sensor, audit.c.action.in_(_CHANGES), audit.c.time.between(start, end)
    )
    rows = connection.execute(events.order_by(audit.c.id.desc()).limit(limit))
    return [AuditEntry(*row) for row in rows][::-1]


def bucket_of(time: ColumnElement[int], width: int) -> ColumnElement[Any]:
    """Returns the SQL expression for the number of a time's bucket: `time // width`."""
    # Buckets lie on a fixed grid, so a trend that follows the clock does not shimmer.
    return time // literal_column(str(int(width)), BigInteger)
