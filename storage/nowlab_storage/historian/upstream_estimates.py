"""Stores what each upstream sensor would have said at the lab samples of a sensor that it feeds.

These are derived data: a job can work each one out again.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, select, update

from nowlab_storage.db.database import upsert
from nowlab_storage.db.tables import upstream_estimates as table

UNCLAIMED = 0  # in `stale`, until a job puts the training revision there that it began at


class Draw(NamedTuple):
    """Names one upstream sensor, and the time in which a lab sample was drawn."""

    upstream_id: int
    start_time: int
    end_time: int


class UpstreamEstimate(NamedTuple):
    first_time: int | None = None  # of the samples that it stands for, up to the draw's end
    value: float | None = None  # None if the upstream sensor had none
    half_width: float | None = None
    basis: str = ""  # a digest of the settings and results that gave it
    stale: int | None = None  # not None if it must be worked out again, whatever its basis


_OWN = table.c.sensor_id == bindparam("sensor")
_ONE = _OWN, *(table.c[name] == bindparam(f"own_{name}") for name in Draw._fields)
_ALL = select(*table.c[(*Draw._fields, *UpstreamEstimate._fields)]).where(_OWN)
_FED = select(table.c.sensor_id).where(table.c.upstream_id.in_(bindparam("ids", expanding=True)))


def list_all(connection: Connection, sensor_id: int) -> dict[Draw, UpstreamEstimate]:
    """Returns the upstream sensors' estimates that are stored as inputs for a sensor's training.

    Each key names an upstream sensor and the lab sample that the estimate is for.
    """
    rows = connection.execute(_ALL, {"sensor": sensor_id})
    return {Draw(*row[:3]): UpstreamEstimate(*row[3:]) for row in rows}


def fed_by(connection: Connection, upstream_ids: Collection[int]) -> set[int]:
    """Returns the ids of the sensors that learn from the estimates of `upstream_ids`.

    Sensors that do so through other sensors count too.
    """
    found: set[int] = set()
    while upstream_ids:
        fed = set(connection.scalars(_FED.distinct(), {"ids": list(upstream_ids)}))
        upstream_ids = fed - found
        found |= fed
    return found


def mark_stale(connection: Connection, sensor_ids: Collection[int], since: int) -> None:
    """Marks these sensors' stored upstream estimates from `since` on, for a job to recompute."""
    if sensor_ids:
        later = update(table).where(table.c.sensor_id.in_(sensor_ids), table.c.end_time >= since)
        connection.execute(later.values(stale=UNCLAIMED))


def claim(connection: Connection, sensor_id: int, draws: Iterable[Draw], revision: int) -> None:
    """Stamps a job's training `revision` on the upstream estimates that it is about to compute.

    Missing rows are created. A `mark_stale` in the meantime overwrites the stamp, so `store` drops
    the outdated value.
    """
    rows = [{"sensor_id": sensor_id, "basis": "", "stale": revision, **d._asdict()} for d in draws]
    statement = upsert(connection.dialect.name, table).on_conflict_do_update(
        index_elements=list(table.primary_key), set_={"stale": revision}
    )
    if rows:
        connection.execute(statement, rows)


def store(
    connection: Connection,
    sensor_id: int,
    found: Sequence[tuple[Draw, UpstreamEstimate]],
    revision: int,
) -> None:
    """Stores computed estimates, except those marked stale since `claim` at this `revision`."""
    rows = [_row_parameters(sensor_id, draw) | one._asdict() for draw, one in found]
    connection.execute(update(table).where(*_ONE, table.c.stale == revision), rows)


def remove(connection: Connection, sensor_id: int, draws: Iterable[Draw]) -> None:
    """Deletes the estimates of other sensors that a sensor stores for these lab samples."""
    if rows := [_row_parameters(sensor_id, draw) for draw in draws]:
        connection.execute(delete(table).where(*_ONE), rows)


def _row_parameters(sensor_id: int, draw: Draw) -> dict[str, int]:
    """Returns the query parameters that pick the row of one sensor and lab draw."""
    return {"sensor": sensor_id} | {f"own_{name}": one for name, one in draw._asdict().items()}
