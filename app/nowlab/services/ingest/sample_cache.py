"""Each sensor's most recent samples, in memory, so that an estimate's lags need no query."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from nowlab.limits import MAX_BATCH
from nowlab.services.asset import Asset
from nowlab.services.context import SensorCache, ServiceContext
from nowlab.services.ingest.tank_cache import note_for_tank
from nowlab.services.sensor import Sensor, SensorLayout
from nowlab_models.contract import MAX_WINDOW
from nowlab_models.core.arrays import Ints
from nowlab_storage.clock import EARLIEST, LATEST, SECOND
from nowlab_storage.historian.sample_reader import SampleReader, SharedReads
from nowlab_storage.historian.sample_set import Readings, SampleSet, concatenate, merge

SLACK_ROWS = 64  # so that slightly late samples are also answered from memory
MAX_STRETCH = 2 * MAX_BATCH


@dataclass(frozen=True)
class Window:
    """A sensor's last `size` samples, in two parts, so that adding a sample copies only few."""

    revision: int
    size: int
    older: SampleSet
    newer: SampleSet
    whole: bool  # it has the sensor's whole history

    @staticmethod
    def of(revision: int, size: int, samples: SampleSet, whole: bool) -> "Window":
        """Builds a window from a copy of the last `size` samples.

        `whole` says that `samples` are the sensor's entire history.
        """
        # A copy, or a slice would keep all of a large batch alive.
        kept, newer = concatenate([samples[-size:]]), SLACK_ROWS // 2
        return Window(
            revision, size, kept[:-newer], kept[-newer:], whole and len(kept) == len(samples)
        )

    @property
    def start(self) -> int:
        """Returns the time from which the window has every sample."""
        return EARLIEST if self.whole else int(self.older.times[0])

    def has_before(self, time: int, rows: int) -> bool:
        """Says whether the window has `rows` samples before this time, or all that there are."""
        count = self.older.times.searchsorted(time) + self.newer.times.searchsorted(time)
        return self.whole or bool(count >= rows)

    def span(self, new_times: Ints, rows: int) -> float:
        """Returns the microseconds that the newest `rows` samples cover, counting `new_times`.

        Returns infinity if there are fewer samples than that.
        """
        times = np.concatenate([self.older.times[-rows:], self.newer.times, new_times])
        times.sort(kind="stable")  # it is quick on what is nearly in order
        times = times[-rows:]
        return float(times[-1] - times[0]) if len(times) == rows else np.inf

    def merged(self, readings: Readings, inputs: Sequence[int] | None = None) -> SampleSet:
        """Returns the window's samples with these readings merged in.

        Given the slots `inputs`, it leaves out the samples that have no reading in any such slot.
        """
        if self._all_after_older(readings.samples):
            newer = merge(Readings(self.newer), readings)
            return concatenate([self.older, _with_any(newer, inputs)])
        return _with_any(merge(Readings(self.older), Readings(self.newer), readings), inputs)

    def extended(self, revision: int, changed: SampleSet) -> "Window":
        """Returns the window at a later revision, with the changed samples merged in."""
        if len(self.newer) + len(changed) <= SLACK_ROWS and self._all_after_older(changed):
            newer = merge(Readings(self.newer), Readings(changed))
            return Window(revision, self.size, self.older, newer, self.whole)
        merged = self.merged(Readings(changed.within(self.start, LATEST)))
        return Window.of(revision, self.size, merged, self.whole)

    def _all_after_older(self, samples: SampleSet) -> bool:
        """Says whether all these samples come after the window's older part."""
        return not (
            len(self.older) and len(samples) and samples.times.min() <= self.older.times[-1]
        )


def note_stored(context: ServiceContext, asset: Asset, changed: SampleSet) -> None:
    """Updates the cached windows of an asset's sensors after a commit.

    `asset` is as it was when it was locked for that commit.
    """
    for cache in context.caches_of(asset) if len(changed) else ():
        note_for_tank(cache, asset.state.sample_revision, int(changed.times.min()))
        window = cache.get(Window)
        if window is not None and window.revision == asset.state.sample_revision:
            own = Readings(changed).columns(cache.layout.columns).samples
            cache.put(Window, _extended(window, cache.layout, window.revision + 1, own))


