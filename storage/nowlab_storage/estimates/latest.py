"""The newest facts about sensors. Each read is an index lookup, however long the history."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from nowlab_models.reasons import Status
from nowlab_storage.clock import EARLIEST
from nowlab_storage.db.key_lists import KEYS, in_pieces
from nowlab_storage.db.tables import deployments, scores
from nowlab_storage.estimates.estimate_reader import (
    ESTIMATES,
    EstimateReader,
    are_outputs,
    latest_last,
)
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
    """Returns the last `limit` estimates by the sensor's own method up to `end`, oldest first.

    Estimates of samples that were stamped ahead of the server's clock are left out.
    """
    reader = EstimateReader(connection, sensor_id)
    found = reader.last(EARLIEST, end, limit, are_outputs, latest_last)
    return list(map(Output._make, ESTIMATES.listed(found, Output._fields)))


def deployment_statuses(
    connection: Connection, ids: Sequence[int]
) -> dict[tuple[int, str], DeploymentStatus]:
    """Returns the state and live score of these sensors' deployments, by sensor id and method."""
    rows = in_pieces(connection, _STATUSES, ids)
    return {(row[0], row[1]): DeploymentStatus._make(row[2:]) for row in rows}
