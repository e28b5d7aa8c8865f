"""Picks the few samples before an old result that let an archive still learn from it.

A model takes the nearest sample for each lag, if it lies within two periods and a quarter of the
lag. So samples that lie ever further apart, by a fifth, leave it no gap.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from nowlab.services.sensor import Sensor
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.preprocessing.alignment import (
    MOMENTS,
    PERIOD_ROWS,
    TOLERANCE_PERIODS,
    usual_period,
)
from nowlab_models.preprocessing.lag_grid import HORIZON, lag_grid_for, search_rows
from nowlab_storage.clock import EARLIEST, SECOND
from nowlab_storage.historian.expiry import LabeledMoment, Span
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.registry import deployments, versions

GROWTH = 1.2
LEAST_IMPORTANCE = 0.02  # of a tag whose dead time counts


@dataclass(frozen=True)
class Thinning:
    """Says which few samples to keep before a sensor's old lab results. Times are microseconds."""

    ends: Ints  # in order: when each was drawn, and when a composite began
    moments: Ints  # in order: those, and others across each composite
    lags: Ints
    period: int

    @staticmethod
    def of(connection: Connection, sensor: Sensor, old: Sequence[LabeledMoment]) -> "Thinning":
        """Works out at which lags before the `old` results a sample must stay.

        The lags are dense near zero and around each known dead time, and ever wider apart
        elsewhere.
        """
        period = sampling_period(connection, sensor)
        lags = [_geometric_lags(period, look_back(sensor, period))]
        for dead_time, lag in set(_known_delays(connection, sensor)):
            # A model's lags are close about a far delay, as they are about the present.
            around = _geometric_lags(
                period, dead_time if dead_time > HORIZON / 2 else lag + 2 * period
            )
            lags += [dead_time - around, dead_time + around]
        periods = np.unique(np.round(np.concatenate(lags) / period))
        composites = np.array([(one.drawn, one.end_time) for one in old if one.end_time], np.int64)
        first, last = composites.reshape(-1, 2).T
        ends = np.union1d(np.array([one.drawn for one in old], np.int64), last)
        across = np.linspace(first, last, MOMENTS + 1, dtype=np.int64)
        step = round(period * SECOND)
        return Thinning(
            ends, np.union1d(ends, across), periods[periods > 0].astype(int) * step, step
        )

    def kept(self, reader: SampleReader, span: Span) -> Ints:
        """Returns the times of the samples to keep in a span. Thinning again keeps the same.

        They are the last sample up to each old result, and the sample nearest to each of the `lags`
        before the result.
        """
        slacks = 2 * self.period + self.lags // 4
        margin = int(slacks.max(initial=PERIOD_ROWS * self.period))
        around = Span(span.start - margin, span.end + margin)
        times = np.concatenate(
            [
                reader.last(around.start, span.start - 1, 1).times,
                reader.first(*span, 2**31).times,
                reader.first(span.end + 1, around.end, PERIOD_ROWS).times,
            ]
        )
        if not len(times):
            return times
        keep = np.zeros(len(times), bool)
        moments = _within(self.moments, times[0], around.end)
        own = times.searchsorted(moments, "right") - 1
        ages = moments - times[own]
        keep[own[ages <= margin]] = True
        # A result that has no sample must not get one because samples seem to come more slowly.
        for row in np.unique(
            own[(ages > TOLERANCE_PERIODS * self.period) & (ages <= margin)]
        ).tolist():
            keep[max(row + 1 - PERIOD_ROWS, 0) : row] = True
        middles = times[:-1] + np.diff(times) // 2
        for lag, slack in zip(self.lags.tolist(), slacks.tolist(), strict=True):
            wanted = _within(self.ends, span.start + lag - slack, span.end + lag + slack) - lag
            nearest = middles.searchsorted(wanted)
            keep[nearest[np.abs(times[nearest] - wanted) <= slack]] = True
        return np.asarray(times[keep])


def sampling_period(connection: Connection, sensor: Sensor) -> float:
    """Returns the sampling period in seconds, rounded so that every retention pass agrees."""
    newest = sensor.reader(connection).last(EARLIEST, sensor.last_sample or 0, 8 * PERIOD_ROWS)
    return float(f"{usual_period(newest.times / SECOND):.2g}")


def look_back(sensor: Sensor, period: float) -> float:
    """Returns the most seconds that a model of the sensor could read before a result."""
    spec = sensor.layout.spec
    if not spec.dynamics:
        return spec.declared_reach
    searched = lag_grid_for(period, True).reaching([search_rows(period) * period])
    return max(float(searched.lags[-1]), spec.declared_reach)


def _known_delays(connection: Connection, sensor: Sensor) -> Iterator[tuple[float, float]]:
    """Yields each (dead time, lag) that is declared, or that a serving version has found.

    Zero dead times are left out, and so are those found for unimportant tags.
    """
    for declared in sensor.layout.spec.declared.values():
        if declared.dead_time:
            yield declared.dead_time, declared.lag or 0.0
    for deployment in deployments.list_all(connection, sensor.id).values():
        version = versions.find(connection, sensor.id, deployment.serving or 0)
        tags: Iterable[dict[str, float]] = version.summary.get("tags", ()) if version else ()
        for tag in tags:
            if tag["dead_time"] and (tag["importance"] or 0) >= LEAST_IMPORTANCE:
                yield tag["dead_time"], tag["lag"] or 0.0


def _geometric_lags(period: float, reach: float) -> Floats:
    """Returns lags in seconds that grow by about GROWTH each, from 0 to just past `reach`.

    They are 0, 1, 2, 3, 4, 5, 6, 7, 9, 11, 13, 15 and so on periods.
    """
    count = int(np.log(max(reach / period, 1)) / np.log(GROWTH)) + 2
    return np.asarray(period * np.unique(np.r_[0, np.round(GROWTH ** np.arange(count))]))


def _within(times: Ints, start: int, end: int) -> Ints:
    """Returns the sorted `times` from `start` to `end`, both included."""
    return times[times.searchsorted(start) : times.searchsorted(end, "right")]
