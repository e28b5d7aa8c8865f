"""The lags at which a model reads each tag's past."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nowlab_models.contract import MAX_WINDOW, NotEnoughDataError
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import Rows
from nowlab_models.reasons import duration

HORIZON = 4 * 3600.0  # seconds that every sensor looks back, however fast it is sampled
SEARCHED = 4 * 86400.0  # seconds in which longer delays are looked for
MAX_SEARCHED_PERIODS = 7000  # so that a window fits MAX_WINDOW
MIN_PERIODS = 32
MAX_PERIODS = 4096
MAX_LAGS = 128  # bounds the work of one estimate; far delays have as many again
MIN_WINDOW = 96  # rows; telling a frozen tag from a quiet one needs them even without lags
SLOWEST = 4  # times longer than usual that a window lets a lag take, where the flow sets its pace
FASTER = 0.75  # of its usual span; above this, a window's spare rows cover the longest lag


@dataclass(frozen=True)
class LagGrid:
    """The times before a sample, called lags, at which each tag is read.

    A far delay is one at which a tag was found to act, near or beyond the usual horizon.
    """

    period: float
    lags: Floats  # (lags,) seconds, ascending from 0
    window: int  # rows that reach the longest lag, with room for uneven sampling
    horizon: float = 0.0  # seconds: the longest lag, but for those that far delays add
    far_delays: tuple[float, ...] = ()  # seconds beyond that, about which lags are close again
    paced: bool = False  # its lags are seconds at the usual throughput

    @cached_property
    def slack(self) -> Floats:
        """Returns for each lag how many seconds away a row may lie and still be used for it."""
        return 2 * self.period + 0.25 * _distances(self.lags, self.far_delays)

    def reaching(self, delays: Sequence[float]) -> "LagGrid":
        """Returns the grid extended to cover these far delays, in seconds.

        It gains up to MAX_LAGS lags, which lie densest around each delay.
        """
        if not (delays := tuple(sorted({*delays, *self.far_delays}))):
            return self
        near = self.lags[self.lags <= self.horizon]
        last = min(1.5 * delays[-1] + self.horizon / 2, MAX_SEARCHED_PERIODS * self.period)
        every = self.period * np.arange(1, max(last, self.horizon) // self.period + 1)
        shares = np.cumsum(
            1 / (_distances(every, delays) + 6 * self.period) * (every > near[-1] / 2)
        )
        picks = shares.searchsorted(np.linspace(0, shares[-1], MAX_LAGS + 1)[1:])
        lags = np.union1d(near, every[picks])
        return replace(self, lags=lags, window=_window(len(every), self.paced), far_delays=delays)

    def with_lags(self, other: "LagGrid") -> "LagGrid":
        """Returns a grid with the lags of `other`, and this grid's sampling period.

        Its `window` is the number of rows that reach the longest lag at that period.
        """
        window = _window(int(other.lags[-1] / self.period), other.paced)
        return replace(other, period=self.period, window=window)

    @property
    def reach(self) -> float:
        """Returns the fewest seconds that `window` rows are expected to span.

        If they span less, sampling has become faster than it was in training.
        """
        return FASTER * self.window * self.period

    def looked_back_on(self, rows: Rows, index: int) -> slice | Ints:
        """Returns the slice or indices of the rows that an estimate at row `index` reads.

        They are the last `window` rows up to `index`, less those of other batches. Where sampling
        has become faster, rows are thinned to one a period, so that they reach as far back as in
        training.
        """
        first = max(0, index + 1 - self.window)
        if rows.batches is not None:
            return first + np.flatnonzero(rows.batches[first : index + 1] == rows.batches[index])
        if not first or rows.times[index] - rows.times[first] >= self.reach:
            return slice(first, index + 1)
        first = max(0, index + 1 - MAX_WINDOW)
        return first + self.thinned(rows.times[first : index + 1])[-self.window :]

    def thinned(self, times: Floats) -> Ints:
        """Returns the indices that thin `times` to one a period, counting back from the last."""
        periods = np.round((times[-1:] - times) / self.period)
        offsets = np.abs(times[-1:] - times - periods * self.period)
        order = np.lexsort((offsets, periods))
        return np.sort(order[np.diff(periods[order], prepend=-1) > 0])


def lag_grid_for(
    period: float, dynamics: bool, declared: float = 0.0, paced: bool = False
) -> LagGrid:
    """Returns a lag grid whose lags are one period apart at first, and then ever further apart.

    So there are at most MAX_LAGS at any sampling rate. The lags reach at least the `declared`
    seconds, or NotEnoughDataError is raised. With neither `dynamics` nor a declared delay, the only
    lag is 0. `paced` says that the lags are counted in flow passed.
    """
    if not (dynamics or declared):
        return LagGrid(period, np.zeros(1), MIN_WINDOW)
    if declared > MAX_PERIODS * period:
        raise NotEnoughDataError(
            f"A declared dead time and lag take {duration(declared)} to settle, and a model "
            f"reads back {MAX_PERIODS} samples. Send them at least "
            f"{duration(declared / MAX_PERIODS)} apart."
        )
    horizon = int(np.clip(max(HORIZON, declared + period) / period, MIN_PERIODS, MAX_PERIODS))
    count = min(horizon + 1, MAX_LAGS)
    steps = np.arange(count) + np.round((horizon + 1 - count) * np.linspace(0, 1, count) ** 2.5)
    return LagGrid(period, steps * period, _window(horizon, paced), horizon * period, paced=paced)


def search_rows(period: float) -> int:
    """Returns how many samples before a result are searched for far delays."""
    return int(np.clip(SEARCHED / period, 2 * MIN_PERIODS, MAX_SEARCHED_PERIODS))


def _window(periods: int, paced: bool) -> int:
    """Returns how many rows to read so as to reach `periods` back, with some to spare.

    A `paced` grid gets SLOWEST times as many, for low flow. The count is from MIN_WINDOW to
    MAX_WINDOW.
    """
    return min(max(MIN_WINDOW, int((SLOWEST if paced else 1.1) * periods) + 8), MAX_WINDOW)


def _distances(lags: Floats, delays: Sequence[float]) -> Floats:
    """Returns each lag's distance in seconds from the nearest of 0 and the `delays`."""
    return np.asarray(np.abs(lags[:, None] - np.array([0.0, *delays])).min(axis=1))
