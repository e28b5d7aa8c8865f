"""The newest facts about sensors. Each read is an index lookup, however long the history."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from nowlab_models.reasons import Status
from nowlab_storage.db.key_lists import KEYS, in_pieces
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import deployments, estimates, scores
from nowlab_storage.estimates.served_estimates import LAST_SERVED, ON_TIME
from nowlab_storage.registry.deployments import SCORES_SERVING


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
_STATUSES = (
    select(
        deployments.c.sensor_id,
        deployments.c.method,
        *(deployments.c[name] for name in DeploymentStatus._fields[:-1]),
        scores.c.live,
    )
    .outerjoin(scores, (scores.c.method == deployments.c.method) & SCORES_SERVING)
    .where(deployments.c.sensor_id.in_(KEYS))
)


def outputs(connection: Connection, sensor_id: int, end: int, limit: int) -> list[Output]:
    """The last estimates by the sensor's own method up to `end`, oldest first."""
    rows = _OUTPUTS.fetch(connection, {"sensor": sensor_id, "end": end, "limit": limit})
    return list(map(Output._make, reversed(rows)))


def deployment_statuses(
    connection: Connection, ids: Sequence[int]
) -> dict[tuple[int, str], DeploymentStatus]:
    """Returns those of some sensors, by sensor id and method."""
    rows = in_pieces(connection, _STATUSES, ids)
    return {(row[0], row[1]): DeploymentStatus._make(row[2:]) for row in rows}
