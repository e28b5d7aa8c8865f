"""The recent samples that an answer looks back on, cached so that a request reads none."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from nowlab.limits import MAX_BATCH
from nowlab.services.context import SensorCache
from nowlab.services.sensor import Sensor
from nowlab_models.core.arrays import Ints
from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import Readings, SampleSet, concatenate, merge

SLACK_ROWS = 64  # so that slightly late samples are also answered from memory
MAX_STRETCH = 2 * MAX_BATCH


@dataclass(frozen=True)
class Window:
    """Its newest rows lie apart, so that storing one more does not copy all the others."""

    revision: int
    size: int
    older: SampleSet
    newer: SampleSet
    whole: bool  # it holds the sensor's whole history

    @staticmethod
    def of(revision: int, size: int, samples: SampleSet, whole: bool) -> "Window":
        # A copy, or a slice would keep all of a large batch alive.
        kept, newer = concatenate([samples[-size:]]), SLACK_ROWS // 2
        return Window(
            revision, size, kept[:-newer], kept[-newer:], whole and len(kept) == len(samples)
        )

    @property
    def start(self) -> int:
        return EARLIEST if self.whole else int(self.older.times[0])

    def has_before(self, time: int, rows: int) -> bool:
        held = self.older.times.searchsorted(time) + self.newer.times.searchsorted(time)
        return self.whole or bool(held >= rows)

    def merged(self, readings: Readings) -> SampleSet:
        if self._leave_older_alone(readings.samples):
            return concatenate([self.older, merge(Readings(self.newer), readings)])
        return merge(Readings(self.older), Readings(self.newer), readings)

    def extended(self, revision: int, changed: SampleSet) -> "Window":
        if len(self.newer) + len(changed) <= SLACK_ROWS and self._leave_older_alone(changed):
            newer = merge(Readings(self.newer), Readings(changed))
            return Window(revision, self.size, self.older, newer, self.whole)
        merged = self.merged(Readings(changed.within(self.start, LATEST)))
        return Window.of(revision, self.size, merged, self.whole)

    def _leave_older_alone(self, samples: SampleSet) -> bool:
        return not (
            len(self.older) and len(samples) and samples.times.min() <= self.older.times[-1]
        )


def note_stored(cache: SensorCache, sensor: Sensor, changed: SampleSet) -> None:
    """Keep the cache current after a commit. `sensor` is as it was locked for that commit."""
    window = cache.window
    if len(changed) and window is not None and window.revision == sensor.state.sample_revision:
        cache.window = window.extended(window.revision + 1, changed)


def contexts(
    connection: Connection, sensor: Sensor, cache: SensorCache, readings: Readings, rows: int
) -> Iterator[tuple[SampleSet, Ints]]:
    """Stored samples merged with new readings, so that each of those ends a run of `rows`.

    Each context comes with the indices of the readings that it serves.
    """
    times = readings.samples.times
    window = _current(connection, sensor, cache, rows)
    if window.has_before(int(times.min()), rows):
        yield window.merged(readings), np.arange(len(times))
    else:
        yield from _stored(sensor.reader(connection), readings, np.argsort(times), rows)


def _current(connection: Connection, sensor: Sensor, cache: SensorCache, rows: int) -> Window:
    state, window, size = sensor.state, cache.window, rows + SLACK_ROWS
    if window is not None and window.size >= size and window.revision >= state.sample_revision:
        return window
    reader = sensor.reader(connection)
    if window is not None and window.size >= size and window.revision >= state.bulk_revision:
        # Another replica, or a request that overtook ours, has stored some.
        recent = reader.sent_since(window.revision, window.start, LATEST, limit=size)
        if len(recent) < size:
            cache.window = window = window.extended(state.sample_revision, recent)
            return window
    newest = reader.last(EARLIEST, LATEST, size)
    window = Window.of(state.sample_revision, size, newest, len(newest) < size)
    cache.window = window
    return window


def _stored(
    reader: SampleReader, readings: Readings, served: Ints, rows: int
) -> Iterator[tuple[SampleSet, Ints]]:
    first, last = readings.samples.times[served[[0, -1]]].tolist()
    inside = reader.first(first, last, MAX_STRETCH)
    if len(inside) == MAX_STRETCH and first < last:  # the readings lie far apart
        for half in np.array_split(served, 2):
            yield from _stored(reader, readings, half, rows)
    else:
        before = reader.last(EARLIEST, first - 1, rows)
        yield merge(Readings(before), Readings(inside), readings), served
