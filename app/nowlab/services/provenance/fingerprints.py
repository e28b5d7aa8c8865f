"""Fingerprints the labels that a version learned from, to tell later which were withdrawn."""

import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from sqlalchemy import Connection

from nowlab.services.labels import training_labels
from nowlab.services.sensor import Sensor
from nowlab_models.data import FaultLabel, LabResult
from nowlab_storage.clock import EARLIEST, SECOND, from_seconds, to_iso
from nowlab_storage.labels import fault_labels
from nowlab_storage.labels.results import StoredResult

# `anchor` is a result's key, or the time up to which a fault label was learned.
_FINGERPRINT = np.dtype([("anchor", "<i8"), ("facts", "<u4")])


def fingerprints(labels: Iterable[LabResult | FaultLabel]) -> bytes:
    """Packs each label's `fingerprint`, an identifier and a checksum, into bytes to store."""
    return np.array(list(map(fingerprint, labels)), _FINGERPRINT).tobytes()


def listed_fingerprints(stored: bytes) -> list[tuple[int, int]]:
    """Unpacks stored fingerprints into (result's key or fault label's end, checksum) pairs."""
    found: list[tuple[int, int]] = np.frombuffer(stored, _FINGERPRINT).tolist()
    return found


def withdrawn_results(
    connection: Connection, owners: Sequence[Sensor], learned: Sequence[tuple[int, int]]
) -> Iterator[str]:
    """Yields a phrase, for a warning, for each learned result that has since changed or gone.

    `learned` has each result's key and checksum from training. `owners` are the sensors whose
    results they were.
    """
    stored: dict[int, StoredResult] = {}
    usable: dict[int, int] = {}  # the checksum of each, by key
    for sensor in owners:
        found = sensor.results(connection).with_keys([key for key, _ in learned])
        stored |= {one.key: one for one in found if not one.source}
        standing = [one for one in found if not (one.retracted or one.source)]
        usable |= dict(map(fingerprint, training_labels.usable_among(connection, sensor, standing)))
    for key, facts in learned:
        if usable.get(key) == facts:
            continue
        if (result := stored.get(key)) is None:
            yield "results that are no longer this sensor's"
            return
        fate = "corrected" if key in usable else "left out of training"
        yield f"the result {result.id!r}, since {'retracted' if result.retracted else fate}"


def withdrawn_fault_labels(connection: Connection, sensor: Sensor, learned: bytes) -> Iterator[str]:
    """Yields a phrase, for a warning, for each learned fault label since retracted or corrected.

    A label whose end has only been moved later does not count.
    """
    ends = {}
    for one in fault_labels.list_all(connection, sensor.id):
        label = FaultLabel(one.start_time / SECOND, one.end_time / SECOND, one.fault, one.batch)
        end, facts = fingerprint(label)
        ends[facts] = end
    for end, facts in listed_fingerprints(learned):
        if ends.get(facts, EARLIEST) < end:
            yield f"a fault label up to {to_iso(end)}, since retracted or corrected"


def fingerprint(label: LabResult | FaultLabel) -> tuple[int, int]:
    """Returns (a result's key or a fault label's end time, a checksum of the label's content)."""
    if isinstance(label, FaultLabel):
        return from_seconds(label.end), _checksum(label.start, label.fault, label.batch)
    span = [label.span] if label.span else []
    return label.key, _checksum(label.drawn, label.value, label.qualifier, label.batch, *span)


def _checksum(*facts: float | str) -> int:
    return zlib.crc32(repr(facts).encode())
