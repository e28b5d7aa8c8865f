"""The extremes of tags' readings in each bucket of a range, from a bounded number of samples."""

from itertools import compress
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from nowlab.messages.trends import InputEnvelope
from nowlab.services.asset import Asset
from nowlab.services.ingest.shown_readings import shown_readings
from nowlab.services.monitoring.downsampling import MinMaxBuckets, numbers
from nowlab.services.monitoring.drawn_tags import DrawnTag, readings_of
from nowlab.services.sensor import Sensor
from nowlab_models.core.arrays import Floats
from nowlab_storage.estimates.buckets import MAX_BUCKETS
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import SampleSet

MAX_ROWS = 600_000  # a year of samples a minute apart is read whole
MAX_CELLS = 30_000_000  # rows x the asset's tags, since a sample is read with all of them
CHUNK_CELLS = 200_000

Unread = tuple[int, int]  # a range of times, both included


class TagBuckets(NamedTuple):
    """One tag's lowest and highest stored reading in each time bucket. A category's are codes."""

    found: MinMaxBuckets
    batches: list[str]  # of each bucket, if batches are kept apart
    sampled: bool

    def read(self) -> "TagBuckets":
        """Returns only the buckets that have a reading."""
        found, kept = self.found, ~np.isnan(self.found.low)
        found = MinMaxBuckets(found.times[kept], found.low[kept], found.high[kept])
        return TagBuckets(found, list(compress(self.batches, kept)), self.sampled)

    def envelope(self) -> InputEnvelope:
        """Returns the buckets' times, lows, highs and batches in the API's form."""
        low, high = numbers(self.found.low), numbers(self.found.high)
        return InputEnvelope(
            times=self.found.moments(), low=low, high=high, batch=self.batches, sampled=self.sampled
        )


def category_envelope(connection: Connection, buckets: TagBuckets) -> InputEnvelope:
    """Returns a category's text for each bucket, as "A / B" where it changed within one."""
    found, batches, sampled = buckets.read()
    ends = shown_readings(connection, np.column_stack([found.low, found.high]))
    text = [" / ".join(dict.fromkeys(map(_category_text, pair))) for pair in ends]
    return InputEnvelope(times=found.moments(), text=text, batch=batches, sampled=sampled)


def _category_text(value: float | str | None) -> str:
    """Returns a category's reading as text, with a number in its shortest form."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def read_tags(
    connection: Connection,
    sensor: Sensor,
    asset: Asset,
    tags: list[DrawnTag],
    span: Unread,
    width: int,
) -> dict[str, TagBuckets]:
    """Returns each tag's minimum and maximum in each time bucket of `width`, by tag name.

    Readings are packed, so the database cannot thin them, and only a bounded number of rows is
    read. The buckets share those rows equally, and a bucket's unused share goes to the others. So a
    short range is read whole, and a long range is sampled evenly.
    """
    scan = _Scan(connection, sensor, asset, tags, width)
    # Most ranges end within the first read, which then need not go bucket by bucket.
    rest = scan.read(span, scan.rows_left // 100)
    unread = _split_at_buckets(rest, width) if rest else []
    while unread and (share := scan.rows_left // len(unread)):
        unread = list(filter(None, [scan.read(one, share) for one in unread]))
    found, batches = scan.buckets()
    return {
        tag.name: TagBuckets(
            MinMaxBuckets(found.times, found.low[:, at], found.high[:, at]), batches, bool(unread)
        )
        for at, tag in enumerate(tags)
    }


class _Scan:
    """Collects the tags' extremes in each bucket, within a budget of rows to read.

    It reads the asset's samples, not the sensor's, so that samples of other tags use up the budget
    too.
    """

    def __init__(
        self, connection: Connection, sensor: Sensor, asset: Asset, tags: list[DrawnTag], width: int
    ) -> None:
        layout = sensor.layout
        self.rows_left = min(MAX_ROWS, MAX_CELLS // asset.layout.width)
        self._reader = SampleReader(connection, asset.id, max(layout.columns) + 1)
        self._chunk_rows = CHUNK_CELLS // asset.layout.width
        self._layout, self._tags = layout, tags
        self._inputs = [layout.columns[slot] for slot in layout.input_slots]
        self._shared = layout.shares_asset
        self._width = width
        self._found = [MinMaxBuckets.of(np.empty(0, np.int64), np.empty((0, len(tags))))]
        # None once there are too many to draw apart.
        self._by_batch: dict[str, list[MinMaxBuckets]] | None = (
            None if sensor.settings.batch is None else {}
        )

    def read(self, span: Unread, rows: int) -> Unread | None:
        """Adds the first `rows` samples of a range to the buckets, and charges the row budget.

        Returns the part of the range that is still unread, or None.
        """
        start, end = span
        while rows > 0:
            wanted = min(rows, self._chunk_rows)
            chunk = self._reader.first(start, end, wanted + 1)
            own = chunk[chunk.has_reading(self._inputs)] if self._shared else chunk
            values = readings_of(self._layout, self._tags, own.values[:, self._layout.columns])
            readings = MinMaxBuckets.of(own.times, values)
            self._found.append(readings.downsampled(self._width))
            self._add_by_batch(own, values)
            self.rows_left -= min(len(chunk), wanted)
            if len(chunk) <= wanted:
                return None
            # The last time is read again, since other batches may share it.
            start, rows = max(int(chunk.times[-1]), start + 1), rows - wanted
        return start, end

    def buckets(self) -> tuple[MinMaxBuckets, list[str]]:
        """Returns the buckets read so far, with each one's batch if batches are kept apart."""
        apart = {name: self._merged(parts) for name, parts in (self._by_batch or {}).items()}
        named = [(time, name) for name, one in apart.items() for time in one.times.tolist()]
        if not 0 < len(named) <= MAX_BUCKETS:
            return self._merged(self._found), []
        named.sort(key=itemgetter(0))  # as `joined` orders them
        return MinMaxBuckets.joined(list(apart.values())), [name for _, name in named]

    def _merged(self, parts: list[MinMaxBuckets]) -> MinMaxBuckets:
        """Merges the parts into one series of buckets of the scan's width."""
        return MinMaxBuckets.joined(parts).downsampled(self._width)

    def _add_by_batch(self, samples: SampleSet, values: Floats) -> None:
        """Adds the samples' values to separate time buckets for each batch.

        If there are too many batches, it discards all per-batch buckets and keeps none from then
        on.
        """
        if self._by_batch is None:
            return
        names, which = np.unique(samples.batch_ids(), return_inverse=True)
        if len(self._by_batch) + len(names) > MAX_BUCKETS:
            self._by_batch = None
            return
        for at, name in enumerate(names.tolist()):
            readings = MinMaxBuckets.of(samples.times[which == at], values[which == at])
            self._by_batch.setdefault(name, []).append(readings.downsampled(self._width))


def _split_at_buckets(span: Unread, width: int) -> list[Unread]:
    """Returns a time range cut into pieces at each multiple of `width`."""
    start, end = span
    edges = range(start - start % width, end + 1, width)
    return [(max(edge, start), min(edge + width - 1, end)) for edge in edges]
