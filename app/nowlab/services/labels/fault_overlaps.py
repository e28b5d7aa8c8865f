"""Finds fault labels that give one stretch of time two different classes."""

from collections.abc import Iterable

import numpy as np

from nowlab_storage.labels.fault_labels import StoredFaultLabel


class FaultOverlaps:
    def __init__(self, labels: Iterable[StoredFaultLabel]) -> None:
        """Sorts the unretracted labels by start time, and indexes them for overlap searches."""
        standing = (one for one in labels if not one.retracted)
        self._labels = labels = sorted(standing, key=lambda one: one.start_time)
        self._codes = {"": 0}  # texts as numbers, which compare faster
        rows = [
            (x.start_time, x.end_time, self._code(x.fault), self._code(x.batch)) for x in labels
        ]
        self._columns = np.array(rows, np.int64).reshape(-1, 4).T.copy()
        self._furthest = np.maximum.accumulate(self._columns[1])

    def contradicting(self, label: StoredFaultLabel) -> StoredFaultLabel | None:
        """Returns the first label of another class that overlaps this one, or None.

        Ranges that only touch, or are of two batches, do not count.
        """
        if label.retracted:
            return None
        first = int(np.searchsorted(self._furthest, label.start_time))
        last = int(np.searchsorted(self._columns[0], label.end_time, "right"))
        start, end, fault, batch = self._columns[:, first:last]
        clash = (start < label.end_time) & (end > label.start_time) | (start == label.start_time)
        clash &= fault != self._code(label.fault)
        if label.batch:
            clash &= (batch == 0) | (batch == self._code(label.batch))
        return self._labels[first + int(clash.argmax())] if clash.any() else None

    def _code(self, text: str) -> int:
        """Returns the integer code of a fault's or batch's name, assigning one if it is new."""
        return self._codes.setdefault(text, len(self._codes))
