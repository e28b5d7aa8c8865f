"""Operators' fault labels."""

from sqlalchemy import Connection

from nowlab.errors import InvalidError
from nowlab.limits import MAX_FAULT_LABELS
from nowlab.messages.labels import Outcome
from nowlab.services.sensor import Sensor
from nowlab_models.registry import DEFAULT_CLASSIFIER, METHODS
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.clock import to_iso
from nowlab_storage.labels import fault_labels
from nowlab_storage.labels.fault_labels import StoredFaultLabel
from nowlab_storage.registry import deployments

_AUDITED_IDS = 20


def implied_fault_id(start: int, end: int, batch: str) -> str:
    span = to_iso(start) if start == end else f"{to_iso(start)}/{to_iso(end)}"
    return f"fault {span} {batch}".strip()


class FaultLabelEditor:
    """Gathers one request's changes to a locked sensor's fault labels, then saves them."""

    def __init__(self, connection: Connection, sensor: Sensor, actor: str) -> None:
        self._connection = connection
        self._sensor = sensor
        self._actor = actor
        self._labels = {
            label.id: label
            for label in fault_labels.list_all(connection, sensor.id, retracted=True)
        }
        self._outcomes: dict[str, Outcome] = {}

    def get(self, label_id: str) -> StoredFaultLabel | None:
        return self._labels.get(label_id)

    def enter(self, label: StoredFaultLabel) -> Outcome:
        name = label.fault.casefold()
        if name == "unknown":
            raise InvalidError(
                '"unknown" is what the classifier says itself. Name the fault.', "fault"
            )
        if label.end_time < label.start_time:
            raise InvalidError("end is before time.", "end")
        label = label._replace(fault="normal" if name == "normal" else label.fault)
        old = self.get(label.id)
        if old is None and len(self._labels) >= MAX_FAULT_LABELS:
            raise InvalidError(
                f"A sensor holds {MAX_FAULT_LABELS} fault labels. Label ranges.", "fault"
            )
        if old is not None and old._replace(retracted=False) == label:
            return "unchanged"
        return self._put(label, "corrected" if old else "stored")

    def act(self, action: str, old: StoredFaultLabel) -> Outcome:
        retract = action == "retract"
        if action == "confirm" or old.retracted == retract:
            return "unchanged"
        return self._put(old._replace(retracted=retract), "retracted" if retract else "restored")

    def save(self) -> None:
        if not self._outcomes:
            return
        connection, sensor = self._connection, self._sensor
        changed = [self._labels[label_id] for label_id in self._outcomes]
        for label in changed:
            fault_labels.put(connection, sensor.id, label)
        for outcome in set(self._outcomes.values()):
            same = {
                label.id: label.fault for label in changed if self._outcomes[label.id] == outcome
            }
            named = dict(list(same.items())[:_AUDITED_IDS])
            audit.record(
                connection,
                self._actor,
                f"fault.{outcome}",
                sensor.name,
                count=len(same),
                labels=named,
            )
        if not any(
            METHODS[name].classifies for name in deployments.list_all(connection, sensor.id)
        ):
            deployments.ensure(connection, sensor.id, DEFAULT_CLASSIFIER.name)
        sensors.note_labels(connection, sensor.id, sensor.settings.target_key)

    def _put(self, label: StoredFaultLabel, outcome: Outcome) -> Outcome:
        self._labels[label.id], self._outcomes[label.id] = label, outcome
        return outcome
