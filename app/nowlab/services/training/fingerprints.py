"""Which labels a version learned from, to tell later whether any has been withdrawn since."""

import zlib
from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection

from nowlab.services.labels import training_labels
from nowlab.services.sensor import Sensor
from nowlab.services.training_config import TrainingConfig
from nowlab_models.data import FaultLabel, LabResult
from nowlab_models.registry import METHODS
from nowlab_storage.clock import EARLIEST, LATEST, SECOND, from_seconds, to_iso
from nowlab_storage.labels import fault_labels
from nowlab_storage.registry import versions
from nowlab_storage.registry.versions import Version

# `anchor` is a result's key, or the time up to which a fault label was learned.
_FINGERPRINT = np.dtype([("anchor", "<i8"), ("facts", "<u4")])


def fingerprints(labels: Sequence[LabResult] | Sequence[FaultLabel]) -> bytes:
    return np.array(list(map(_fingerprint, labels)), _FINGERPRINT).tobytes()


class WithdrawnLabels:
    """Compares a sensor's versions with its labels as they are now."""

    def __init__(self, connection: Connection, sensor: Sensor) -> None:
        self._connection = connection
        self._sensor = sensor
        stored = sensor.results(connection).drawn_between(EARLIEST, LATEST, LATEST, retracted=True)
        self._results = {result.key: result for result in stored}

    def learned_by(self, version: Version) -> str | None:
        """Names what it learned from that has since been retracted or corrected, if anything."""
        stored = versions.fingerprints(self._connection, version)
        if stored is None:
            return None if self._same_start(version) else "labels that have changed since"
        learned: list[tuple[int, int]] = np.frombuffer(stored, _FINGERPRINT).tolist()
        check = self._fault_labels if METHODS[version.method].classifies else self._lab_results
        if not (found := check(learned)):
            return None
        return ", and ".join(found[:3]) + (f", and {len(found) - 3} more" if found[3:] else "")

    def _lab_results(self, learned: list[tuple[int, int]]) -> list[str]:
        return [
            f"the result {result.id!r}, since {'retracted' if result.retracted else 'corrected'}"
            for key, facts in learned
            if (result := self._results.get(key))
            and (
                result.retracted or _fingerprint(training_labels.as_lab_result(result))[1] != facts
            )
        ]

    def _fault_labels(self, learned: list[tuple[int, int]]) -> list[str]:
        """A range that has only been extended is still right."""
        ends = {}
        for one in fault_labels.list_all(self._connection, self._sensor.id):
            label = FaultLabel(one.start_time / SECOND, one.end_time / SECOND, one.fault, one.batch)
            end, facts = _fingerprint(label)
            ends[facts] = end
        return [
            f"a fault label up to {to_iso(end)}, since retracted or corrected"
            for end, facts in learned
            if ends.get(facts, EARLIEST) < end
        ]

    def _same_start(self, version: Version) -> bool:
        """For a version of format 0001, which has only one digest of all its labels."""
        labels: Sequence[object]
        if METHODS[version.method].classifies:
            labels = training_labels.usable_fault_labels(self._connection, self._sensor)
        else:
            results = training_labels.usable_results(self._connection, self._sensor)
            labels = TrainingConfig(**version.config).own_results(results)
        return training_labels.digest(labels[: version.result_count]) == version.result_digest


def _fingerprint(label: LabResult | FaultLabel) -> tuple[int, int]:
    if isinstance(label, FaultLabel):
        return from_seconds(label.end), _checksum(label.start, label.fault, label.batch)
    span = [label.span] if label.span else []
    return label.key, _checksum(label.drawn, label.value, label.qualifier, label.batch, *span)


def _checksum(*facts: float | str) -> int:
    return zlib.crc32(repr(facts).encode())
