"""The numbers behind /metrics. They come from the database, so every process reports the same."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from nowlab_storage import sensors
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import deployments, estimates
from nowlab_storage.registry.deployments import SERVING_SCORES
from nowlab_storage.sensors import SensorState

RECENT_ESTIMATES = 100


class SensorMetrics(NamedTuple):
    state: SensorState
    statuses: dict[str, int]  # of its recent estimates by its own method
    scores: dict[str, dict[str, Any]]  # by method
    failed_methods: int


_RECENT = (
    select(estimates.c.status, estimates.c.primary_output)
    .where(estimates.c.sensor_id == bindparam("sensor"))
    .order_by(estimates.c.time.desc())
    .limit(RECENT_ESTIMATES)
    .subquery()
)
_STATUSES = Prepared(
    select(_RECENT.c.status, func.count())
    .where(_RECENT.c.primary_output)
    .group_by(_RECENT.c.status)
)


def list_all(connection: Connection, allowed: Collection[str] | None) -> list[SensorMetrics]:
    """Of all sensors, or of those that are named."""
    live: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for row in connection.execute(SERVING_SCORES):
        live[row.sensor_id][row.method] = row.live
    failing = select(deployments.c.sensor_id).where(deployments.c.error.is_not(None))
    failed = Counter(connection.scalars(failing))
    return [
        SensorMetrics(
            state,
            dict(_STATUSES.fetch(connection, {"sensor": state.id})),
            live[state.id],
            failed[state.id],
        )
        for state in sensors.list_all(connection)
        if allowed is None or state.name in allowed
    ]
