"""Hides excluded periods, and the samples of labeled faults, from models."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.data import Exclusion, FaultLabel, History, LabResult, Rows
from nowlab_models.preprocessing.alignment import rows_for
from nowlab_models.preprocessing.memory_history import MappedHistory


def without_excluded(rows: Rows, exclusions: Sequence[Exclusion]) -> Rows:
    """Returns the rows with NaN for every reading that an exclusion covers."""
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
        """Wraps `history`. `confirmed` holds the drawn times of the confirmed lab results."""
        super().__init__(history, self._masked)
        self._unmasked = history
        self._faults = [label for label in fault_labels if label.fault != "normal"]
        self._confirmed = confirmed

    @cached_property
    def _spans(self) -> Floats:
        """Returns each labeled fault's start and end time (faults, 2).

        A fault that is labeled at a single time gets the time of its sample as both.
        """
        spans = [
            (self._sample_time(one.start),) * 2 if one.start == one.end else (one.start, one.end)
            for one in self._faults
        ]
        return np.reshape(spans, (-1, 2))

    @cached_property
    def _vouched(self) -> list[float]:
        """Returns the sample times of the lab results that a person has confirmed as right."""
        return list(map(self._sample_time, self._confirmed))

    def _sample_time(self, moment: float) -> float:
        """Returns the time of the sample at or just before the time `moment`, or else `moment`."""
        rows = rows_for(self._unmasked, LabResult(0, moment, moment, 0.0))
        return moment if rows is None else float(rows.times[-1])

    def _masked(self, rows: Rows) -> Rows:
        """Returns the rows with NaN readings during faults, except at confirmed results."""
        if not (len(rows) and self._faults):
            return rows
        times, hidden = rows.times, np.zeros(len(rows), bool)
        near = (self._spans[:, 1] >= times[0]) & (self._spans[:, 0] <= times[-1])
        for index in np.flatnonzero(near):
            label, (start, end) = self._faults[index], self._spans[index]
            inside = (times >= start) & (times <= end)
            if label.batch and rows.batches is not None:
                inside &= rows.batches == label.batch
            hidden |= inside
        if not hidden.any():
            return rows
        hidden &= ~np.isin(times, self._vouched)
        return Rows(times, np.where(hidden[:, None], np.nan, rows.values), rows.batches)
