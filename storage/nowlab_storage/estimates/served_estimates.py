"""Every estimate that was served."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from sqlalchemy import Connection, Insert, bindparam, func, select

from nowlab_models.core.arrays import Bools
from nowlab_models.reasons import Status
from nowlab_storage.clock import LATEST, MAX_SKEW
from nowlab_storage.db.columns import LazyColumns
from nowlab_storage.db.database import upsert
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import estimate_blocks, estimates
from nowlab_storage.estimates.estimate_reader import (
    ESTIMATES,
    EstimateReader,
    Filter,
    are_outputs,
    earliest_last,
    latest_last,
    on_time,
)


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
        """Tells whether the estimate's sample was stamped ahead of the server's clock."""
        return self.time > self.served_at + MAX_SKEW

    def digest(self) -> int:
        """Returns a hash of the method, version, value, interval, status, fault and reasons.

        Numbers count to nine digits, since replicas may differ in the last ones.
        """
        numbers = [x if x is None else f"{x:.9g}" for x in (self.value, self.lower, self.upper)]
        reasons = [(one["code"], one.get("tag"), one["severity"]) for one in self.reasons]
        answer = repr(
            (self.method, self.version, self.status, self.fault, numbers, reasons)
        ).encode()
        return int.from_bytes(hashlib.blake2b(answer, digest_size=7).digest())


class Origin(NamedTuple):
    """The method and versions whose estimates are to be scored.

    The default is the sensor's output, whatever gave it.
    """

    method: str | None = None
    versions: tuple[int, ...] | None = None

    def scored(self, found: LazyColumns) -> Bools:
        """Returns a mask of the estimates that count toward this origin's score.

        They are by its method and versions, not stamped ahead of the server's clock, and were
        served before any lab result drawn at or after their time was stored (no `hindsight`).
        """
        own = found.get("method") == self.method if self.method else found.get("primary_output")
        if self.versions is not None:
            own = own & found.has("version") & np.isin(found.get("version"), self.versions)
        return np.asarray(own & on_time(found) & ~found.get("hindsight"))

    def scored_numbers(self, found: LazyColumns) -> Bools:
        """Returns a mask of the estimates that count toward the score and have a value."""
        return self.scored(found) & found.has("value")


def _add(dialect: str) -> Insert:
    """Builds the upsert that stores an estimate.

    An answer that is served again keeps its row, and becomes the latest for its time.
    """
    statement = upsert(dialect, estimates)
    new, old = statement.excluded, estimates.c
    return statement.on_conflict_do_update(
        index_elements=list(estimates.primary_key),
        set_={
            "repeated_at": new.served_at,
            "output_at": func.coalesce(new.output_at, old.output_at),
        },
    )


_ADD = Prepared(_add)
_LAST_SENT_ROWS = Prepared(
    select(estimates.c.time, estimates.c.output_at)
    .where(estimates.c.sensor_id == bindparam("sensor"), estimates.c.primary_output)
    .where(estimates.c.output_at.is_not(None))
    .order_by(estimates.c.output_at.desc(), estimates.c.time.desc())
    .limit(bindparam("limit"))
)
_LAST_SENT_BLOCKS = Prepared(
    select(estimate_blocks.c.content)
    .where(estimate_blocks.c.sensor_id == bindparam("sensor"))
    .where(estimate_blocks.c.mark >= bindparam("since"))
    .order_by(estimate_blocks.c.mark.desc(), estimate_blocks.c.last_time.desc())
    .limit(bindparam("limit"))
)
_AVERAGED = "value", "lower", "upper", "unbiased", "bias", "off_spec"


def store(connection: Connection, served: Mapping[int, Sequence[StoredEstimate]]) -> None:
    """Stores the estimates that were served, given by sensor id.

    An answer that is stored already only gets its serving times updated.
    """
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
    """Returns the first estimates of a range, by any method, in order of time and of serving."""
    found = EstimateReader(connection, sensor_id).first(
        start,
        end,
        limit,
        lambda page: np.ones(len(page), bool),
        lambda page: [page.get("served_at")],
    )
    return _listed(found)


def first_outputs(
    connection: Connection, sensor_id: int, start: int, end: int, limit: int
) -> list[StoredEstimate]:
    """Returns the first estimates of a range by the sensor's own method, none stamped ahead."""
    found = EstimateReader(connection, sensor_id).first(
        start, end, limit, are_outputs, lambda page: [page.get("batch"), page.get("served_at")]
    )
    return _listed(found)


def newest_outputs(
    connection: Connection, sensor_id: int, start: int, end: int, limit: int
) -> list[StoredEstimate]:
    """Returns the last estimates of a range by the sensor's own method, oldest first."""
    reader = EstimateReader(connection, sensor_id)
    return _listed(reader.last(start, end, limit, are_outputs, latest_last))


