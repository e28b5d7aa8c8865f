"""The numbers behind /metrics. They come from the database, so every process reports the same."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from nowlab_storage import sensors
from nowlab_storage.db import tables
from nowlab_storage.db.key_lists import KEYS, in_pieces
from nowlab_storage.db.postgres import without_jit
from nowlab_storage.db.tables import deployments, estimates
from nowlab_storage.registry.deployments import SERVING_SCORES
from nowlab_storage.sensors import SensorState

RECENT_ESTIMATES = 100


class SensorMetrics(NamedTuple):
    state: SensorState
    statuses: str  # of its recent estimates by its own method, joined by spaces
    failed_methods: int


_RECENT = (
    select(estimates.c.status, estimates.c.primary_output)
    .where(estimates.c.sensor_id == tables.sensors.c.id)
    .order_by(estimates.c.time.desc())
    .limit(RECENT_ESTIMATES)
    .correlate(tables.sensors)
    .subquery()
)
_JOINED = select(func.aggregate_strings(_RECENT.c.status, " ")).where(_RECENT.c.primary_output)
_SCORES = SERVING_SCORES.where(tables.scores.c.sensor_id.in_(KEYS))
_STATUSES = select(tables.sensors.c.id, _JOINED.scalar_subquery())


def list_all(connection: Connection, allowed: Collection[str] | None) -> list[SensorMetrics]:
    """Reads the metrics of all sensors, or of those in `allowed`."""
    failing = select(deployments.c.sensor_id).where(deployments.c.error.is_not(None))
    failed = Counter(connection.scalars(failing))
    with without_jit(connection):
        recent = dict(connection.execute(_STATUSES).all())
    names = None if allowed is None else set(allowed)
    return [
        SensorMetrics(state, recent.get(state.id) or "", failed[state.id])
        for state in sensors.list_all(connection)
        if names is None or state.name in names
    ]


def live_scores(connection: Connection, ids: Sequence[int]) -> Mapping[int, dict[str, Any]]:
    """Returns the live scores of these sensors' serving versions, by sensor id and then method."""
    live: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for sensor_id, method, score in in_pieces(connection, _SCORES, ids):
        live[sensor_id][method] = score
    return live
