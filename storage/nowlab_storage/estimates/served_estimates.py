"""Every estimate that was served."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Insert, Select, bindparam, case, func, select

from nowlab_models.reasons import Status
from nowlab_storage.clock import MAX_SKEW
from nowlab_storage.db.database import upsert
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import estimates


class StoredEstimate(NamedTuple):
    time: int
    batch: str
    method: str
    version: int | None
    value: float | None
    lower: float | None
    upper: float | None
    status: Status
    reasons: list[dict[str, str]]
    fault: str | None
    primary_output: bool
    hindsight: bool
    served_at: int
    output_at: int | None = None  # when it was last served to a gateway or connector
    unbiased: float | None = None
    bias: float | None = None
    heading: float | None = None
    off_spec: float | None = None

    @property
    def ahead(self) -> bool:
        """Whether its sample was stamped ahead of the server's clock."""
        return self.time > self.served_at + MAX_SKEW

    def digest(self) -> int:
        """Alike for the same answer from any replica, whose last digits may differ."""
        numbers = [x if x is None else f"{x:.9g}" for x in (self.value, self.lower, self.upper)]
        reasons = [(one["code"], one.get("tag"), one["severity"]) for one in self.reasons]
        answer = repr(
            (self.method, self.version, self.status, self.fault, numbers, reasons)
        ).encode()
        return int.from_bytes(hashlib.blake2b(answer, digest_size=7).digest())


class Origin(NamedTuple):
    """Says whose estimates are scored: by default the sensor's output, whatever gave it."""

    method: str | None = None
    versions: tuple[int, ...] | None = None

    def gave(self, one: StoredEstimate) -> bool:
        by_method = one.method == self.method if self.method else one.primary_output
        return by_method and (self.versions is None or one.version in self.versions)


def _add(dialect: str) -> Insert:
    """An answer that is served again keeps its row, and becomes the latest for its time."""
    statement = upsert(dialect, estimates)
    new, old = statement.excluded, estimates.c
    return statement.on_conflict_do_update(
        index_elements=list(estimates.primary_key),
        set_={
            "repeated_at": new.served_at,
            "output_at": func.coalesce(new.output_at, old.output_at),
        },
    )


ON_TIME = estimates.c.time <= estimates.c.served_at + MAX_SKEW
LAST_SERVED = func.coalesce(estimates.c.repeated_at, estimates.c.served_at)
_ADD = Prepared(_add)
_OF_SENSOR = select(*(estimates.c[name] for name in StoredEstimate._fields)).where(
    estimates.c.sensor_id == bindparam("sensor")
)
_OWN = _OF_SENSOR.where(estimates.c.time.between(bindparam("start"), bindparam("end")))
_CONTROL = estimates.c.primary_output & estimates.c.output_at.is_not(None)
_NEWEST_OUTPUTS = (
    _OWN.where(estimates.c.primary_output, ON_TIME)
    .order_by(estimates.c.time.desc(), LAST_SERVED.desc())
    .limit(bindparam("limit"))
)
_SCORED = (
    _OWN.where(~estimates.c.hindsight, ON_TIME)
    .order_by(estimates.c.time.desc(), estimates.c.served_at)
    .limit(1)
)
_SCORED_OF_ALL = _SCORED.limit(None)


def store(connection: Connection, served: Mapping[int, Sequence[StoredEstimate]]) -> None:
    """`served` is by sensor id."""
    rows = [
        one._asdict()
        | {"sensor_id": sensor_id, "digest": one.digest(), "reasons": json.dumps(one.reasons)}
        for sensor_id, own in served.items()
        for one in own
    ]
    if rows:
        _ADD.run(connection, rows)


def between(
    connection: Connection, sensor_id: int, start: int, end: int, limit: int
) -> list[StoredEstimate]:
    """The first estimates of a range, by any method, in the order of time and of serving."""
    statement = _OWN.order_by(estimates.c.time, estimates.c.served_at).limit(limit)
    return _fetch(connection, statement, sensor=sensor_id, start=start, end=end)