def control_outputs(
    connection: Connection, sensor_id: int, start: int, end: int, limit: int
) -> list[StoredEstimate]:
    """Returns a range's last `limit` outputs that went to a gateway or connector, newest first."""

    def sent(page: LazyColumns) -> Bools:
        """Returns a mask of the outputs that were served to a gateway or connector."""
        return are_outputs(page) & page.has("output_at")

    reader = EstimateReader(connection, sensor_id)
    return _listed(reader.last(start, end, limit, sent, lambda page: [page.get("output_at")]))[::-1]


def last_control_answers(
    connection: Connection, sensor_id: int, limit: int
) -> list[StoredEstimate]:
    """Returns the `limit` outputs that were last served to a gateway, latest first.

    They are ranked by when they were served, not by sample time. Rows and packed blocks each give
    candidate times, which are then read together.
    """
    wanted = {"sensor": sensor_id, "limit": limit}
    rows = _LAST_SENT_ROWS.fetch(connection, wanted)
    times, since = [row[0] for row in rows], rows[-1][1] if len(rows) == limit else 1
    for (content,) in _LAST_SENT_BLOCKS.fetch(connection, wanted | {"since": since}):
        times += _last_sent(ESTIMATES.unpacked(content), limit).times.tolist()
    if not times:
        return []
    return _listed(_last_sent(EstimateReader(connection, sensor_id).at(np.unique(times)), limit))


def served_for(
    reader: EstimateReader, origin: Origin, start: int, drawn: int, batch: str = ""
) -> StoredEstimate | None:
    """Finds the estimate to score a lab result against: that of the last sample in [start, drawn].

    Only estimates that are `Origin.scored` count, and of several for one sample the first served.
    """

    def scored(page: LazyColumns) -> Bools:
        """Returns a mask of the estimates that count for `origin`, in `batch` if one is named."""
        return origin.scored(page) & (page.get("batch") == batch if batch else True)

    return _newest(reader, start, drawn, scored)


def served_by_each(
    reader: EstimateReader, origins: Collection[Origin], start: int, drawn: int
) -> list[StoredEstimate | None]:
    """Returns, for each origin, the estimate to score a lab result against, or None.

    That is the one of the last sample in [start, drawn], as in `served_for`. The whole range is
    read once, so it must be short.
    """
    every = reader.last(start, drawn, LATEST, on_time, earliest_last)
    return [next(iter(_listed(every[origin.scored(every)][-1:])), None) for origin in origins]


def served_over(
    reader: EstimateReader, origin: Origin, start: int, end: int, tolerance: int
) -> StoredEstimate | None:
    """Averages the estimates served while a composite lab sample was gathered, from start to end.

    The composite is scored against this mean. Returns None if the time from the first estimate to
    the last, plus `tolerance`, is under half of the period. The status is `good` if most estimates
    were, and else `uncertain`. Fields that cannot be averaged are those of the last estimate.
    """
    served = reader.last(start, end, LATEST, origin.scored_numbers, earliest_last)
    if not len(served) or int(served.times[-1] - served.times[0]) + tolerance < (end - start) / 2:
        return None
    numbers = {name: served.get(name)[served.has(name)] for name in _AVERAGED}
    means: dict[str, Any] = {
        name: float(column.mean()) if len(column) else None for name, column in numbers.items()
    }
    status: Status = "good" if (served.get("status") == "good").mean() > 0.5 else "uncertain"
    return _listed(served[-1:])[0]._replace(status=status, **means)


def last_number(
    connection: Connection, sensor_id: int, origin: Origin, start: int, end: int
) -> StoredEstimate | None:
    """Finds the last estimate in a range that has a value and counts toward the origin's score."""
    return _newest(EstimateReader(connection, sensor_id), start, end, origin.scored_numbers)


def _newest(reader: EstimateReader, start: int, end: int, which: Filter) -> StoredEstimate | None:
    """Returns a range's newest estimate that passes the filter `which`, or None.

    Of several for the same time, the first served is taken.
    """
    return next(iter(_listed(reader.last(start, end, 1, which, earliest_last))), None)


def _last_sent(found: LazyColumns, limit: int) -> LazyColumns:
    """Picks the `limit` outputs that were last served to a gateway, latest first."""
    marks = ESTIMATES.marks(found)
    order = np.argsort(marks, kind="stable")[::-1][:limit]
    return found[order[marks[order] > 0]]


def _listed(found: LazyColumns) -> list[StoredEstimate]:
    """Turns columns of estimates into a list of StoredEstimate, with the reasons parsed."""
    rows = map(StoredEstimate._make, ESTIMATES.listed(found, StoredEstimate._fields))
    return [one._replace(reasons=json.loads(cast(str, one.reasons))) for one in rows]
