"""Reads the lab's results in the order they became known, a bounded part at a time."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Connection, Select, bindparam, func, select, tuple_

from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import results, sensors
from nowlab_storage.labels.results import LAST, OF_LAB, ResultPlace, StoredResult


class ResultCensus(NamedTuple):
    results: int
    last_key: int  # 0 if there are none


_OWN = results.c.sensor_id == bindparam("sensor"), results.c.target == bindparam("target")
_PLACE = results.c[ResultPlace._fields]
_ROWS = select(*results.c[StoredResult._fields])
_NEWEST = _ROWS.order_by(*(one.desc() for one in _PLACE)).limit(bindparam("limit"))
_CENSUS = select(func.count(), func.coalesce(func.max(results.c.key), 0))
# The key is worked on, or PostgreSQL and SQLite might go through other sensors' results by it.
_UP_TO_KEY = results.c.key + 0 <= bindparam("last_key", type_=BigInteger)
_REMOVED = select(sensors.c.removed_results).where(sensors.c.id == bindparam("sensor"))
_KEYS = select(results.c.key).where(*_OWN, OF_LAB)
_REVISED = (
    select(results.c.key, results.c.revised)
    .where(*_OWN, results.c.revised > bindparam("revision"))
    .order_by(results.c.revised.desc())
    .limit(bindparam("limit"))
)
# Confirming is an edit. The source is worked on, so that its index is not taken.
_CONFIRMED = select(LAST).where(
    *_OWN,
    results.c.revised >= 0,
    results.c.confirmed,
    ~results.c.retracted,
    results.c.source + "" == "",
)


@dataclass(frozen=True)
class Arrivals:
    """A sensor's unretracted lab results that were drawn in `span`, with keys up to `last_key`."""

    connection: Connection
    sensor_id: int
    target: str
    span: tuple[int, int] = EARLIEST, LATEST
    last_key: int | None = None

    def newest(self, limit: int, before: ResultPlace | None = None) -> list[StoredResult]:
        """Lists the last `limit` results to become known, oldest first.

        With `before`, only results known before that place in the order of arrival count. Boolean
        fields come straight from the driver, so they may be 0 or 1.
        """
        rows = self._run(_NEWEST, before, limit=limit)
        return list(map(StoredResult._make, reversed(rows)))

    def count_before(self, before: ResultPlace) -> ResultCensus:
        """Returns the count and the highest key of the results that arrived before a given result.

        `before` is that result's sort key. The query scans them all, so it is for jobs only.
        """
        return ResultCensus(*self._run(_CENSUS, before)[0])

    def _run(
        self, statement: Select[*tuple[Any, ...]], before: ResultPlace | None, **values: int
    ) -> Any:
        """Runs a query on these results, and returns the rows. `values` are further parameters.

        With `before`, a result's sort key, only the results that arrived earlier count.
        """
        ranged, keyed = self.span != (EARLIEST, LATEST), self.last_key is not None
        wanted = {"sensor": self.sensor_id, "target": self.target, "last_key": self.last_key}
        wanted |= {
            "start": self.span[0],
            "end": self.span[1],
            **(before._asdict() if before else {}),
        }
        narrowed = _for_lab_results(statement, ranged, keyed, placed=before is not None)
        return narrowed.fetch(self.connection, wanted | values)


@dataclass(frozen=True)
class ResultEdits:
    """Tells, mostly from small indexes, which of a sensor's results may have changed."""

    connection: Connection
    sensor_id: int
    target: str

    def revised_since(self, revision: int, limit: int) -> dict[int, int]:
        """Finds up to `limit` results that were edited after a training revision, newest first.

        Returns the training revision of each one's last edit, by result key.
        """
        wanted = self._owner | {"revision": revision, "limit": limit}
        return dict(self.connection.execute(_REVISED, wanted).all())

    def count_removed(self) -> int:
        """Returns how many of the sensor's results have ever been deleted, for any target."""
        return self.connection.scalar(_REMOVED, self._owner) or 0

    def keys(self) -> list[int]:
        """Lists the keys of all the lab's results for this target, retracted ones included."""
        return list(self.connection.scalars(_KEYS, self._owner))

    def confirmed_times(self) -> list[int]:
        """Lists when the lab's confirmed results were drawn, or their composites ended."""
        return list(self.connection.scalars(_CONFIRMED, self._owner))

    @property
    def _owner(self) -> dict[str, Any]:
        """Returns the query parameters that name the sensor and the target."""
        return {"sensor": self.sensor_id, "target": self.target}


@cache
def _for_lab_results(
    statement: Select[*tuple[Any, ...]], ranged: bool, keyed: bool, placed: bool
) -> Prepared:
    """Restricts a query to a sensor's unretracted lab results, and prepares it.

    `ranged` adds a time range, `keyed` a highest result key, and `placed` a bound in the order of
    arrival. Conditions that are not in use are left out, since they would mislead the planner.
    """
    start, end, *place = (
        bindparam(name, type_=BigInteger) for name in ("start", "end", *ResultPlace._fields)
    )
    conditions = [LAST.between(start, end)] * ranged + [_UP_TO_KEY] * keyed
    conditions += [tuple_(*_PLACE) < tuple_(*place)] * placed
    return Prepared(statement.where(*_OWN, OF_LAB, ~results.c.retracted, *conditions))
