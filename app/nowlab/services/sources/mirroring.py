"""Makes a sensor's lab results follow a LIMS's rows.

A row says how a result stands now, not what happened to it. So it is compared with what this source
last said, and only a difference becomes a message. What a person has changed here therefore stands
until the row changes.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection

from nowlab.errors import InvalidError
from nowlab.messages.base import AllRejectedError
from nowlab.messages.labels import LAB, LabelsRequest
from nowlab.services.context import ServiceContext
from nowlab.services.labels.import_marks import ENTERED, marks_from
from nowlab.services.labels.lab_results import end_and_source
from nowlab.services.labels.lab_values import lab_value
from nowlab.services.labels.repeats import find_repeats, has_fields
from nowlab.services.labels.rounded_times import MINUTE, stored_times_of
from nowlab.services.sensor import Sensor
from nowlab.services.serving.lab_intake import receive_labels
from nowlab_storage.clock import LATEST, to_datetime, to_iso
from nowlab_storage.historian import import_log
from nowlab_storage.labels.results import StoredResult
from nowlab_storage.labels.revisions import Revision

LABELS_A_COMMIT = 2000
PURGED_FOR_EACH_LEFT = 10  # at least; fewer results that vanish among old ones were deleted

_Message = dict[str, Any]  # a label, as `POST /labels` takes it


class ResultRow(NamedTuple):
    """One result as the LIMS has it. A field that its query lacks is None."""

    id: str
    time: int | None
    value: float | str | None
    end: int | None = None  # equal to `time` for a spot sample
    source: str | None = None
    batch: str | None = None
    retracted: bool = False


class ResultRows(NamedTuple):
    rows: Sequence[ResultRow]
    unreadable: Mapping[str, str]  # why, by the row's id
    newest: int | None  # the last change that is not ahead of our clock


class Mirrored(NamedTuple):
    changes: int
    refused: dict[str, str]  # why, by the row's id


class NeedsAllRowsError(Exception):
    """A new row may replace a stored result, unless that equals a row that was not read."""


def mirror_results(
    context: ServiceContext,
    actors: Sequence[str],
    sensor: str,
    found: ResultRows,
    complete: bool,
) -> Mirrored:
    """Corrects, adds and retracts a sensor's lab results so that they match a LIMS's rows.

    Returns the number of changes, and the refusals. If the rows are `complete`, results that have
    vanished are retracted. The first of `actors` is the source's name, and the others may be its
    former names.
    """
    actor = actors[0]
    with context.database.read() as connection:
        plan = _ResultPlan(connection, context.sensor(connection, sensor), actors, found)
        messages = list(plan.messages(complete))
    changes, refused = 0, {**found.unreadable, **plan.refused}
    for start in range(0, len(messages), LABELS_A_COMMIT):
        some = messages[start : start + LABELS_A_COMMIT]
        try:
            report = receive_labels(context, actor, LabelsRequest(sensor=sensor, labels=some))
        except AllRejectedError as error:
            rejected = error.rejected
        else:
            rejected = report.rejected
            changes += sum(receipt.outcome != "unchanged" for receipt in report.labels)
        refused |= {some[one.index]["id"]: one.detail for one in rejected}
    return Mirrored(changes, refused)


class _ResultPlan:
    """Compares a LIMS's rows with a sensor's stored results, to find the labels to send."""

    def __init__(
        self, connection: Connection, sensor: Sensor, actors: Sequence[str], found: ResultRows
    ) -> None:
        """Reads the stored lab results that the LIMS's rows in `found` are to be compared with.

        Those are the results with the rows' ids, and all others from the first row's time on.
        `actors` are the source's name, and then names that it may have had before.
        """
        self.refused: dict[str, str] = {}
        self._rows = sorted(found.rows, key=lambda row: row.time or 0)
        ids, store = (
            {*(row.id for row in self._rows), *found.unreadable},
            sensor.results(connection),
        )
        self._store, self._stored = store, store.find(sorted(ids))
        first = min(filter(None, (row.time for row in self._rows)), default=LATEST)
        later = store.drawn_between(first - MINUTE, LATEST, LATEST, retracted=True, source=None)
        self._others = [result for result in later if result.id not in ids]
        keys = [result.key for result in (*self._stored.values(), *self._others)]
        self._revisions = store.revisions.find(keys)
        self._actors = {actors[0], *self._former_source_names(actors[1:])}
        self._strangers: dict[int, list[StoredResult]] = defaultdict(list)  # by when drawn
        for result in self._others:
            if not self._own_revisions(result):
                self._strangers[result.drawn].append(result)
        self._stored_times = stored_times_of(
            (row.time for row in self._rows if row.time and _is_lab_result(row)),
            (result.drawn for result in later if not result.source),
        )
        self._imported: set[int] = set()  # the keys of results that a file entered
        if any(
            self._stored_time(row) in self._strangers for row in self._rows if self._is_new(row)
        ):
            for stored in import_log.labels_of_asset(connection, sensor.layout.asset_id):
                self._imported |= {key for key, one in marks_from(stored).items() if one == ENTERED}

    def _is_new(self, row: ResultRow) -> bool:
        """Says whether no stored result has the row's id."""
        return row.id not in self._stored

    def _stored_time(self, row: ResultRow) -> int:
        """Returns a row's time, or the stored result's time if they differ only by rounding."""
        time = row.time or 0
        return self._stored_times.get(time, time) if _is_lab_result(row) else time

    def _former_source_names(self, names: Collection[str]) -> set[str]:
        """Returns the source's possible former `names` under which a LIMS row was stored."""
        return {
            one.actor
            for row in (self._rows if names else ())
            if (result := self._stored.get(row.id))
            for one in self._revisions[result.key]
            if one.actor is not None and one.actor in names and one.content["drawn"] == row.time
        }

    def messages(self, complete: bool) -> Iterator[_Message]:
        """Yields the labels that bring the stored results in line with the rows.

        A row with a stored id corrects, restores or retracts that result. A new row is added,
        unless the same result is stored under another id. If the rows are `complete`, this source's
        results that have no row are retracted, except old ones that the LIMS has purged.
        """
        said = {row: self._row_fields(row) for row in self._rows}
        new = {
            row: fields | {"drawn": self._stored_time(row)}
            for row, fields in said.items()
            if fields and self._is_new(row)
        }
        twins = self._match_repeats(new)
        for row, fields in said.items():
            cancelled = row.retracted or not fields
            if result := self._stored.get(row.id):
                yield from (
                    self._retraction(result)
                    if cancelled
                    else self._correcting_labels(result, row, fields)
                )
            elif twin := twins.get(row):
                yield from self._retraction(twin) if cancelled else ()
            elif not cancelled:
                if (replaced := self._replaced_by(new[row])) and not complete:
                    raise NeedsAllRowsError
                yield from self._retraction(replaced) if replaced else ()
                yield _as_label(row) | {"revision": 0}  # or its id might be read as an alias
        measured = [row.time or 0 for row, fields in said.items() if fields and not row.retracted]
        gone = [one for one in self._others if self._revisions[one.key][0].actor in self._actors]
        edge = _purged_before(measured, sorted(result.drawn for result in gone))
        for result in gone if complete else ():
            if result.drawn >= edge:
                yield from self._retraction(result)

    def _row_fields(self, row: ResultRow) -> dict[str, Any]:
        """Returns a row's contents under the stored field names, or {} if it has no valid value.

        An invalid value is also recorded in `refused`, unless the row is retracted.
        """
        try:
            measured = lab_value(row.value)
        except InvalidError as error:
            if not row.retracted:
                self.refused[row.id] = error.detail
            measured = None
        if measured is None:
            return {}
        fields: dict[str, Any] = {"drawn": row.time, "value": measured[0], "qualifier": measured[1]}
        fields |= {"batch": row.batch} | end_and_source(row.time, row.end, row.source)
        return {name: value for name, value in fields.items() if value is not None}

    def _correcting_labels(
        self, result: StoredResult, row: ResultRow, fields: dict[str, Any]
    ) -> Iterator[_Message]:
        """Yields the labels that restore and correct a stored result to match its row, if needed.

        A row that says what this source last said yields nothing, so a person's edit stays. The
        exception is a result that this source itself retracted, which is restored.
        """
        own, revisions = self._own_revisions(result), self._revisions[result.key]
        retractions = [one for one in revisions if one.action == "retract"]
        cancelled_before = result.retracted and own and retractions[-1:] == own[-1:]
        if not cancelled_before and any(
            has_fields(one.content, fields) for one in own[-1:] or revisions
        ):
            return
        revision = len(revisions)
        if result.retracted:
            yield {"id": row.id, "action": "restore", "revision": revision}
            revision += 1
        if not has_fields(result._asdict(), fields):
            yield _as_label(row) | {"action": "correct", "revision": revision}

    def _match_repeats(
        self, new: Mapping[ResultRow, dict[str, Any]]
    ) -> dict[ResultRow, StoredResult]:
        """Finds the new rows that are stored under other ids, as after the import of an export.

        No other row can then replace those results.
        """
        matches = find_repeats(self._store, new, self._stored, self._actors)
        for result, revisions, _ in matches.values():
            self._revisions[result.key] = revisions
            if result in (near := self._strangers[result.drawn]):
                near.remove(result)
        return {row: one.result for row, one in matches.items()}

    def _replaced_by(self, fields: dict[str, Any]) -> StoredResult | None:
        """Returns the stored result that a new row with these fields replaces, or None.

        It is of the same lab sample, and came from a file or has only its time for an id. Each
        result is matched only once.
        """
        sample = {"source": ""} | {k: v for k, v in fields.items() if k in ("source", "end_time")}
        for result in (near := self._strangers[fields.get("drawn", 0)]):
            stands_in = result.key in self._imported or result.id.startswith(to_iso(result.drawn))
            if stands_in and not result.retracted and has_fields(result._asdict(), sample):
                near.remove(result)
                return result
        return None

    def _retraction(self, result: StoredResult) -> Iterator[_Message]:
        """Yields the label that retracts a result, or nothing if it is retracted already."""
        if not result.retracted:
            revision = len(self._revisions[result.key])
            yield {"id": result.id, "action": "retract", "revision": revision}

    def _own_revisions(self, result: StoredResult) -> list[Revision]:
        """Returns the result's revisions that this source made."""
        return [one for one in self._revisions[result.key] if one.actor in self._actors]


def _purged_before(left: Sequence[int], gone: Sequence[int]) -> int:
    """Returns the time before which vanished results count as purged for age, not as deleted.

    `left` are the sorted times of the results that the LIMS still has, and `gone` of those that it
    has lost. It picks the time in `left` with the most gone before it, less PURGED_FOR_EACH_LEFT
    for each that is left before it. So a purge may leave a few, as when one has a mistyped year.
    """
    odds = [bisect_left(gone, time) - PURGED_FOR_EACH_LEFT * at for at, time in enumerate(left)]
    return left[odds.index(max(odds))] if left else LATEST


def _is_lab_result(row: ResultRow) -> bool:
    """Says whether a row is the lab's own result, not an analyser's."""
    return not end_and_source(row.time, row.end, row.source)["source"]


def _as_label(row: ResultRow) -> _Message:
    """Converts a LIMS's row to a label as `POST /labels` takes it."""
    times = {name: to_datetime(at) for name in ("time", "end") if (at := getattr(row, name))}
    source = None if row.source is None else row.source or LAB
    return {"id": row.id, "value": row.value, "source": source, "batch": row.batch, **times}
