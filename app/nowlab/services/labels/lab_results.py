"""The lab's workflow: results are stored, corrected, retracted, restored and confirmed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ConflictError, InvalidError
from nowlab.limits import MAX_ANALYSERS, MAX_COMPOSITE_DAYS
from nowlab.messages.labels import LAB
from nowlab.services.labels.editor import Applied, Change, Fields, LabelEditor
from nowlab.services.sensor import Sensor
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.clock import MICROSECOND, SECOND, to_iso
from nowlab_storage.labels.results import OUTSIDE_LIMITS, ResultStore, StoredResult
from nowlab_storage.registry import deployments

_UNSAVED = -1


def end_and_source(time: int | None, end: int | None, source: str | None) -> dict[str, Any]:
    """Returns a result's `end_time` and `source` fields, with None for one that was not given.

    An end equal to `time` means a spot sample, stored as 0. Any name for the lab is stored as "".
    """
    name = "" if source and tag_key(source) in (LAB, "laboratory", "lims") else source
    return {"end_time": 0 if end is not None and end == time else end, "source": name}


class ResultEditor(LabelEditor[StoredResult]):
    PLACE = "drawn", "batch", "end_time", "source"
    FINDING = "value", "qualifier"
    REMARKS = "note", "arrived"

    def __init__(
        self,
        connection: Connection,
        sensor: Sensor,
        actor: str,
        changes: Sequence[Change],
        imported: bool = False,
        store: ResultStore | None = None,
    ) -> None:
        """Reads the stored results that `changes` may be about.

        They are found by id, or by any time or batch that they ever had. With `imported`, new
        results count as arrived after the usual lab delay, not now. `store` defaults to the results
        of the present target.
        """
        super().__init__(connection, sensor, actor)
        self._imported = imported
        self._store = store = store or sensor.results(connection)
        named = any(one.fields.get("source") for one in changes)
        self._sources = {tag_key(name): name for name in store.analysers()} if named else {}
        changes = list(map(self._with_stored_spelling, changes))
        ids = {one.id or self._implied_id({**one.batch_times, **one.fields}) for one in changes}
        unnamed = [one for one in changes if one.id is None]
        times = [one.fields["drawn"] for one in unnamed if not one.batch_times]
        batches = [one.fields["batch"] for one in unnamed if one.batch_times]
        ids |= store.ids_ever_with("drawn", times) | store.ids_ever_with("batch", batches)
        found = store.find(sorted(ids))
        revisions = store.revisions.find([result.key for result in found.values()])
        for result in sorted(found.values()):
            self._keep(result, revisions[result.key])

    def find(self, change: Change) -> StoredResult | None:
        """Returns the stored result that a change is about, or None if the result is new."""
        return super().find(self._with_stored_spelling(change))

    def has_had(self, label: StoredResult, change: Change) -> bool:
        """Says whether a change is only a repeat, however it spells the analyser's name."""
        return super().has_had(label, self._with_stored_spelling(change))

    def apply(self, change: Change) -> Applied:
        """Applies a change in memory, and returns the outcome.

        It refuses to move a result to another source, unless the change is deliberate or a repeat.
        """
        change = self._with_stored_spelling(change)
        old, source = self.find(change), change.fields.get("source", "")
        if old and old.source != source and not (change.deliberate or self.has_had(old, change)):
            message = f"{self._present(old)} Give its source to correct it, or take another id."
            raise ConflictError(message, "source")
        return super().apply(change)

    def save(self) -> None:
        """Stores the changes, logs them, and marks the sensor's models as due for an update."""
        changed, state = {result.id: result for _, result, _ in self._log}, self._sensor.state
        keys = self._store.add(_columns(one) for one in changed.values() if one.key == _UNSAVED)
        self._labels |= {name: changed[name]._replace(key=key) for name, key in keys.items()}
        self._store.change(
            {one.key: _columns(one) for one in changed.values() if one.key != _UNSAVED}
        )
        self._store.revisions.put(
            (self._labels[result_id].key, revision)
            for result_id, revision in self._unsaved_revisions()
        )
        revised = [(outcome, new, old) for outcome, new, old in self._log if old is not None]
        edit = {"revised": state.training_revision + 1}  # by which versions and jobs find them
        self._store.change({keys.get(new.id, new.key): edit for _, new, _ in revised})
        for outcome, new, old in revised:
            detail = {"id": new.id, "value": f"{new.qualifier}{new.value:g}"}
            if outcome == "corrected":
                detail["was"] = f"{old.qualifier}{old.value:g}"
            audit.record(self._connection, self._actor, f"result.{outcome}", state.name, **detail)
        touched = [one for _, *pair in self._log for one in pair if one]
        if any(not one.source or one.drawn <= (state.last_drawn or 0) for one in touched):
            sensors.note_labels(self._connection, state.id, self._sensor.settings.target_key)
        elif touched:  # an analyser's reading acts at once, and waits for the lab to calibrate it
            sensors.raise_revisions(self._connection, state.id, "model_revision")
        if revised:  # sensors that transfer from this one have learned the old values too
            for target_id in deployments.list_transfer_targets(self._connection, state.name):
                sensors.raise_revisions(self._connection, target_id, "training_revision")

    def _implied_id(self, fields: Fields) -> str:
        """Returns the id for a result sent without one: its times, then any batch and source."""
        times = (fields["drawn"], *filter(None, [fields.get("end_time")]))
        parts = "/".join(map(to_iso, times)), fields.get("batch"), fields.get("source")
        return " ".join(filter(None, parts))

    def _with_stored_spelling(self, change: Change) -> Change:
        """Returns the change with its analyser's name in the spelling that is already stored."""
        source = change.fields.get("source")
        if not source or self._sources.get(tag_key(source), source) == source:
            return change
        return replace(change, fields={**change.fields, "source": self._sources[tag_key(source)]})

    def _is_taken(self, label_id: str) -> bool:
        """Says whether a result has this id, in memory or in the database."""
        # The constructor has read every id that has no number added.
        return label_id in self._labels or (" #" in label_id and bool(self._store.find([label_id])))

    def _describe(self, fields: Fields) -> str:
        """Returns a result's value, times, batch and source, as text for a message to the user."""
        drawn = f", drawn {self._when(fields['drawn'])}" if fields["drawn"] else ""
        batch = f", of batch {fields['batch']}" if fields["batch"] else ""
        end = f" to {self._when(fields['end_time'])}" if fields["end_time"] else ""
        source = f", from {fields['source']}" if fields["source"] else ""
        return f"{fields['qualifier']}{fields['value']:.12g}{drawn}{end}{batch}{source}"

    def _confirmed(self, label: StoredResult) -> StoredResult:
        """Returns the result marked as confirmed, and no longer suspect."""
        return label if label.confirmed else label._replace(confirmed=True, suspect=None)

    def _built(self, label_id: str, fields: Fields, old: StoredResult | None) -> StoredResult:
        """Returns a new result, or `old` with these fields changed. Raises if it is invalid.

        A new time resets the arrival time, unless that is given. A new time or value ends any
        confirmation. A new analyser is registered.
        """
        if old is None and "drawn" not in fields:
            raise InvalidError("time is required: when the sample was drawn.", "time")
        result = (old or StoredResult(_UNSAVED, label_id, 0, 0, 0, "", 0.0))._replace(**fields)
        moved = old is None or (result.drawn, result.end_time) != (old.drawn, old.end_time)
        if moved:
            self._require_past(result.drawn, "time")
            self._require_window(result)
            result = result._replace(unused=None, checked_drawn=None)
        if "arrived" not in fields and moved:
            arrived, known = self._arrival_times(result)
            result = result._replace(arrived=arrived, known=known)
        elif result.arrived < result.last:
            when = "end" if result.end_time else "time, when the sample was drawn"
            raise InvalidError(f"arrived is before {when}.", "arrived")
        elif old is None or moved or result.arrived != old.arrived:
            result = result._replace(known=result.arrived)
        if old is None or self._differs(old, fields, self.PLACE + self.FINDING):
            result = result._replace(confirmed=False, suspect=self._why_outside_limits(result))
        if result.source and "source" in fields:
            self._admit_source(result)
        return result

    def _require_window(self, result: StoredResult) -> None:
        """Refuses a composite whose end is before its start, too far after it, or in the future."""
        if result.end_time and result.end_time <= result.drawn:
            raise InvalidError("end is before the time when the composite began.", "end")
        if result.last - result.drawn > MAX_COMPOSITE_DAYS * 86_400 * SECOND:
            raise InvalidError(f"A composite may span {MAX_COMPOSITE_DAYS} days at most.", "end")
        self._require_past(result.last, "end")

    def _admit_source(self, result: StoredResult) -> None:
        """Registers a result's analyser, or refuses it if the sensor cannot take one more."""
        if self._sensor.settings.batch is not None or result.end_time:
            raise InvalidError("An analyser's result cannot be a composite or a batch's.", "source")
        if tag_key(result.source) not in self._sources and len(self._sources) >= MAX_ANALYSERS:
            known = ", ".join(self._sources.values())
            raise InvalidError(
                f"A sensor takes {MAX_ANALYSERS} analysers, and has {known}.", "source"
            )
        self._sources.setdefault(tag_key(result.source), result.source)

    def _arrival_times(self, result: StoredResult) -> tuple[int, int]:
        """Returns when a result arrived by the wall clock, and from which sample time it is usable.

        An imported result gets the usual lab delay for both. A live result is usable from the
        newest sample on, or after the usual delay if it was drawn before the sensor first served.
        """
        state, drawn = self._sensor.state, result.last
        usual = drawn + (0 if result.source else self._sensor.settings.lab_delay // MICROSECOND)
        if self._imported:
            return usual, usual
        arrived = max(self._received, drawn)
        if state.first_served is None or drawn < state.first_served:
            return arrived, usual  # history that is being loaded
        return arrived, max(drawn, min(arrived, state.asset.last_sample or drawn))

    def _why_outside_limits(self, result: StoredResult) -> str | None:
        """Returns the reason to suspect a result beyond the target's limits, or None if within."""
        target = self._sensor.layout.target
        too_low = result.value < target.low and result.qualifier != ">"
        too_high = result.value > target.high and result.qualifier != "<"
        return OUTSIDE_LIMITS if too_low or too_high else None


def _columns(result: StoredResult) -> dict[str, Any]:
    """Returns a result's fields as database columns, without its key."""
    fields = result._asdict()
    del fields["key"]
    return fields
