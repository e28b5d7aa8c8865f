"""Lab results. A retracted one stays stored, and is left out of counts and models."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    bindparam,
    func,
    insert,
    literal,
    select,
    update,
)

from nowlab_models.data import Qualifier
from nowlab_storage.db.tables import results

IDS_A_QUERY = 5000


class StoredResult(NamedTuple):
    key: int
    id: str
    drawn: int
    arrived: int
    known: int
    batch: str
    value: float
    qualifier: Qualifier
    note: str
    confirmed: bool
    retracted: bool
    suspect: str | None
    superseded: list[list[Any]] | None


_RESULTS = select(*(results.c[name] for name in StoredResult._fields))


class ResultStore:
    """One sensor's results for one target."""

    def __init__(self, connection: Connection, sensor_id: int, target: str) -> None:
        self._connection = connection
        self._owner = {"sensor_id": sensor_id, "target": target}
        self._own = (results.c.sensor_id == sensor_id) & (results.c.target == target)
        self._unretracted = self._own & ~results.c.retracted

    def find(self, ids: Sequence[str]) -> dict[str, StoredResult]:
        found: dict[str, StoredResult] = {}
        for start in range(0, len(ids), IDS_A_QUERY):
            named = _RESULTS.where(self._own, results.c.id.in_(ids[start : start + IDS_A_QUERY]))
            found |= {result.id: result for result in self._fetch(named)}
        return found

    def count(self) -> int:
        return self._count(self._unretracted)

    def count_suspect(self) -> int:
        return self._count(self._unretracted & results.c.suspect.is_not(None))

    def newest_known(self, limit: int) -> list[StoredResult]:
        """The last unretracted results, in the order they became known."""
        order = results.c.known.desc(), results.c.drawn.desc(), results.c.key.desc()
        return self._fetch(_RESULTS.where(self._unretracted).order_by(*order).limit(limit))[::-1]

    def drawn_between(
        self, start: int, end: int, limit: int, newest: bool = False, retracted: bool = False
    ) -> list[StoredResult]:
        """The first (or the newest) results of a range, in the order they were drawn."""
        order = results.c.drawn, results.c.key
        found = self._fetch(
            _RESULTS.where(self._own if retracted else self._unretracted)
            .where(results.c.drawn.between(start, end))
            .order_by(*(column.desc() if newest else column for column in order))
            .limit(literal(limit, BigInteger))
        )
        return found[::-1] if newest else found

    def add(self, rows: Iterable[Mapping[str, Any]]) -> None:
        owned = [{**row, **self._owner} for row in rows]
        if owned:
            self._connection.execute(insert(results), owned)

    def change(self, changes: Mapping[int, Mapping[str, Any]]) -> None:
        """Set the same fields, each to its own value, on the results with these keys."""
        rows = [{"result": key, **fields} for key, fields in changes.items()]
        if rows:
            keyed = update(results).where(results.c.key == bindparam("result"))
            self._connection.execute(keyed, rows)

    def set_suspects(self, suspects: Mapping[int, str], checked: Collection[int]) -> None:
        """Of the results that a model has `checked`, exactly these are suspect."""
        flagged = select(results.c.key, results.c.suspect).where(
            self._own, results.c.suspect.is_not(None)
        )
        old = dict(self._connection.execute(flagged).all())
        new = {key: None for key in old if key in checked} | dict(suspects)
        self.change({int(key): {"suspect": why} for key, why in new.items() if old.get(key) != why})

    def rename_target(self, target: str) -> None:
        self._connection.execute(update(results).where(self._own).values(target=target))

    def change_delay(self, old: int, new: int) -> None:
        """Move the arrivals that were taken from the sensor's lab delay."""
        for clock in (results.c.arrived, results.c.known):
            assumed = update(results).where(self._own, clock == results.c.drawn + old)
            self._connection.execute(assumed.values({clock: results.c.drawn + new}))

    def is_empty(self) -> bool:
        return self._connection.scalar(select(results.c.key).where(self._own).limit(1)) is None

    def _count(self, condition: ColumnElement[bool]) -> int:
        return self._connection.scalar(select(func.count()).where(condition)) or 0

    def _fetch(self, statement: Any) -> list[StoredResult]:
        return [StoredResult(*row) for row in self._connection.execute(statement)]
