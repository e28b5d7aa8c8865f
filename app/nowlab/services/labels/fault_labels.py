"""Operators' fault labels."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection

from nowlab.errors import InvalidError
from nowlab.limits import MAX_FAULT_LABELS
from nowlab.messages.labels import LabelReceipt
from nowlab.services.labels.editor import Fields, LabelEditor
from nowlab.services.labels.fault_overlaps import FaultOverlaps
from nowlab.services.labels.sample_join import tolerance_at
from nowlab.services.sensor import Sensor
from nowlab_models.registry import DEFAULT_CLASSIFIER, METHODS
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.clock import to_datetime, to_iso
from nowlab_storage.historian import history_changes
from nowlab_storage.labels import fault_labels
from nowlab_storage.labels.fault_labels import StoredFaultLabel
from nowlab_storage.registry import deployments

_AUDITED_IDS = 20


class FaultLabelEditor(LabelEditor[StoredFaultLabel]):
    PLACE = "start_time", "end_time", "batch"
    FINDING = ("fault",)
    REMARKS = ("note",)

    def __init__(self, connection: Connection, sensor: Sensor, actor: str, needed: bool) -> None:
        """Reads the sensor's fault labels. With `needed` false, it starts with none instead."""
        super().__init__(connection, sensor, actor)
        self._store = fault_labels.revisions(connection, sensor.id)
        stored = fault_labels.list_all(connection, sensor.id, retracted=True) if needed else []
        revisions = self._store.find([label.id for label in stored])
        for label in stored:
            self._keep(label, revisions[label.id])

    def save(self) -> None:
        """Stores and logs the changes, and marks the samples that they hide or show as changed.

        The first fault label also gives the sensor a classifier.
        """
        connection, sensor = self._connection, self._sensor
        by_outcome: dict[str, dict[str, str]] = defaultdict(dict)
        for outcome, label, _ in self._log:
            fault_labels.put(connection, sensor.id, label)
            by_outcome[outcome][label.id] = label.fault
        self._store.put(self._unsaved_revisions())
        if not by_outcome:
            return
        for done, same in by_outcome.items():
            named = dict(list(same.items())[:_AUDITED_IDS])
            audit.record(
                connection, self._actor, f"fault.{done}", sensor.name, count=len(same), labels=named
            )
        if not any(
            METHODS[name].classifies for name in deployments.list_all(connection, sensor.id)
        ):
            deployments.ensure(connection, sensor.id, DEFAULT_CLASSIFIER.name)
        faults = [one for _, *pair in self._log for one in pair if one and one.fault != "normal"]
        if faults:  # regressors may have learned from those samples, or may now
            history_changes.note_for_sensor(
                connection, sensor.id, min(one.start_time for one in faults)
            )
        hidden = [span for _, *pair in self._log for span in self._newly_untrained_spans(*pair)]
        history_changes.withdraw_from_sensor(connection, sensor.id, hidden)
        sensors.note_labels(connection, sensor.id, sensor.settings.target_key)

    def _newly_untrained_spans(
        self, label: StoredFaultLabel | None, before: StoredFaultLabel | None
    ) -> list[tuple[int, int]]:
        """Returns the time spans that an edited label newly keeps out of regressor training.

        `before` is the label as it was before the edit.
        """
        now, then = self._untrained_span(label), self._untrained_span(before)
        if now is None or then is None or (label and before and label.batch != before.batch):
            return [now] if now else []
        parts = (now[0], min(now[1], then[0] - 1)), (max(now[0], then[1] + 1), now[1])
        return [(start, end) for start, end in parts if start <= end]

    def _untrained_span(self, label: StoredFaultLabel | None) -> tuple[int, int] | None:
        """Returns the time span that a fault label keeps out of the regressors' training.

        It is None for no label, a retracted label or a "normal" one.
        """
        if label is None or label.retracted or label.fault == "normal":
            return None
        start, end = label.start_time, label.end_time
        if start == end:  # it covers the sample of that moment
            start -= tolerance_at(self._sensor.reader(self._connection), start)
        return start, end

    def warn_of_contradictions(self, receipts: Sequence[LabelReceipt]) -> None:
        """Sets a warning on each receipt whose label overlaps a label of another class.

        Both labels stay stored.
        """
        overlaps, zone = FaultOverlaps(self._labels.values()), self._sensor.layout.zone
        for receipt in receipts:
            label = self.get(receipt.id or "")
            if label and (other := overlaps.contradicting(label)):
                start, end = (
                    to_datetime(time).astimezone(zone).isoformat(" ", "seconds")
                    for time in (other.start_time, other.end_time)
                )
                receipt.warning = (
                    f"It contradicts the label {other.fault}, from {start} to {end}. "
                    "Retract or correct one of the two."
                )

    def _implied_id(self, fields: Fields) -> str:
        """Returns the id for a fault label sent without one: "fault", its times and any batch."""
        return f"fault {_span_text(fields)} {fields.get('batch', '')}".strip()

    def _describe(self, fields: Fields) -> str:
        """Returns the fault's name and its time or range, as text for a message to the user."""
        times = dict.fromkeys([fields["start_time"], fields["end_time"]])
        return f"{fields['fault']}, {' to '.join(map(self._when, times))}"

    def _confirmed(self, label: StoredFaultLabel) -> StoredFaultLabel:
        return label  # it is never suspect

    def _built(
        self, label_id: str, fields: Fields, old: StoredFaultLabel | None
    ) -> StoredFaultLabel:
        """Returns a new label, or `old` with these fields changed. Raises if it is invalid."""
        if old is None and "start_time" not in fields:
            raise InvalidError("time is required: when the plant was in that state.", "time")
        if old is None and len(self._labels) >= MAX_FAULT_LABELS:
            raise InvalidError(
                f"A sensor holds {MAX_FAULT_LABELS} fault labels. Label ranges.", "fault"
            )
        label = (old or StoredFaultLabel(label_id, 0, 0, "", "", "", False))._replace(**fields)
        if label.fault.casefold() == "unknown":
            raise InvalidError(
                '"unknown" is what the classifier says itself. Name the fault.', "fault"
            )
        if label.end_time < label.start_time:
            raise InvalidError("The end is before the start.", "end")
        if old is None or self._differs(old, fields, self.PLACE):
            self._require_past(label.start_time, "time")
            advice = " If it still lasts, label it up to now and correct its end later."
            self._require_past(label.end_time, "end", advice)
        return label


def _span_text(fields: Fields) -> str:
    """Returns a label's time, or its range, as ISO 8601 text."""
    start, end = fields["start_time"], fields["end_time"]
    return to_iso(start) if start == end else f"{to_iso(start)}/{to_iso(end)}"