def first_outputs(
    connection: Connection, sensor_id: int, start: int, end: int, limit: int
) -> list[StoredEstimate]:
    """As `between`, but only by the sensor's own method, and none that was stamped ahead."""
    order = estimates.c.time, estimates.c.batch, estimates.c.served_at
    statement = _OWN.where(estimates.c.primary_output, ON_TIME).order_by(*order).limit(limit)
    return _fetch(connection, statement, sensor=sensor_id, start=start, end=end)


def newest_outputs(
    connection: Connection, sensor_id: int, start: int, end: int, limit: int
) -> list[StoredEstimate]:
    """The last estimates of a range by the sensor's own method, oldest first."""
    wanted = {"sensor": sensor_id, "start": start, "end": end, "limit": limit}
    return _fetch(connection, _NEWEST_OUTPUTS, **wanted)[::-1]


def control_outputs(
    connection: Connection, sensor_id: int, start: int, end: int, limit: int
) -> list[StoredEstimate]:
    """As `newest_outputs`, but only those served to a gateway or connector, and newest first."""
    order = estimates.c.time.desc(), estimates.c.output_at.desc()
    statement = _OWN.where(_CONTROL, ON_TIME).order_by(*order).limit(limit)
    return _fetch(connection, statement, sensor=sensor_id, start=start, end=end)


def last_control_answers(
    connection: Connection, sensor_id: int, limit: int
) -> list[StoredEstimate]:
    """The answers last served to a gateway or connector, whatever their times, latest first."""
    order = estimates.c.output_at.desc(), estimates.c.time.desc()
    statement = _OF_SENSOR.where(_CONTROL).order_by(*order).limit(limit)
    return _fetch(connection, statement, sensor=sensor_id)


def served_for(
    connection: Connection,
    sensor_id: int,
    origin: Origin,
    start: int,
    drawn: int,
    batch: str = "",
) -> StoredEstimate | None:
    """Find the estimate that a result is scored against: first served, without hindsight."""
    statement = _scored(origin)
    if batch:
        statement = statement.where(estimates.c.batch == bindparam("batch"))
    values = {"sensor": sensor_id, "start": start, "end": drawn, "batch": batch}
    return next(iter(_fetch(connection, statement, **values)), None)


def served_by_each(
    connection: Connection, sensor_id: int, origins: Collection[Origin], start: int, drawn: int
) -> list[StoredEstimate | None]:
    """Do as `served_for` over a short range, for several origins at once."""
    every = _fetch(connection, _SCORED_OF_ALL, sensor=sensor_id, start=start, end=drawn)
    return [next(filter(origin.gave, every), None) for origin in origins]


def served_over(
    connection: Connection, sensor_id: int, origin: Origin, start: int, end: int, tolerance: int
) -> StoredEstimate | None:
    """What a composite is scored against: the mean of the numbers served in [start, end].

    None unless those span half of it, less the tolerance. It is `good` if most of them were.
    """
    column, names = estimates.c, ("value", "lower", "upper", "unbiased", "bias", "off_spec")
    good = func.avg(case((column.status == "good", 1.0), else_=0.0))
    figures = func.min(column.time), good, *(func.avg(column[name]) for name in names)
    scored = _scored(origin)
    means = scored.with_only_columns(*figures).order_by(None).where(column.value.is_not(None))
    values = {"sensor": sensor_id, "start": start, "end": end}
    first, share, *numbers = connection.execute(means, values).one()
    last = last_number(connection, sensor_id, origin, start, end)
    if last is None or last.time - first + tolerance < (end - start) / 2:
        return None
    status: Status = "good" if share > 0.5 else "uncertain"
    return last._replace(status=status, **dict(zip(names, numbers, strict=True)))


def last_number(
    connection: Connection, sensor_id: int, origin: Origin, start: int, end: int
) -> StoredEstimate | None:
    """The same, among the estimates that have a value."""
    statement = _scored(origin).where(estimates.c.value.is_not(None))
    return next(iter(_fetch(connection, statement, sensor=sensor_id, start=start, end=end)), None)


def _scored(origin: Origin) -> Select[Any]:
    column = estimates.c
    own = _SCORED.where(column.method == origin.method if origin.method else column.primary_output)
    return own if origin.versions is None else own.where(column.version.in_(origin.versions))


def _fetch(connection: Connection, statement: Any, **values: Any) -> list[StoredEstimate]:
    return [StoredEstimate(*row) for row in connection.execute(statement, values)]
