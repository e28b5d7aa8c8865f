"""Turns the rows before a sample into z-scores of every tag at every lag, with no holes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.data import Rows, SensorSpec
from nowlab_models.preprocessing.imputation import conditional_mean
from nowlab_models.preprocessing.lag_grid import LagGrid
from nowlab_models.preprocessing.profile import (
    SCAN_LIMIT,
    SCORE_LIMIT,
    Profile,
    running_column,
    scores_of,
)
from nowlab_models.preprocessing.reading_checks import check_readings, fill
from nowlab_models.preprocessing.shutdowns import ZERO
from nowlab_models.preprocessing.subsampling import TICK
from nowlab_models.preprocessing.throughput import FlowClock


@dataclass(frozen=True)
class LaggedInputs:
    """One sample's cleaned past, with what was wrong in it."""

    time: float
    scores: Floats  # (lags, tags), finite; bad readings are carried forward or inferred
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
    usual_flow: float = 1.0  # the throughput at which the grid's lags are seconds
    time_error: float = 0.0  # seconds about a result's stated time, over which its inputs are read

    @cached_property
    def _rules(self) -> Floats:
        """Returns each tag's limits (tags, 6) for `check_readings`.

        They are valid low, valid high, spike size, seconds until frozen, and the two readings at
        which the tag may stay without counting as frozen, as a shut or fully open valve does.
        """
        profile = self.profile
        return np.column_stack(
            [profile.valid_low, profile.valid_high, profile.spike, profile.still, *profile.stops]
        )

    @cached_property
    def _running(self) -> Floats:
        """Returns the `running` condition as (column, low, high), for `check_readings`."""
        running = self.spec.running
        limits = (0.0, 0.0) if running is None else (running.low, running.high)
        return np.array([running_column(self.spec), *limits], dtype=float)

    @cached_property
    def bounded(self) -> Bools:
        """Marks the tags that have a declared bound on their gain.

        Missing readings of other tags are never imputed from these.
        """
        return np.array([one.is_bounded for one in self.spec.declarations])

    @cached_property
    def score_limits(self) -> Floats:
        """Returns the z-score (tags,) at which each input is clipped."""
        return np.where(
            self.bounded, np.inf, np.where(scores_of(self.spec), SCAN_LIMIT, SCORE_LIMIT)
        )

    def paces(self, values: Floats) -> Floats:
        """Returns each row's throughput (n,) as a multiple of the usual, or NaN if it is bad.

        With no throughput input, all are 1.
        """
        if (column := self.spec.flow_column) is None:
            return np.ones(len(values))
        profile, flows = self.profile, values[:, column]
        most = profile.centre[column] + SCORE_LIMIT * profile.scale[column]
        paces = np.clip(flows, 0, most) / self.usual_flow
        absurd = (flows > profile.valid_high[column]) | (flows < -ZERO * self.usual_flow)
        return np.where(absurd, np.nan, paces)

    def apply(self, rows: Rows, index: int) -> LaggedInputs:
        """Returns every tag's checked z-score at every lag before the sample at `index`.

        A bad reading is replaced by the last good one while that is fresh, and is otherwise imputed
        from the other tags. The result also records which readings were bad.
        """
        grid, profile = self.grid, self.profile
        window = grid.looked_back_on(rows, index)
        times = np.ascontiguousarray(rows.times[window], dtype=float)
        values = np.ascontiguousarray(rows.values[window], dtype=float)
        if estimated := self.spec.estimated:  # with no past, no check of an instrument applies
            values = values.copy()
            values[:-1, estimated] = np.nan
        read = self._at_flow_passed if grid.paced else self._at_lags
        readings, states, ages, gaps = read(times, values)
        scores = (readings - profile.centre) / profile.scale
        np.maximum(
            np.minimum(scores, self.score_limits, out=scores), -self.score_limits, out=scores
        )
        if estimated:
            scores[:, estimated] = scores[0, estimated]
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
            gaps,
            holes,
            times,
            values,
        )

    def _at_lags(
        self, times: Floats, values: Floats, lags: Floats | None = None
    ) -> tuple[Floats, Ints, Floats, Bools]:
        """Reads each tag at the lags, which are the grid's unless others are given.

        Returns the good readings (lags, tags) or NaN, the state (tags,) of each latest reading, the
        age (lags,) of the row that each lag found, and which lags found no row.
        """
        grid, rules = self.grid, (self._rules, self._running)
        lags = grid.lags if lags is None else lags
        found = check_readings(times, values, lags, grid.slack, grid.period, *rules)
        return *found, np.isinf(found[2])

    def _at_flow_passed(self, times: Floats, values: Floats) -> tuple[Floats, Ints, Floats, Bools]:
        """Reads each tag at the grid's lags, counted in flow passed and not in time.

        Returns the good readings (lags, tags) or NaN, each latest reading's state (tags,), the age
        (lags,) of each row read, and which lags fell in a gap. It interpolates between rows, since
        the nearest row would jitter about a lag as the flow changes.
        """
        lags, unread = FlowClock.of(times, self.paces(values)).ages(self.grid.lags)
        before = np.maximum(times.searchsorted(times[-1] - lags, "right") - 1, 0)
        older, newer = times[-1] - times[np.minimum([before, before + 1], len(times) - 1)]
        readings, states, ages, _ = self._at_lags(times, values, older)
        others = self._at_lags(times, values, newer)[0]
        share = ((older - lags) / np.maximum(older - newer, TICK)).clip(0, 1)[:, None]
        between = readings + share * (others - readings)
        gaps = np.minimum(np.abs(older - lags), lags - newer) > self.grid.slack
        readings = np.where(gaps[:, None], np.nan, np.where(np.isnan(between), readings, between))
        return readings, states, ages, gaps | np.isinf(ages) | (unread > self.grid.slack)
