"""The lab's workflow: results are stored, corrected, retracted, restored and confirmed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from nowlab.errors import InvalidError
from nowlab.messages.labels import Outcome
from nowlab.services.sensor import Sensor
from nowlab_models.data import Qualifier
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.clock import MICROSECOND, now, to_iso
from nowlab_storage.labels.results import StoredResult
from nowlab_storage.registry import deployments

_UNSAVED = -1
_KEPT_CORRECTIONS = 20


@dataclass(frozen=True)
class ResultEntry:
    """A result as it was sent. What a correction leaves out stays as it was."""

    id: str
    value: float
    qualifier: Qualifier = ""
    drawn: int | None = None
    arrived: int | None = None
    batch: str | None = None
    note: str | None = None


def implied_id(drawn: int, batch: str) -> str:
    return f"{to_iso(drawn)} {batch}".strip()


class ResultEditor:
    """Gathers one request's changes to a locked sensor's results, then saves them together."""

    def __init__(
        self,
        connection: Connection,
        sensor: Sensor,
        actor: str,
        ids: Sequence[str],
        imported: bool = False,
    ) -> None:
        self._connection = connection
        self._sensor = sensor
        self._actor = actor
        self._imported = imported
        self._received = now()
        self._store = sensor.results(connection)
        self._stored = self._store.find(ids)
        self._changed: dict[str, StoredResult] = {}
        self._log: list[tuple[str, dict[str, Any]]] = []

    def get(self, result_id: str) -> StoredResult | None:
        return self._changed.get(result_id) or self._stored.get(result_id)

    def enter(self, entry: ResultEntry) -> Outcome:
        old = self.get(entry.id)
        new = self._as_result(entry, old)
        if old is None:
            self._changed[entry.id] = new
            return "stored"
        facts = ("drawn", "batch", "value", "qualifier")
        revised = any(getattr(old, name) != getattr(new, name) for name in facts)
        # An old export must not undo a correction that a person has made since.
        outdated = self._imported and [new.qualifier, new.value] in (old.superseded or [])
        if outdated or (not revised and (new.note, new.arrived) == (old.note, old.arrived)):
            return "unchanged"
        if revised:
            earlier = [*(old.superseded or []), [old.qualifier, old.value]]
            new = new._replace(superseded=earlier[-_KEPT_CORRECTIONS:])
        else:
            new = old._replace(note=new.note, arrived=new.arrived, known=new.known)
        return self._revise(new, "corrected", was=f"{old.qualifier}{old.value:g}")

    def act(self, action: str, old: StoredResult) -> Outcome:
        if action == "confirm":
            if old.retracted:
                raise InvalidError(f"{old.id!r} is retracted. Restore it first.", "action")
            confirmed = old._replace(confirmed=True, suspect=None)
            return "unchanged" if old.confirmed else self._revise(confirmed, "confirmed")
        retract = action == "retract"
        if old.retracted == retract:
            return "unchanged"
        return self._revise(old._replace(retracted=retract), "retracted" if retract else "restored")

    def save(self) -> None:
        if not self._changed:
            return
        changed, state = self._changed.values(), self._sensor.state
        self._store.add(_fields(result) for result in changed if result.key == _UNSAVED)
        self._store.change(
            {result.key: _fields(result) for result in changed if result.key != _UNSAVED}
        )
        for action, detail in self._log:
            audit.record(self._connection, self._actor, action, state.name, **detail)
        sensors.note_labels(self._connection, state.id, self._sensor.settings.target_key)
        if self._log:  # sensors that transfer from this one have learned the old values too
            for target_id in deployments.list_transfer_targets(self._connection, state.name):
                sensors.raise_revisions(self._connection, target_id, "training_revision")

    def _revise(self, result: StoredResult, outcome: Outcome, **detail: Any) -> Outcome:
        self._changed[result.id] = result
        value = f"{result.qualifier}{result.value:g}"
        self._log.append((f"result.{outcome}", {"id": result.id, "value": value, **detail}))
        return outcome

    def _as_result(self, entry: ResultEntry, old: StoredResult | None) -> StoredResult:
        drawn = entry.drawn or (old and old.drawn)
        if not drawn:
            raise InvalidError("time is required: when the sample was drawn.", "time")
        if entry.arrived is not None and entry.arrived < drawn:
            raise InvalidError("arrived is before time, when the sample was drawn.", "arrived")
        if entry.arrived is not None:
            arrived = known = entry.arrived
        elif old is not None and old.drawn == drawn:
            arrived, known = old.arrived, old.known
        else:
            arrived, known = self._arrival(drawn)
        return StoredResult(
            key=old.key if old else _UNSAVED,
            id=entry.id,
            drawn=drawn,
            arrived=arrived,
            known=known,
            batch=entry.batch or (old.batch if old else ""),
            value=entry.value,
            qualifier=entry.qualifier,
            note=entry.note if entry.note is not None else old.note if old else "",
            confirmed=False,
            retracted=False,
            suspect=self._outside_limits(entry),
            superseded=None,
        )

    def _arrival(self, drawn: int) -> tuple[int, int]:
        """`arrived` by the wall clock, and `known`: the sample time from which it is usable."""
        state = self._sensor.state
        usual = drawn + self._sensor.settings.lab_delay // MICROSECOND
        if self._imported:
            return usual, usual
        arrived = max(self._received, drawn)
        if state.first_served is None or drawn < state.first_served:
            return arrived, usual  # history that is being loaded
        return arrived, max(drawn, min(arrived, state.asset.last_sample or drawn))

    def _outside_limits(self, entry: ResultEntry) -> str | None:
        target = self._sensor.layout.target
        too_low = entry.value < target.low and entry.qualifier != ">"
        too_high = entry.value > target.high and entry.qualifier != "<"
        return "It is outside the target's limits." if too_low or too_high else None


def _fields(result: StoredResult) -> dict[str, Any]:
    fields = result._asdict()
    del fields["key"]
    return fields
