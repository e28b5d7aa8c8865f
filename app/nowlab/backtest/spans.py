"""The samples that each result belongs to: one for a spot sample, a window for a composite."""

from dataclasses import dataclass

import numpy as np

from nowlab.backtest.case import Case, Reference
from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.preprocessing.alignment import join_tolerance, joined_row
from nowlab_storage.clock import SECOND


@dataclass(frozen=True)
class Spans:
    """The first and last sample row, both included, that each lab result is compared with.

    Both are -1 for a result that has no rows.
    """

    first: Ints
    last: Ints

    def __getitem__(self, which: Ints | Bools) -> "Spans":
        return Spans(self.first[which], self.last[which])

    def means(self, series: Floats, counted: Bools | None = None) -> Floats:
        """Averages a series (samples, ...) over each span, giving NaN for a span with no rows.

        A span of several rows averages only the rows that are True in `counted`.
        """
        found = series[self.last]
        for at in np.flatnonzero(self.first < self.last):
            rows = slice(self.first[at], self.last[at] + 1)
            found[at] = (series[rows] if counted is None else series[rows][counted[rows]]).mean(0)
        found[self.last < 0] = np.nan
        return found


def spans_of(
    case: Case,
    reference: Reference,
    by_batch: bool,
    counted: Bools | None = None,
    joined: bool = True,
) -> Spans:
    """Finds the rows of samples that each reference value is compared with.

    A spot sample gets the latest row at or before it; with `joined`, only if that row is as near
    as the service requires. With `by_batch`, a result gets the last row of its batch.
    A composite gets the rows from its start to its end, provided that the `counted` rows (all,
    by default) among them span half of that time.
    """
    times = case.times / SECOND
    last = case.times.searchsorted(reference.times, "right") - 1
    if joined:
        last[:] = [joined_row(times, drawn) for drawn in reference.times / SECOND]
    if by_batch and (batches := case.load.table.batches) is not None:
        ends = {batch: row for row, batch in enumerate(batches[case.load.rows])}
        pairs = zip(reference.batches, last, strict=True)
        last[:] = [ends.get(batch, -1) if batch else row for batch, row in pairs]
    first = last.copy()
    for at in () if by_batch else np.flatnonzero(reference.starts < reference.times):
        window = np.array([reference.starts[at], reference.times[at]])
        low, high = case.times.searchsorted(window + np.array([0, 1]))
        rows = np.arange(low, high) if counted is None else low + np.flatnonzero(counted[low:high])
        covered = np.ptp(times[rows]) + join_tolerance(times[:high]) if len(rows) else 0
        first[at], last[at] = rows[[0, -1]] if 2 * covered * SECOND >= np.ptp(window) else (-1, -1)
    return Spans(first, last)
