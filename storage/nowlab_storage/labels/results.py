"""Results of the lab and of analysers. A retracted one stays stored, but does not count."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    and_,
    bindparam,
    delete,
    func,
    insert,
    literal,
    select,
    true,
    tuple_,
    update,
)

from nowlab_models.data import Qualifier
from nowlab_storage.db.database import KEYS_A_QUERY
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import result_aliases, result_revisions, results, sensors
from nowlab_storage.labels.revisions import RevisionLog

OUTSIDE_LIMITS = "It is outside the target's limits."

Unused = Literal[
    "no_sample",
    "no_readings",
    "no_category",
    "no_upstream",
    "not_running",
    "in_fault",
    "in_alarm",
    "excluded",
    "too_old",
    "superseded",
    "in_process",
]


class ResultPlace(NamedTuple):
    """Orders results by when they became known."""

    known: int
    drawn: int
    key: int


class StoredResult(NamedTuple):
    key: int
    id: str
    drawn: int  # for a composite, the start of its window
    arrived: int
    known: int
    batch: str
    value: float
    qualifier: Qualifier = ""
    note: str = ""
    confirmed: bool = False
    retracted: bool = False
    suspect: str | None = None
    unused: Unused | None = None
    checked_drawn: int | None = None
    end_time: int = 0  # of a composite's window
    source: str = ""  # an analyser's name

    @property
    def last(self) -> int:
        """Returns the end of a composite, or the time at which a spot sample was drawn."""
        return self.end_time or self.drawn

    @property
    def place(self) -> ResultPlace:
        """Returns the key that sorts results by when they became known."""
        return ResultPlace(self.known, self.drawn, self.key)


_SET_ASIDE = " asset "  # a key never starts with a space
OF_LAB = results.c.source == ""
LAST = func.coalesce(func.nullif(results.c.end_time, 0), results.c.drawn)
_RESULTS = select(*(results.c[name] for name in StoredResult._fields))
_ADD = Prepared(insert(results).inline())
# Built once, since each lab result runs them and building one costs more than running it.
_OWN = (results.c.sensor_id == bindparam("sensor_id")) & (results.c.target == bindparam("target"))
_NEWEST = (
    _RESULTS.where(_OWN, OF_LAB, ~results.c.retracted)
    .order_by(results.c.known.desc(), results.c.drawn.desc(), results.c.key.desc())
    .limit(bindparam("limit"))
)
_NEXT_SOURCE = Prepared(
    select(func.min(results.c.source)).where(_OWN, results.c.source > bindparam("after"))
)
_LAST_KEY = select(func.max(results.c.key))
# The sensor's id is worked on, so that SQLite goes by the key and not through all its results.
_ADDED = select(results.c.id, results.c.key).where(
    results.c.sensor_id + 0 == bindparam("sensor_id"), results.c.key > bindparam("after")
)
# Here too, SQLite must go by the alias.
_BY_ALIAS = (
    _RESULTS.add_columns(result_aliases.c.alias)
    .join(result_aliases)
    .where(results.c.sensor_id + 0 == bindparam("sensor_id"))
    .where(results.c.target == bindparam("target"))
    .where(result_aliases.c.alias.in_(bindparam("aliases", expanding=True)))
)
_DROP_ALIAS = delete(result_aliases).filter_by(label=bindparam("key"), alias=bindparam("name"))
_SUSPECTS = select(results.c.key, results.c.suspect).where(_OWN, results.c.suspect.is_not(None))
_COUNTING = select(func.count()).where(_OWN, OF_LAB, ~results.c.retracted)
_COUNT = Prepared(_COUNTING)
_COUNT_SUSPECT = Prepared(_COUNTING.where(results.c.suspect.is_not(None)))
_CHANGE = update(results).where(results.c.key == bindparam("result"))


def mark_unchecked(connection: Connection, sensor_id: int, drawn_from: int) -> None:
    """Makes the next job check again whether results from this time on have a usable sample."""
    later = update(results).where(results.c.sensor_id == sensor_id, drawn_from <= LAST)
    connection.execute(later.where(results.c.checked_drawn.is_not(None)).values(checked_drawn=None))


def swap_assets(connection: Connection, sensor_id: int, left: int, joined: int) -> None:
    """Hides a sensor's results when it moves to another asset, and restores any it had there.

    `left` and `joined` are the ids of the old and the new asset. A result is hidden by prefixing
    its target key with the asset's id, which no real key matches.
    """
    own, target = update(results).where(results.c.sensor_id == sensor_id), results.c.target
    old_prefix, new_prefix = (f"{_SET_ASIDE}{asset} " for asset in (left, joined))
    connection.execute(own.where(~target.startswith(_SET_ASIDE)).values(target=old_prefix + target))
    restored = func.substr(target, len(new_prefix) + 1)
    connection.execute(own.where(target.startswith(new_prefix)).values(target=restored))


def owners_of(connection: Connection, keys: Sequence[int]) -> Iterator[tuple[int, str, str]]:
    """Yields (sensor id, target, result id) for each of these result keys that is stored."""
    owners = select(results.c.sensor_id, results.c.target, results.c.id)
    for start in range(0, len(keys), KEYS_A_QUERY):
        some = owners.where(results.c.key.in_(keys[start : start + KEYS_A_QUERY]))
        yield from connection.execute(some).all()


class ResultStore:
    """Reads and writes one sensor's results for one target.

    Counts and lists cover the lab's results and not the analysers', unless stated.
    """

    def __init__(self, connection: Connection, sensor_id: int, target: str) -> None:
        self._connection = connection
        self._owner = {"sensor_id": sensor_id, "target": target}
        self.revisions: RevisionLog[int] = RevisionLog(connection, result_revisions)  # by key

    @cached_property
    def _own(self) -> ColumnElement[bool]:
        """Returns the SQL condition for all results of this sensor and target, of any source."""
        return and_(*(results.c[name] == value for name, value in self._owner.items()))

    @property
    def _unretracted(self) -> ColumnElement[bool]:
        """Returns the SQL condition for this store's unretracted results from the lab."""
        return self._own & OF_LAB & ~results.c.retracted

    def find(self, ids: Sequence[str]) -> dict[str, StoredResult]:
        """Returns the stored results with these ids, by id, even if retracted or an analyser's."""
        return {row.id: StoredResult(*row) for row in self._among(_RESULTS, results.c.id, ids)}

    def find_by_alias(self, ids: Sequence[str]) -> dict[str, StoredResult]:
        """Returns the results that have these ids as aliases, by alias.

        An id that a result has as its own is no alias.
        """
        found = {}
        for start in range(0, len(ids), KEYS_A_QUERY):
            some = {**self._owner, "aliases": ids[start : start + KEYS_A_QUERY]}
            for *fields, alias in self._connection.execute(_BY_ALIAS, some):
                found[alias] = StoredResult(*fields)
        own_ids = self.find(sorted(found))
        return {alias: result for alias, result in found.items() if alias not in own_ids}

    def replace_aliases(self, old: Mapping[str, StoredResult], new: Mapping[str, int]) -> None:
        """Deletes the `old` aliases and stores the `new`, which map an alias to a result's key."""
        before, after = {(alias, one.key) for alias, one in old.items()}, set(new.items())
        if gone := [{"name": alias, "key": key} for alias, key in before - after]:
            self._connection.execute(_DROP_ALIAS, gone)
        if added := [{"alias": alias, "label": key} for alias, key in after - before]:
            self._connection.execute(insert(result_aliases), added)

    def with_keys(self, keys: Sequence[int]) -> list[StoredResult]:
        """Returns the stored results with these row keys, even if retracted or an analyser's."""
        return list(map(StoredResult._make, self._among(_RESULTS, results.c.key, keys)))

    def ids_ever_with(self, field: str, values: Sequence[Any]) -> set[str]:
        """Returns the ids of results that had one of these values of a field at any revision."""
        ids = select(results.c.id).join(result_revisions)
        return {row.id for row in self._among(ids, result_revisions.c[field], values)}

    def count(self) -> int:
        """Counts the lab's unretracted results."""
        return int(_COUNT.fetch(self._connection, self._owner)[0][0])

    def count_suspect(self) -> int:
        """Counts the lab's unretracted results that are marked as suspect."""
        return int(_COUNT_SUSPECT.fetch(self._connection, self._owner)[0][0])

    def newest_known(self, limit: int) -> list[StoredResult]:
        """Returns the last `limit` unretracted lab results to become known, oldest first."""
        rows = self._connection.execute(_NEWEST, {**self._owner, "limit": limit}).all()
        return list(map(StoredResult._make, reversed(rows)))

    def drawn_between(
        self,
        start: int,
        end: int,
        limit: int,
        newest: bool = False,
        retracted: bool = False,
        source: str | None = "",
    ) -> list[StoredResult]:
        """Returns the first `limit` results drawn in a range, or the `newest`, in the order drawn.

        `source` is an analyser's name, "" for the lab, or None for all.
        With `retracted`, retracted results count too.
        """
        order = results.c.drawn, results.c.key
        found = self._fetch(
            _RESULTS.where(self._own if retracted else self._own & ~results.c.retracted)
            .where(true() if source is None else results.c.source == source)
            .where(results.c.drawn.between(start, end))
            .order_by(*(column.desc() if newest else column for column in order))
            .limit(literal(limit, BigInteger))
        )
        return found[::-1] if newest else found

    def analysers(self) -> list[str]:
        """Lists the names of the analysers that have results, with one index lookup for each."""
        found = [""]
        while name := _NEXT_SOURCE.fetch(self._connection, {**self._owner, "after": found[-1]})[0][
            0
        ]:
            found.append(name)
        return found[1:]

    def add(self, rows: Iterable[Mapping[str, Any]]) -> dict[str, int]:
        """Inserts results, and returns the key that each was given, by its id."""
        owned = [{**row, **self._owner} for row in rows]
        if not owned:
            return {}
        # The sensor is locked, so those with a higher key are these.
        before = self._connection.scalar(_LAST_KEY) or 0
        _ADD.run(self._connection, owned)
        return dict(self._connection.execute(_ADDED, {**self._owner, "after": before}).all())

    def change(self, changes: Mapping[int, Mapping[str, Any]]) -> None:
        """Updates results, given the new field values by result key.

        Every entry of `changes` must name the same fields.
        """
        rows = [{"result": key, **fields} for key, fields in changes.items()]
        if rows:
            self._connection.execute(_CHANGE, rows)

    def remove(self, keys: Sequence[int]) -> None:
        """Deletes results with their revisions, and adds to the sensor's count of removed results.

        Only the undo of an import does this.
        """
        for start in range(0, len(keys), KEYS_A_QUERY):
            some = results.c.key.in_(keys[start : start + KEYS_A_QUERY])
            self._connection.execute(delete(results).where(some))
        removed = func.coalesce(sensors.c.removed_results, 0) + len(keys)
        owner = update(sensors).filter_by(id=self._owner["sensor_id"])
        self._connection.execute(owner.values(removed_results=removed))

    def changed_suspects(
        self, suspects: Mapping[int, str], checked: Collection[int]
    ) -> dict[int, dict[str, Any]]:
        """Returns the updates, by result key, that make the stored suspect marks match `suspects`.

        Nothing is written. `suspects` gives the reason for each result that is suspect now; any
        other loses its mark. Only the keys in `checked` get an update, and a result outside the
        target's limits stays suspect.
        """
        old = dict(self._connection.execute(_SUSPECTS, self._owner).all())
        return {
            int(key): {"suspect": why}
            for key, why in (dict.fromkeys(old) | dict(suspects)).items()
            if key in checked and old.get(key) != why and OUTSIDE_LIMITS not in (old.get(key), why)
        }

    def apply_limits(self, low: float, high: float) -> None:
        """Marks as suspect the unconfirmed results outside the target's limits, `low` to `high`.

        Results that now lie within the limits lose that mark.
        """
        value, qualifier, own = (
            results.c.value,
            results.c.qualifier,
            update(results).where(self._own),
        )
        outside = ((value < low) & (qualifier != ">")) | ((value > high) & (qualifier != "<"))
        marked = results.c.suspect == OUTSIDE_LIMITS
        self._connection.execute(own.where(marked, ~outside).values(suspect=None))
        self._connection.execute(
            own.where(outside, ~results.c.confirmed).values(suspect=OUTSIDE_LIMITS)
        )

    def mark_too_old(self, oldest: StoredResult) -> None:
        """Sets `unused` to `too_old` on the unretracted lab results known before `oldest`."""
        order = tuple_(results.c.known, results.c.drawn, results.c.key)
        older = update(results).where(
            self._unretracted,
            order < tuple(oldest.place),
            results.c.unused.is_distinct_from("too_old"),
        )
        self._connection.execute(older.values(unused="too_old"))

    def rename_target(self, target: str) -> None:
        """Moves all of this store's results to a new target name. The store keeps the old name."""
        self._connection.execute(update(results).where(self._own).values(target=target))

    def change_delay(self, old: int, new: int) -> None:
        """Moves the arrival times that were assumed from the `old` lab delay to the `new` one.

        An arrival counts as assumed if it lies exactly `old` after the lab sample was drawn.
        """
        for clock in (results.c.arrived, results.c.known):
            assumed = update(results).where(self._own, OF_LAB, clock == LAST + old)
            self._connection.execute(assumed.values({clock: LAST + new}))

    def is_empty(self) -> bool:
        """Tells whether there is no result at all, not even a retracted one or an analyser's."""
        return self._connection.scalar(select(results.c.key).where(self._own).limit(1)) is None

    def _among(self, rows: Any, column: Any, values: Sequence[Any]) -> Iterator[Any]:
        """Yields the query's rows for this store's results that have `column` in `values`."""
        for start in range(0, len(values), KEYS_A_QUERY):
            some = rows.where(self._own, column.in_(values[start : start + KEYS_A_QUERY]))
            yield from self._connection.execute(some).all()

    def _fetch(self, statement: Any) -> list[StoredResult]:
        """Runs a query for whole results, and returns each row as a StoredResult."""
        return [StoredResult(*row) for row in self._connection.execute(statement)]
