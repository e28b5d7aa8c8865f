"""Hides excluded periods, and the samples of labeled faults, from models."""

from collections.abc import Sequence

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.data import Exclusion, FaultLabel, History, Rows
from nowlab_models.preprocessing.alignment import joined_row
from nowlab_models.preprocessing.memory_history import MappedHistory


def without_excluded(rows: Rows, exclusions: Sequence[Exclusion]) -> Rows:
    """The same samples, with no readings where an exclusion covers them."""
    values = rows.values
    for one in exclusions if len(rows) else ():
        if one.end >= rows.times[0] and one.start <= rows.times[-1]:
            values = values.copy() if values is rows.values else values
            inside = (rows.times >= one.start) & (rows.times <= one.end)
            values[inside, slice(None) if one.column is None else one.column] = np.nan
    return Rows(rows.times, values, rows.batches)


class FaultFreeHistory(MappedHistory):
    """A `History` whose samples inside a fault have no readings.

    The sample of a result that a person confirmed stays, since they vouched for that moment.
    """

    def __init__(
        self, history: History, fault_labels: Sequence[FaultLabel], confirmed: Sequence[float]
    ) -> None:
        """`confirmed` are the drawn times of such results."""
        super().__init__(history, self._masked)
        self._faults = [label for label in fault_labels if label.fault != "normal"]
        self._spans = np.array([(one.start, one.end) for one in self._faults]).reshape(-1, 2)
        self._confirmed = np.array(confirmed, float)

    def _masked(self, rows: Rows) -> Rows:
        if not len(rows):
            return rows
        times, hidden = rows.times, np.zeros(len(rows), bool)
        near = (self._spans[:, 1] >= times[0]) & (self._spans[:, 0] <= times[-1])
        for label in (self._faults[index] for index in np.flatnonzero(near)):
            inside = (times >= label.start) & (times <= label.end)
            if label.start == label.end:
                inside[_joined(times, np.array([label.start]))] = True
            if label.batch and rows.batches is not None:
                inside &= rows.batches == label.batch
            hidden |= inside
        if not hidden.any():
            return rows
        hidden[_joined(times, self._confirmed)] = False
        return Rows(times, np.where(hidden[:, None], np.nan, rows.values), rows.batches)


def _joined(times: Floats, moments: Floats) -> list[int]:
    return [
        row for moment in moments[moments >= times[0]] if (row := joined_row(times, moment)) >= 0
    ]
