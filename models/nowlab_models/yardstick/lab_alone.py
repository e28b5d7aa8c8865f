"""Estimates from lab results alone: their mean, their last value and a tuned filter."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.metrics import median

LAST_VALUE, MEAN, FILTERED = "last lab value", "lab mean", "filtered lab"
# The filter's settings: the drift's variance over the noise's, and its time in lab intervals.
RATIOS, TIMES = np.array(list(product((0.1, 0.3, 1, 3, 10, 100, 1000), (1, 3, 10, 30, 300)))).T
SPIKE_JUMPS = 5.0  # times a jump that three in ten exceed
FIRST_JUMPS = 8  # that say what a usual jump is, until there are twice as many


@dataclass(frozen=True)
class LabAlone:
    """Lab results in the order in which they became usable. Times are in any one unit."""

    drawn: Floats | Ints
    usable: Floats | Ints
    values: Floats

    @classmethod
    def of(cls, drawn: Floats | Ints, usable: Floats | Ints, values: Floats) -> "LabAlone":
        """Returns these results sorted by the time at which each became usable."""
        order = np.argsort(usable, kind="stable")
        return cls(drawn[order], usable[order], values[order])

    def estimates(self, times: Floats | Ints) -> dict[str, Floats]:
        """Returns three baseline estimates at these times, by name, from lab results alone.

        They are the last value, the mean and a Kalman filter's forecast. Each uses only the results
        that had arrived by then, and is NaN before the first result.
        """
        means = np.cumsum(self.values) / np.arange(1, len(self.values) + 1)
        newest = self._newest()
        return {
            LAST_VALUE: newest._at(times, newest.values),
            MEAN: self._at(times, means),
            FILTERED: self.filtered(times),
        }

    def filtered(self, times: Floats | Ints) -> Floats:
        """Returns a Kalman filter's forecast at each time, from the results usable by then.

        Spikes are ignored, and each forecast uses the filter setting that was likeliest so far.
        """
        newest = self._newest()
        if len(np.unique(newest.drawn)) < 2:
            return newest._at(times, newest.values)
        found = _forecasts(newest.drawn, _without_spikes(newest.values))
        mean, drift, time, drawn = (newest._at(times, one) for one in (*found, newest.drawn))
        return mean + drift * np.exp((drawn - times) / time)

    def _newest(self) -> "LabAlone":
        """Returns a copy without the results that arrived after a more recently drawn result."""
        kept = self.drawn >= np.maximum.accumulate(self.drawn)
        return LabAlone(self.drawn[kept], self.usable[kept], self.values[kept])

    def _at(self, times: Floats | Ints, after_each: Floats | Ints) -> Floats:
        """Returns for each time the entry of `after_each` at the last result usable by then.

        `after_each` has one entry for each result. A time before the first result gets NaN.
        """
        return np.asarray(np.r_[np.nan, after_each][self.usable.searchsorted(times, "right")])


def _without_spikes(values: Floats) -> Floats:
    """Returns the values with each spike replaced by the median of it and the two before.

    A spike lies over SPIKE_JUMPS usual jumps from that median. So a real step shows only from its
    second result on.
    """
    padded = np.r_[values[0], values[0], values]
    medians = np.median([padded[:-2], padded[1:-1], padded[2:]], axis=0)
    jumps = np.abs(np.diff(values))
    seen = 2 ** np.log2(np.maximum(np.arange(len(values)), FIRST_JUMPS)).astype(int)
    counts, places = np.unique(seen, return_inverse=True)
    usual = np.array([np.quantile(jumps[:count], 0.7) for count in counts])[places]
    return np.where(np.abs(values - medians) > SPIKE_JUMPS * usual, medians, values)


def _forecasts(drawn: Floats | Ints, values: Floats) -> tuple[Floats, Floats, Floats]:
    """Kalman-filters the results, and returns (mean, drift, drift's time constant) after each.

    All three are (n,). The model is y = mean + drift + noise, where the drift is a first-order
    process. A filter runs for every setting in RATIOS and TIMES, and each result uses the likeliest
    so far. Filtering a column of ones beside y gives the mean by generalised least squares.
    """
    intervals = np.diff(drawn, prepend=drawn[0])
    times = TIMES * median(intervals[intervals > 0].astype(float))
    kept = np.exp(-np.minimum(intervals[:, None] / times, 30.0))
    columns = np.column_stack([np.ones(len(values)), values - values[0]])[:, :, None]
    states, innovations = np.zeros((2, len(values), 2, len(times)))
    variances, state, variance = np.empty(kept.shape), states[0], RATIOS
    for row, share in enumerate(kept):
        variances[row] = variance = RATIOS + share**2 * (variance - RATIOS)
        variance = variance / (variance + 1)  # which is the gain too
        innovations[row] = columns[row] - share * state
        states[row] = state = share * state + variance * innovations[row]
    ones, own = np.moveaxis(innovations / np.sqrt(variances + 1)[:, None], 1, 0)
    weights, pulls, squares = np.cumsum([ones**2, ones * own, own**2], axis=1)
    means, rows = pulls / weights, np.arange(len(values))
    misfit = rows[:, None] * np.log(np.maximum(squares - means * pulls, 1e-300))
    best = (misfit + np.log1p(variances).cumsum(axis=0) + np.log(weights)).argmin(axis=1)
    drifts = states[:, 1] - means * states[:, 0]
    return values[0] + means[rows, best], drifts[rows, best], times[best]
