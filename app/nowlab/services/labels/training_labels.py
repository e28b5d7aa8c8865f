"""The lab results and fault labels that a sensor's models may learn from, and their digests."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

import numpy as np
from sqlalchemy import Connection

from nowlab.services.labels.alarms import alarmed
from nowlab.services.labels.exclusions import Excluded
from nowlab.services.labels.sample_join import tolerance_at
from nowlab.services.labels.upstream_columns import history_of
from nowlab.services.sensor import Sensor
from nowlab_models.data import FaultLabel, History, LabResult, SensorSpec
from nowlab_models.preprocessing.masking import FaultFreeHistory, without_excluded
from nowlab_models.preprocessing.memory_history import MappedHistory
from nowlab_models.registry import METHODS
from nowlab_storage.clock import EARLIEST, LATEST, SECOND
from nowlab_storage.labels import fault_labels
from nowlab_storage.labels.results import StoredResult

SOURCE_RESULTS = 6000  # the newest, that a transfer takes of its source


def source_results(connection: Connection, sensor: Sensor, start: int, end: int) -> list[LabResult]:
    """Returns the newest usable, unsuspected results of a transfer's source in a time range."""
    stored = sensor.results(connection).drawn_between(start, end, SOURCE_RESULTS, newest=True)
    trusted = [result for result in stored if result.suspect is None]
    return usable_among(connection, sensor, sorted(trusted, key=lambda result: result.known))


def usable_fault_labels(connection: Connection, sensor: Sensor) -> list[FaultLabel]:
    """Returns the fault labels to train on. A label that runs past the newest sample is cut short.

    The cut length is rounded down to a power of two, so that it changes only when it has doubled.
    Otherwise each new sample inside the label would train the classifier again.
    """
    stored, last = fault_labels.list_all(connection, sensor.id), sensor.last_sample or EARLIEST
    reach = last + tolerance_at(sensor.reader(connection), LATEST) if stored else last
    labels = []
    for label in stored:
        start, end = label.start_time, label.end_time
        if end > max(reach, start):
            if start >= last:
                continue
            end = start + 2 ** ((last - start).bit_length() - 1)
        labels.append(FaultLabel(start / SECOND, end / SECOND, label.fault, label.batch))
    return labels


def training_history(
    connection: Connection,
    sensor: Sensor,
    spec: SensorSpec,
    start: int = EARLIEST,
    end: int = LATEST,
) -> History:
    """Returns the sensor's samples for training, with excluded readings hidden.

    For a regressor, the samples in labeled faults are hidden too.
    """
    history = history_of(connection, sensor, spec, start, end)
    if hidden := Excluded.load(connection, sensor).of_columns(spec.measured):
        history = MappedHistory(history, partial(without_excluded, exclusions=hidden))
    if METHODS[spec.method].classifies:
        return history
    faults = [
        FaultLabel(label.start_time / SECOND, label.end_time / SECOND, label.fault, label.batch)
        for label in fault_labels.list_all(connection, sensor.id)
    ]
    confirmed = sensor.result_edits(connection).confirmed_times() if faults else []
    return FaultFreeHistory(history, faults, [time / SECOND for time in confirmed])


def in_fault(connection: Connection, sensor: Sensor, stored: Sequence[StoredResult]) -> set[int]:
    """Returns the keys of the unconfirmed results that were drawn during a labeled fault."""
    faults = [one for one in fault_labels.list_all(connection, sensor.id) if one.fault != "normal"]
    if not faults:
        return set()
    drawn, last = np.array([(one.drawn, one.last) for one in stored], np.int64).reshape(-1, 2).T
    faulted = np.zeros(len(stored), bool)
    for label in faults:
        faulted |= (last >= label.start_time) & (drawn <= label.end_time)
    return {stored[at].key for at in np.flatnonzero(faulted).tolist() if not stored[at].confirmed}


def keys_kept_from_training(
    connection: Connection, sensor: Sensor, stored: Sequence[StoredResult]
) -> set[int]:
    """Returns the keys of results kept from training: drawn in a fault, alarm or exclusion."""
    keys = in_fault(connection, sensor, stored) | Excluded.load(connection, sensor).results(stored)
    others = [one for one in stored if one.key not in keys]
    return keys | alarmed(connection, sensor, others).standing


@lru_cache(SOURCE_RESULTS)  # each new result has its whole window read again
def as_lab_result(result: StoredResult) -> LabResult:
    """Converts a stored result to the form that models take: in seconds, timed at its end."""
    last = result.last
    return LabResult(
        result.key,
        last / SECOND,
        result.known / SECOND,
        result.value,
        result.qualifier,
        bool(result.confirmed),
        result.batch,
        (last - result.drawn) / SECOND,
    )


def prefix_digests(labels: Sequence[object], counts: Iterable[int]) -> dict[int, str]:
    """Returns, for each of `counts`, a digest of that many labels from the start of `labels`.

    Counts beyond the number of labels are left out.
    """
    running, digests, done = hashlib.sha256(), {}, 0
    for count in sorted({count for count in counts if count <= len(labels)}):
        running.update("".join(map(_digest_text, labels[done:count])).encode())
        digests[count], done = running.hexdigest(), count
    return digests


def digest(labels: Sequence[object]) -> str:
    """Returns a SHA-256 digest of the labels' contents, in order."""
    return prefix_digests(labels, [len(labels)])[len(labels)]


def _digest_text(label: object) -> str:
    """Returns the text that stands for a label in a digest."""
    return _result_digest_text(label) if isinstance(label, LabResult) else repr(label)


@lru_cache(SOURCE_RESULTS)  # each new result has its whole window digested several times
def _result_digest_text(result: LabResult) -> str:
    """Returns the text that stands for a lab result in a digest: its repr and any span."""
    return f"{result!r}{result.span or ''}"


def usable_among(
    connection: Connection, sensor: Sensor, stored: list[StoredResult]
) -> list[LabResult]:
    """Returns those of the `stored` results that a model may learn from.

    It leaves out results drawn in a fault, an alarm or an excluded period. It also leaves out
    results drawn too long after the newest sample, unless a batch sensor's result names its batch.
    """
    if sensor.last_sample is None or not stored:
        return []
    reach = sensor.last_sample
    if any(result.last > reach for result in stored):
        reach += tolerance_at(sensor.reader(connection), LATEST)
    left_out = keys_kept_from_training(connection, sensor, stored)
    by_batch = sensor.settings.batch is not None
    return [
        as_lab_result(result)
        for result in stored
        if result.key not in left_out and (result.last <= reach or (by_batch and result.batch))
    ]
