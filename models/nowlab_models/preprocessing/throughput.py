"""Counts time in flow passed, so that a dead time shrinks as the throughput grows."""

from typing import NamedTuple

import numpy as np

from nowlab_models.core.arrays import Floats


class FlowClock(NamedTuple):
    """How much flow has passed by each of n rows."""

    times: Floats
    passed: Floats  # the seconds that so much would take at the usual flow
    unread: Floats  # the seconds with no good reading of it, or a zero that may be a dead meter

    @classmethod
    def of(cls, times: Floats, paces: Floats) -> "FlowClock":
        """Builds the clock by integrating the flows `paces` (n,) over `times`.

        Flows are multiples of the usual one. NaN is a bad reading, and is interpolated.
        """
        read, steps = ~np.isnan(paces), np.diff(times, prepend=times[:1])
        unread = np.cumsum(steps * ~(paces > 0))
        if not read.all():
            paces = np.interp(times, times[read], paces[read]) if read.any() else 1.0 + 0 * times
        paces = np.maximum(paces, 1e-9)  # the clock must not stand, or it could not be read back
        means = (paces + np.concatenate([paces[:1], paces[:-1]])) / 2
        return cls(times, np.cumsum(means * steps), unread)

    def ages(self, lags: Floats) -> tuple[Floats, Floats]:
        """Converts lags in flow passed to seconds before the last row. Returns (ages, unread).

        `lags` are seconds at the usual flow. `unread` is the seconds within each age that had no
        good reading of the flow. Before the first row, the flow is taken as usual.
        """
        wanted = self.passed[-1] - lags
        then = np.interp(wanted, self.passed, self.times) + np.minimum(wanted, 0)
        return self.times[-1] - then, self.unread[-1] - np.interp(then, self.times, self.unread)
