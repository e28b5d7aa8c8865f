"""Every estimate that was served."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from nowlab_models.reasons import Status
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

    def digest(self) -> int:
        """Alike for the same answer from any replica, whose last digits may differ."""
        numbers = [x if x is None else f"{x:.9g}" for x in (self.value, self.lower, self.upper)]
        answer = repr((self.method, self.version, self.status, self.fault, numbers)).encode()
        return int.from_bytes(hashlib.blake2b(answer, digest_size=7).digest())


_ADD = Prepared(lambda dialect: upsert(dialect, estimates).on_conflict_do_nothing())
_OWN = select(*(estimates.c[name] for name in StoredEstimate._fields)).where(
    estimates.c.sensor_id == bindparam("sensor"),
    estimates.c.time.between(bindparam("start"), bindparam("end")),
)
_SCORED = (
    _OWN.where(~estimates.c.hindsight, estimates.c.method == bindparam("method"))
    .order_by(estimates.c.time.desc(), estimates.c.served_at)
    .limit(1)
)
_SCORED_OF_BATCH = _SCORED.where(estimates.c.batch == bindparam("batch"))


def store(connection: Connection, sensor_id: int, served: Sequence[StoredEstimate]) -> None:
    rows = [
        one._asdict()
        | {"sensor_id": sensor_id, "digest": one.digest(), "reasons": json.dumps(one.reasons)}
        for one in served
    ]
    _ADD.run(connection, rows)


def between(
    connection: Connection, sensor_id: int, start: int, end: int, limit: int
) -> list[StoredEstimate]:
    """The first estimates of a range, by any method, in the order of time and of serving."""
    statement = _OWN.order_by(estimates.c.time, estimates.c.served_at).limit(limit)
    return _fetch(connection, statement, sensor=sensor_id, start=start, end=end)


def newest_outputs(
    connection: Connection, sensor_id: int, start: int, end: int, limit: int
) -> list[StoredEstimate]:
    """The last estimates of a range by the sensor's own method, oldest first."""
    order = estimates.c.time.desc(), estimates.c.served_at.desc()
    statement = _OWN.where(estimates.c.primary_output).order_by(*order).limit(limit)
    return _fetch(connection, statement, sensor=sensor_id, start=start, end=end)[::-1]


def served_for(
    connection: Connection, sensor_id: int, method: str, start: int, drawn: int, batch: str = ""
) -> StoredEstimate | None:
    """The estimate that a lab result is scored against: first served, without hindsight."""
    statement = _SCORED_OF_BATCH if batch else _SCORED
    values = {"sensor": sensor_id, "method": method, "start": start, "end": drawn, "batch": batch}
    return next(iter(_fetch(connection, statement, **values)), None)


def _fetch(connection: Connection, statement: Any, **values: Any) -> list[StoredEstimate]:
    return [StoredEstimate(*row) for row in connection.execute(statement, values)]
