"""The lab results and fault labels that a sensor's models may learn from, and their digests."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from sqlalchemy import Connection

from nowlab.services.sensor import Sensor
from nowlab_models.data import FaultLabel, LabResult
from nowlab_models.preprocessing.alignment import PERIOD_ROWS, join_tolerance
from nowlab_storage.clock import EARLIEST, LATEST, SECOND
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.labels import fault_labels
from nowlab_storage.labels.results import StoredResult

# Older results are let go a step at a time, since each step means training from nothing.
MAX_RESULTS = 6000
RESULT_STEP = 2000


def usable_results(connection: Connection, sensor: Sensor) -> list[LabResult]:
    """In the order they became known, without those drawn during a fault or after all samples."""
    store = sensor.results(connection)
    excess = store.count() - MAX_RESULTS
    kept = MAX_RESULTS if excess <= 0 else MAX_RESULTS - -excess % RESULT_STEP
    return _usable(connection, sensor, store.newest_known(kept))


def source_results(connection: Connection, sensor: Sensor, start: int, end: int) -> list[LabResult]:
    stored = sensor.results(connection).drawn_between(start, end, MAX_RESULTS, newest=True)
    trusted = [result for result in stored if result.suspect is None]
    return _usable(connection, sensor, sorted(trusted, key=lambda result: result.known))


def usable_fault_labels(connection: Connection, sensor: Sensor) -> list[FaultLabel]:
    return [
        FaultLabel(label.start_time / SECOND, label.end_time / SECOND, label.fault, label.batch)
        for label in fault_labels.list_all(connection, sensor.id)
    ]


def tolerance_at(reader: SampleReader, drawn: int) -> int:
    """How long before this time a sample may lie and still be that of a result drawn then."""
    return round(join_tolerance(reader.last(EARLIEST, drawn, PERIOD_ROWS).times / SECOND) * SECOND)


def prefix_digests(labels: Sequence[object], counts: Iterable[int]) -> dict[int, str]:
    """A fingerprint of the first so many labels, for each count that there are labels for."""
    running, digests, done = hashlib.sha256(), {}, 0
    for count in sorted({count for count in counts if count <= len(labels)}):
        running.update("".join(map(repr, labels[done:count])).encode())
        digests[count], done = running.hexdigest(), count
    return digests


def digest(labels: Sequence[object]) -> str:
    return prefix_digests(labels, [len(labels)])[len(labels)]


def _usable(connection: Connection, sensor: Sensor, stored: list[StoredResult]) -> list[LabResult]:
    if sensor.last_sample is None or not stored:
        return []
    reach = sensor.last_sample + tolerance_at(sensor.reader(connection), LATEST)
    drawn = np.array([result.drawn for result in stored])
    faulted = np.zeros(len(stored), bool)
    for label in fault_labels.list_all(connection, sensor.id):
        if label.fault != "normal":
            faulted |= (drawn >= label.start_time) & (drawn <= label.end_time)
    by_batch = sensor.settings.batch is not None
    return [
        LabResult(
            result.key,
            result.drawn / SECOND,
            result.known / SECOND,
            result.value,
            result.qualifier,
            result.confirmed,
            result.batch,
        )
        for result, excluded in zip(stored, faulted.tolist(), strict=True)
        if (result.confirmed or not excluded)
        and (result.drawn <= reach or (by_batch and result.batch))
    ]