def with_history(
    connection: Connection,
    sensor: Sensor,
    cache: SensorCache,
    readings: Readings,
    asked: Ints,
    rows: int,
    reach: float,
    shared: SharedReads | None,
) -> Iterator[tuple[SampleSet, Ints]]:
    """Yields the new readings merged with the stored samples that a model needs before them.

    Each item is (samples, the positions in `asked` that they serve). `asked` indexes the readings
    to answer, and each gets `rows` samples before it, or MAX_WINDOW if `rows` samples span less
    than `reach` seconds. On a shared asset, samples with none of the sensor's inputs are left out.
    """
    times, layout = readings.samples.times[asked], sensor.layout
    window = _current(connection, sensor, cache, rows, shared)
    if window.span(readings.samples.times, rows) < reach * SECOND:
        window = _current(connection, sensor, cache, rows := MAX_WINDOW, shared)
    inputs = layout.input_slots if layout.shares_asset else None
    if window.has_before(int(times.min()), rows):
        yield window.merged(readings, inputs), np.arange(len(times))
        return
    reader = sensor.reader(connection)
    for samples, served in _stored(reader, readings, times, np.argsort(times), rows):
        yield _with_any(samples, inputs), served


def _with_any(samples: SampleSet, inputs: Sequence[int] | None) -> SampleSet:
    """Returns the samples that have a reading of any of `inputs`, or all if that is None."""
    if inputs is None or (seen := samples.has_reading(inputs)).all():
        return samples
    return samples[seen]


def _current(
    connection: Connection,
    sensor: Sensor,
    cache: SensorCache,
    rows: int,
    shared: SharedReads | None,
) -> Window:
    """Returns the sensor's cached window of at least `rows`, updating the cache if it is stale."""
    state, window, size = sensor.state.asset, cache.get(Window), rows + SLACK_ROWS
    if window is not None and window.size >= size and window.revision >= state.sample_revision:
        return window
    reader = sensor.reader(connection, shared)
    if window is not None and window.size >= size and window.revision >= state.bulk_revision:
        # Another replica, or a request that overtook ours, has stored some.
        recent = reader.sent_since(window.revision, window.start, LATEST, limit=size)
        window = _extended(window, sensor.layout, state.sample_revision, recent)
        if window is not None and len(recent) < size:
            cache.put(Window, window)
            return window
    newest = reader.last(EARLIEST, LATEST, size)
    window = Window.of(state.sample_revision, size, newest, len(newest) < size)
    cache.put(Window, window)
    return window


def _extended(
    window: Window, layout: SensorLayout, revision: int, changed: SampleSet
) -> Window | None:
    """Returns the window with the changed samples merged in, or None if it must be read again.

    That is so when a sample in the window no longer has any of the sensor's inputs.
    """
    if not layout.shares_asset or (seen := changed.has_reading(layout.input_slots)).all():
        return window.extended(revision, changed)
    if any((part.locate(changed[~seen]) >= 0).any() for part in (window.older, window.newer)):
        return None
    return window.extended(revision, changed[seen])


def _stored(
    reader: SampleReader, readings: Readings, times: Ints, served: Ints, rows: int
) -> Iterator[tuple[SampleSet, Ints]]:
    """Yields (readings merged with samples from the database, the part of `served` they cover).

    It is for readings too old for the cached window, and reads `rows` samples before them. `served`
    are the indices in `times` to estimate, in time order; far-apart times are yielded separately.
    """
    first, last = times[served[[0, -1]]].tolist()
    inside = reader.first(first, last, MAX_STRETCH)
    if len(inside) == MAX_STRETCH and first < last:  # the readings lie far apart
        for half in np.array_split(served, 2):
            yield from _stored(reader, readings, times, half, rows)
    else:
        before = reader.last(EARLIEST, first - 1, rows)
        yield merge(Readings(before), Readings(inside), readings), served
