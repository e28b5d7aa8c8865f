"""Takes checksums of the samples that a version learned from, as training read them.

They are taken of the sensor's own tags, after exclusions and labeled faults. So it does not matter
by which way a reading changed, and a change that is undone leaves no trace.
"""

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nowlab_models.contract import MAX_WINDOW
from nowlab_models.core.arrays import Ints
from nowlab_models.data import History, LabResult, Rows
from nowlab_models.preprocessing.alignment import PERIOD_ROWS, joined_row, usual_period
from nowlab_storage.clock import SECOND, from_seconds
from nowlab_storage.historian.sample_reader import SampleReader

STRETCH_SAMPLES = 2048  # about the most in one stretch
BATCH_LEAD = 512  # samples before a batch sensor's result
UNLABELED = -1  # in place of a result's key
_MODULUS = 2**32


class Stretch(NamedTuple):
    """The checksum of the samples in one range of time."""

    key: int  # of the result whose sample or batch it holds
    of_source: bool  # its samples are those of a transfer's source
    start: int
    end: int  # included
    joined: bool  # its result had a sample
    checksum: int  # the sum of its samples', so that stretches can be joined without reading


_FORMATS = "<i8", "?", "<i8", "<i8", "?", "<u4"
_STORED = np.dtype(list(zip(Stretch._fields, _FORMATS, strict=True)))
Stretches = np.ndarray  # of records with the fields of a `Stretch`


def unpack_stretches(stored: bytes) -> Stretches:
    """Decodes stored bytes into an array of time ranges, each with its samples' checksum."""
    return np.frombuffer(stored, _STORED)


def list_stretches(stretches: Stretches) -> list[Stretch]:
    """Converts an array of stretch records to a list of `Stretch` tuples."""
    return list(map(Stretch._make, stretches.tolist()))


def is_intact(history: History, stretch: Stretch) -> bool:
    """Says whether the samples now in a time range still match the checksum stored for it."""
    pages = _pages(history, stretch.start, stretch.end)
    return sum(int(_checksums(rows).sum()) for *_, rows in pages) % _MODULUS == stretch.checksum


class RecordedHistory:
    """A `History` that takes checksums of whatever is read, from the very rows that it hands out.

    A read covers the time in which it looked for samples, so late ones show too.
    """

    def __init__(
        self, history: History, until: int, inherited: Stretches, of_source: bool = False
    ) -> None:
        """Wraps a history, to record checksums of the samples that are read through it.

        Times after `until`, and times that the `inherited` stretches cover, are not recorded.
        """
        self._history = history
        self._until = until
        self._of_source = of_source
        self._covered = _CoveredTimes(inherited[inherited["of_source"] == of_source])
        self._taken: list[tuple[Stretch, int]] = []  # each with its number of samples

    def span(self) -> tuple[float, float] | None:
        return self._history.span()

    def batch_ids(self) -> list[str]:
        return self._history.batch_ids()

    def between(self, start: float, end: float, limit: int) -> Rows:
        """Reads up to `limit` samples from `start` to `end`, and records their checksums."""
        rows = self._history.between(start, end, limit)
        if limit > 0:
            self._checksum_new_parts(start, end if len(rows) < limit else rows.times[-1], rows)
        return rows

    def before(self, end: float, count: int) -> Rows:
        """Reads the last `count` samples up to `end`, and records their checksums.

        If there are fewer, the recorded range reaches back as far as `count` samples would, so that
        a backfill there shows as a change.
        """
        rows = self._history.before(end, count)
        if len(rows) < count:  # samples that come from much further back could not matter
            last = min(end, self._until / SECOND)
            self._checksum_new_parts(
                rows.times.min(initial=last - count * usual_period(rows.times)), end, rows
            )
        elif len(rows):
            self._checksum_new_parts(rows.times[0], end, rows)
        return rows

    def batch(self, batch_id: str) -> Rows:
        """Reads one batch's samples, and records checksums of the time range that they span."""
        rows = self._history.batch(batch_id)
        if len(rows):
            self._checksum_new_parts(rows.times[0], rows.times[-1], rows)
        return rows

    def take_results(self, results: Iterable[LabResult], batches: SampleReader | None) -> None:
        """Records a checksum of each lab result's sample, under the result's key.

        A batch sensor passes its reader as `batches`, and the result's whole batch is recorded. A
        result with no sample is recorded too, so that a sample which arrives late shows as a
        change.
        """
        for result in sorted(results, key=lambda one: one.drawn):
            near = self._history.before(result.drawn, PERIOD_ROWS)
            joined, end = joined_row(near.times, result.drawn) >= 0, from_seconds(result.drawn)
            start = from_seconds(near.times[-1]) if joined else end
            own = near.batches[-1] if joined and near.batches is not None else ""
            if batches and (batch := result.batch or own) and (span := batches.batch_span(batch)):
                start, end, joined = min(start, span[0]), max(end, span[1]), True
            self._covered.add(start, end)
            for page in _pages(self._history, start, end):
                self._checksum_range(*page, result.key, joined or result.span > 0)
            if batches:  # no read of a batch says where its samples, or other batches, may yet come
                self.before(result.drawn, BATCH_LEAD)

    def stretches(self) -> Stretches:
        """Returns the recorded checksums by time range, in order, with small neighbours merged."""
        found: list[Stretch] = []
        size = 0
        for one, samples in sorted(self._taken, key=lambda taken: taken[0].start):
            size += samples
            touches = found and found[-1].end + 1 == one.start
            if touches and found[-1].key == one.key == UNLABELED and size <= STRETCH_SAMPLES:
                checksum = (found[-1].checksum + one.checksum) % _MODULUS
                found[-1] = found[-1]._replace(end=one.end, checksum=checksum)
            else:
                found.append(one)
                size = samples
        return np.array(found, _STORED)

    def _checksum_new_parts(self, start: float, end: float, rows: Rows) -> None:
        """Records checksums for the parts of a range just read that have none yet."""
        for span in self._covered.add(from_seconds(start), min(from_seconds(end), self._until)):
            if rows.batches is None:
                self._checksum_range(*span, rows)
                continue
            for page in _pages(self._history, *span):  # other batches may share their times
                self._checksum_range(*page)

    def _checksum_range(
        self, start: int, end: int, rows: Rows, key: int = UNLABELED, joined: bool = True
    ) -> None:
        """Records checksums of a time range, one for about every STRETCH_SAMPLES samples.

        `rows` have all the range's samples, and perhaps others. `key` names the lab result that the
        range belongs to, if any, and `joined` says that this result had a sample.
        """
        times = np.rint(rows.times * SECOND).astype(np.int64)
        first, stop = times.searchsorted([start, end + 1]).tolist()
        times, own = times[first:stop], Rows(rows.times[first:stop], rows.values[first:stop])
        edges = sorted({start, *times[STRETCH_SAMPLES::STRETCH_SAMPLES].tolist(), end + 1})
        checksums, cuts = _checksums(own), times.searchsorted(edges).tolist()
        for (begin, following), (head, tail) in zip(pairwise(edges), pairwise(cuts), strict=True):
            checksum = int(checksums[head:tail].sum()) % _MODULUS
            stretch = Stretch(key, self._of_source, begin, following - 1, joined, checksum)
            self._taken.append((stretch, tail - head))


