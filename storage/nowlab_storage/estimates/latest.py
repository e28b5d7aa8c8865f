"""The newest facts about sensors. Each read is an index lookup, however long the history."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from nowlab_models.reasons import Status
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import deployments, estimates, results
from nowlab_storage.estimates.served_estimates import LAST_SERVED, ON_TIME
from nowlab_storage.labels.results import OF_LAB
from nowlab_storage.registry.deployments import SERVING_SCORES


class Output(NamedTuple):
    time: int
    served_at: int
    value: float | None
    lower: float | None
    upper: float | None
    status: Status
    batch: str = ""


class NewestResult(NamedTuple):
    drawn: int
    value: float
    qualifier: str
    suspect: str | None
    batch: str


class DeploymentStatus(NamedTuple):
    """A deployment's state, with its live score."""

    serving: int | None
    pinned: bool
    waiting: str | None
    error: str | None
    live: dict[str, Any] | None


_OUTPUTS = Prepared(
    select(*(estimates.c[name] for name in Output._fields))
    .where(estimates.c.sensor_id == bindparam("sensor"), estimates.c.primary_output)
    .where(estimates.c.time <= bindparam("end"), ON_TIME)
    .order_by(estimates.c.time.desc(), LAST_SERVED.desc())
    .limit(bindparam("limit"))
)
_RESULTS = Prepared(
    select(*(results.c[name] for name in NewestResult._fields))
    .where(results.c.sensor_id == bindparam("sensor"), results.c.target == bindparam("target"))
    .where(OF_LAB, ~results.c.retracted)
    .order_by(results.c.drawn.desc())
    .limit(bindparam("limit"))
)
_SCORES = SERVING_SCORES.subquery()
_STATUSES = select(
    deployments.c.sensor_id,
    deployments.c.method,
    *(deployments.c[name] for name in DeploymentStatus._fields[:-1]),
    _SCORES.c.live,
).outerjoin(
    _SCORES,
    (_SCORES.c.sensor_id == deployments.c.sensor_id) & (_SCORES.c.method == deployments.c.method),
)


def outputs(connection: Connection, sensor_id: int, end: int, limit: int) -> list[Output]:
    """The last estimates by the sensor's own method up to `end`, oldest first."""
    rows = _OUTPUTS.fetch(connection, {"sensor": sensor_id, "end": end, "limit": limit})
    return list(map(Output._make, reversed(rows)))


def lab_results(
    connection: Connection, sensor_id: int, target: str, limit: int
) -> list[NewestResult]:
    """The unretracted results that were drawn last, newest first."""
    rows = _RESULTS.fetch(connection, {"sensor": sensor_id, "target": target, "limit": limit})
    return list(map(NewestResult._make, rows))


def deployment_statuses(connection: Connection) -> dict[tuple[int, str], DeploymentStatus]:
    """By sensor id and method."""
    return {
        (row[0], row[1]): DeploymentStatus._make(row[2:]) for row in connection.execute(_STATUSES)
    }
