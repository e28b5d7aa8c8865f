"""Turns the rows before a sample into z-scores of every tag at every lag, with no holes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.data import Rows, SensorSpec
from nowlab_models.preprocessing.imputation import conditional_mean
from nowlab_models.preprocessing.lag_grid import LagGrid
from nowlab_models.preprocessing.profile import SCORE_LIMIT, Profile, running_column
from nowlab_models.preprocessing.reading_checks import check_readings, fill


@dataclass(frozen=True)
class LaggedInputs:
    """One sample's cleaned past, with what was wrong in it."""

    time: float
    scores: Floats  # (lags, tags), finite; bad readings are held or inferred
    raw: Floats  # (tags,) the latest row as it came
    states: Ints  # (tags,) of that row's readings: GOOD and so on, from `reading_checks`
    last_good: Floats  # (tags,) age of the last good reading, inf if the window has none
    gaps: Bools  # (lags,) which found no row from a running plant
    holes: Bools  # (lags, tags) which found no good reading
    times: Floats  # (n,) of the rows that it was made from
    values: Floats  # (n, tags) of those rows, as they came


@dataclass(frozen=True)
class Preprocessor:
    """Validates, scales and imputes readings, alike in training and in serving."""

    spec: SensorSpec
    grid: LagGrid
    profile: Profile

    @cached_property
    def _rules(self) -> Floats:
        profile = self.profile
        return np.column_stack(
            [profile.valid_low, profile.valid_high, profile.spike, profile.still, *profile.stops]
        )

    @cached_property
    def _running(self) -> Floats:
        running = self.spec.running
        limits = (0.0, 0.0) if running is None else (running.low, running.high)
        return np.array([running_column(self.spec), *limits], dtype=float)

    @cached_property
    def bounded(self) -> Bools:
        """The tags with a bound on their gain, which alone may carry them to the output."""
        return np.array([one.is_bounded for one in self.spec.declarations])

    @cached_property
    def score_limits(self) -> Floats:
        return np.where(self.bounded, np.inf, SCORE_LIMIT)

    def apply(self, rows: Rows, index: int) -> LaggedInputs:
        """For the sample at `index`. A bad reading is held while fresh, then imputed."""
        grid, profile = self.grid, self.profile
        window = grid.looked_back_on(rows, index)
        times = np.ascontiguousarray(rows.times[window], dtype=float)
        values = np.ascontiguousarray(rows.values[window], dtype=float)
        readings, states, ages = check_readings(
            times, values, grid.lags, grid.slack, grid.period, self._rules, self._running
        )
        scores = (readings - profile.centre) / profile.scale
        np.maximum(
            np.minimum(scores, self.score_limits, out=scores), -self.score_limits, out=scores
        )
        holes = np.isnan(scores)
        last_good = fill(scores, ages, profile.hold)
        if last_good.any() and (dead := np.isnan(scores[0])).any():
            unused = dead | self.bounded
            inferred = conditional_mean(scores, unused, profile.precision)[:, dead[unused]]
            np.clip(inferred, -SCORE_LIMIT, SCORE_LIMIT, out=inferred)
            scores[:, dead] = np.where(np.isnan(scores[:, dead]), inferred, scores[:, dead])
        return LaggedInputs(
            float(times[-1]),
            scores,
            values[-1],
            states,
            last_good,
            np.isinf(ages),
            holes,
            times,
            values,
        )