class _CoveredTimes:
    """A set of time ranges, in order and joined where they touch."""

    def __init__(self, stretches: Stretches) -> None:
        starts, ends = np.sort(stretches["start"]), np.sort(stretches["end"])
        apart = starts[1:] > ends[:-1] + 1
        self._starts: list[int] = [*starts[:1].tolist(), *starts[1:][apart].tolist()]
        self._ends: list[int] = [*ends[:-1][apart].tolist(), *ends[-1:].tolist()]

    def add(self, start: int, end: int) -> list[tuple[int, int]]:
        """Adds a time range to the set, and returns the parts of it that were not in the set."""
        if start > end:
            return []
        met = slice(bisect_left(self._ends, start - 1), bisect_right(self._starts, end + 1))
        starts, ends = self._starts[met], self._ends[met]
        self._starts[met], self._ends[met] = [min([start, *starts])], [max([end, *ends])]
        gaps = zip([start - 1, *ends], [*starts, end + 1], strict=True)
        return [(last + 1, first - 1) for last, first in gaps if last + 1 < first]


def _pages(history: History, start: int, end: int) -> Iterator[tuple[int, int, Rows]]:
    """Reads a time range of samples page by page, and yields (start, end, rows) for each."""
    while start <= end:
        rows, last = history.between(start / SECOND, end / SECOND, MAX_WINDOW), end
        if len(rows) == MAX_WINDOW:
            last = from_seconds(rows.times[-1])
            rows = history.between(start / SECOND, last / SECOND, 2 * MAX_WINDOW)  # of all batches
        yield start, last, rows
        start = last + 1


def _checksums(rows: Rows) -> Ints:
    """Returns each sample's checksum, which is 0 if it has no reading."""
    blank = np.isnan(rows.values)
    cells = np.empty((len(rows), 1 + blank.shape[1]), "<f8")
    cells[:, 0], cells[:, 1:] = rows.times, np.where(blank, np.inf, rows.values)  # NaNs may differ
    samples = cells.view(f"V{cells.itemsize * cells.shape[1]}").ravel().tolist()
    return np.asarray(np.fromiter(map(zlib.crc32, samples), np.int64) * ~blank.all(axis=1))
