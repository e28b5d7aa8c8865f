"""An analyser's readings, whether they are posted as results or come in a tag."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.core.compiled import compiled
from nowlab_models.data import Tag
from nowlab_models.preprocessing.valid_range import declared_range

DEAD_BAND = 0.03  # of the median absolute deviation of a tag's readings


@dataclass(frozen=True)
class AnalyserReadings:
    """An analyser's readings in time order.

    Repeats are left out, since they may be a stuck value.
    """

    times: Floats  # as stamped, which is later than its sample by the analyser's delay
    known: Floats  # from when an estimate may use it
    values: Floats

    @classmethod
    def of(
        cls, target: Tag, times: Floats, known: Floats, values: Floats, dead_band: float = 0.0
    ) -> "AnalyserReadings":
        """Builds the readings from raw values, without impossible values and repeats.

        A value must be within the target's limits, and differ from the last kept value by more than
        `dead_band`. A smaller move is the jitter of an analogue signal. The first value is left out
        too, since it may be an old one that is being repeated.
        """
        low, high = declared_range(target)
        every = cls(times, known, values)[(values >= low) & (values <= high)]
        return every[_changes(np.ascontiguousarray(every.values), dead_band)]

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, which: slice | Ints | Bools) -> "AnalyserReadings":
        return AnalyserReadings(self.times[which], self.known[which], self.values[which])

    def between(self, start: float, end: float) -> "AnalyserReadings":
        """Returns the readings stamped from `start` to `end`, both included."""
        return self[self.times.searchsorted(start) : self.times.searchsorted(end, "right")]

    def thinned(self, spacing: float) -> "AnalyserReadings":
        """Returns the first reading in each period of `spacing` seconds, and the newest one."""
        first = np.diff(self.times // spacing, prepend=-np.inf) > 0
        first[-1:] = True
        return self[first]


def dead_band_of(values: Floats) -> float:
    """Returns the size below which a move of an analyser's tag counts as jitter."""
    return DEAD_BAND * float(np.median(np.abs(values - np.median(values)))) if len(values) else 0.0


@compiled
def _changes(values: Floats, dead_band: float) -> Bools:
    """Marks each value that differs from the last marked one by more than the dead band.

    The first value is the starting reference, and is never marked.
    """
    changed, last = np.zeros(len(values), np.bool_), 0
    for row in range(1, len(values)):
        if abs(values[row] - values[last]) > dead_band:
            changed[row], last = True, row
    return changed
