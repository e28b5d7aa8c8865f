"""Bounded reads of the history, shared by all the tunings of one training run."""

from copy import copy

import numpy as np

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import History, Rows, SensorSpec
from nowlab_models.preprocessing.alignment import (
    PERIOD_ROWS,
    rows_around,
    usual_period,
)
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.lag_grid import FASTER
from nowlab_models.preprocessing.memory_history import join_rows, take_rows
from nowlab_models.preprocessing.profile import running_rows
from nowlab_models.preprocessing.valid_range import LARGEST_READING

STRETCHES = 20  # runs of consecutive rows that a profile is fitted on
STRETCH_ROWS = 250  # in each run
UNTHINNED_ROWS = 8  # before every result, that retention leaves as they are
PROBES = 4  # moments of a composite's window, of which more than half must have a sample

Sample = tuple[float, Floats]  # its time and its readings


class HistoryReader:
    """Reads the samples of lab results, which it caches, and runs of rows from the history."""

    def __init__(self, history: History, spec: SensorSpec) -> None:
        self.history = history
        self._spec = spec
        self._samples: dict[float, Sample | None] = {}
        self.now = -np.inf  # samples up to then may be read for a result that was known earlier

    def at(self, now: float) -> "HistoryReader":
        """Returns a copy of the reader that shares its cache, with the current time set to `now`.

        Tuning may read samples up to that time.
        """
        found = copy(self)
        found.now = now
        return found

    def usable(self, labels: Labels) -> Bools:
        """Marks the lab results that can be learned from: those with a sample of a running plant.

        The sample needs some reading, and a value for every input that is another sensor's
        estimate. An absurdly large result is left out. So is a result of 0 whose tags all read 0,
        since a historian writes that while the plant is stopped.
        """
        readings = self.samples(labels)[1]
        all_zero = (labels.values == 0) & ((np.abs(readings) > 0).sum(axis=1) == 0)
        all_zero &= np.isfinite(readings).sum(axis=1) > 1
        joined = np.isfinite(readings).any(axis=1)
        joined &= np.isfinite(readings[:, self._spec.estimated]).all(axis=1)
        return np.asarray(joined & ~all_zero & (np.abs(labels.values) < LARGEST_READING))

    def samples(self, labels: Labels) -> tuple[Floats, Floats]:
        """Returns the times (n,) and readings (n, tags) of the results' samples.

        A result with no sample gets its drawn time, and NaN for its readings.
        """
        found = self._of_results(labels)
        times = [(one or (drawn,))[0] for one, drawn in zip(found, labels.drawn, strict=True)]
        return np.array(times), self._stacked(found)

    def readings(self, times: Floats) -> Floats:
        """Returns the readings (n, tags) at each time, or NaN with no sample or a stopped plant."""
        return self._stacked(self._at(times))

    def period(self, drawn: Floats) -> float:
        """Returns the sampling period in seconds, measured just before the lab times `drawn`.

        It is the period at the newest result, or the median over the results if that is longer.
        Faster samples can be thinned to that period, but slower ones cannot be filled in.
        """
        times = np.quantile(drawn, [0.1, 0.3, 0.5, 0.7, 1.0], method="nearest").tolist()
        periods = [_period(self.history.before(time, 8 * PERIOD_ROWS).times) for time in times]
        return max(periods[-1], float(np.median(periods)))

    def stretches(self, start: float, end: float, lead: int) -> list[tuple[Rows, int]]:
        """Returns up to STRETCHES runs of consecutive rows, spread evenly from `start` to `end`.

        Each is (rows, index of the first row to learn from). Up to `lead` rows come before that
        index, so that lags can be worked out. Runs that touch are joined.
        """
        found: list[tuple[Rows, int]] = []
        newest = -np.inf
        for time in np.linspace(start, end, STRETCHES + 1)[1:]:
            rows = self.history.before(float(time), lead + STRETCH_ROWS)
            unread = int(rows.times.searchsorted(newest, "right"))
            if found and len(rows) - unread <= STRETCH_ROWS:
                earlier, first = found[-1]  # they touch: a quiet spell may run through both
                found[-1] = join_rows([earlier, take_rows(rows, slice(unread, None))]), first
            else:
                found.append((rows, max(0, len(rows) - STRETCH_ROWS)))
            newest = float(np.max(rows.times, initial=newest))
        return found

    def _of_results(self, labels: Labels) -> list[Sample | None]:
        """Returns each lab result's sample as (time, readings), or None where it has no sample."""
        spots = iter(self._at(labels.drawn[labels.spans == 0]))
        return [
            self._of_window(drawn, span) if span else next(spots)
            for drawn, span in zip(labels.drawn.tolist(), labels.spans.tolist(), strict=True)
        ]

    def _of_window(self, end: float, span: float) -> Sample | None:
        """Returns one sample that stands for a composite's window, or None if too few exist.

        It looks at PROBES times across the window, and returns the last sample found if more than
        half of those times have one.
        """
        probes = end - span * (np.arange(PROBES, 0, -1) - 0.5) / PROBES
        found = [one for one in self._at(probes) if one is not None]
        return found[-1] if len(found) > PROBES / 2 else None

    def _stacked(self, found: list[Sample | None]) -> Floats:
        """Returns the samples' readings as (n, tags), with a row of NaN for each None."""
        blank = 0.0, np.full(len(self._spec.inputs), np.nan)
        rows = [(one or blank)[1] for one in found]
        return np.array(rows).reshape(len(rows), len(self._spec.inputs))

    def _at(self, times: Floats) -> list[Sample | None]:
        """Returns the running plant's (time, readings) at each time, or None, and caches them.

        Uncached times that lie close together are read in one piece.
        """
        unread = sorted(set(times.tolist()) - self._samples.keys())
        pieces = rows_around(self.history, np.array(unread), PERIOD_ROWS, 0.0)
        found = (self._running(rows, index) for rows, at in pieces for index in at.tolist())
        self._samples.update(zip(unread, found, strict=True))
        return [self._samples[time] for time in times.tolist()]

    def _running(self, rows: Rows, index: int) -> Sample | None:
        """Returns the sample at `index`, or None if it is absent, empty, or of a stopped plant."""
        if index < 0:
            return None
        readings = np.array(rows.values[index], dtype=float)
        if not running_rows(self._spec, readings[None])[0] or not np.isfinite(readings).any():
            return None
        return float(rows.times[index]), readings


def _period(times: Floats) -> float:
    """Returns the sampling period of `times`, allowing for retention having thinned them.

    It is the median step. But retention leaves the last UNTHINNED_ROWS before a result alone, so if
    those rows are evenly spaced and clearly closer together, their step is returned.
    """
    usual, last = usual_period(times), np.diff(times[-UNTHINNED_ROWS:])
    even = len(last) == UNTHINNED_ROWS - 1 and last.min() > FASTER * last.max()
    return usual_period(times[-UNTHINNED_ROWS:]) if even and last.max() < FASTER * usual else usual
