"""Takes checksums of the samples that a version learned from, as training saw them.

They are taken of the sensor's own tags, after exclusions and labeled faults. So it does not matter
by which way a reading changed, and a change that is undone leaves no trace.
"""

import zlib
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nowlab.services.ingest.retention_needs import KEPT_RESULTS, leading_rows
from nowlab_models.contract import MAX_WINDOW
from nowlab_models.data import FaultLabel, History, LabResult, Rows, SensorSpec
from nowlab_models.preprocessing.alignment import PERIOD_ROWS, joined_row, usual_period
from nowlab_storage.clock import EARLIEST, SECOND, from_seconds
from nowlab_storage.historian.expiry import Span, joined_spans
from nowlab_storage.historian.sample_reader import SampleReader

PIECES = 8  # of a range with over MAX_WINDOW samples, the start of so many equal parts counts
UNLABELED = -1  # in place of a result's key
FAULT = -2


class Stretch(NamedTuple):
    key: int  # of the result that it leads up to
    of_source: bool  # its samples are those of a transfer's source
    start: int
    end: int  # included
    joined: bool  # its result had a sample
    checksum: int


_FORMATS = "<i8", "?", "<i8", "<i8", "?", "<u4"
_STORED = np.dtype(list(zip(Stretch._fields, _FORMATS, strict=True)))


def packed(stretches: Sequence[Stretch]) -> bytes:
    return np.array(stretches, _STORED).tobytes()


def unpacked(stored: bytes) -> list[Stretch]:
    return list(map(Stretch._make, np.frombuffer(stored, _STORED).tolist()))


class StretchReader(NamedTuple):
    """Takes the stretches of one sensor's history."""

    history: History  # as training sees it
    reader: SampleReader
    spec: SensorSpec
    of_source: bool = False

    def of_results(self, results: Sequence[LabResult], done: int = 0) -> Iterator[Stretch]:
        """Take what leads up to each but the first `done`, back to the result before it."""
        drawn = sorted(from_seconds(one.drawn) for one in results[:done])
        times = sorted(one.drawn for one in results)
        recent = times[-KEPT_RESULTS:][0] if times else 0.0  # of older ones few are learned
        for result in sorted(results[done:], key=lambda one: one.drawn):
            end, begin = from_seconds(result.drawn), from_seconds(result.drawn - result.span)
            place = bisect_left(drawn, end)
            after = drawn[place - 1] + 1 if place else EARLIEST
            near = self.history.before(result.drawn, PERIOD_ROWS)
            joined = joined_row(near.times, result.drawn) >= 0
            own = from_seconds(near.times[-1]) if joined else end
            start = min(self._lead(after, begin) if result.drawn >= recent else end, begin, own)
            batch = result.batch or (
                near.batches[-1] if joined and near.batches is not None else ""
            )
            last = end
            if self.spec.batch and batch and (span := self.reader.batch_span(batch)):
                start, last, joined = min(start, span[0]), max(end, span[1]), True
            yield from self._pieces(result.key, start, last, joined or result.span > 0)
            insort(drawn, end)

    def of_fault_labels(self, labels: Iterable[FaultLabel]) -> Iterator[Stretch]:
        for label in labels:
            start = from_seconds(label.start)
            own = self.reader.last(EARLIEST, start, 1).times.tolist()
            yield from self._pieces(FAULT, min([start, *own]), from_seconds(label.end))

    def unlabeled(self) -> Iterator[Stretch]:
        """Take the whole history, for a method that learns from it."""
        if span := self.history.span():
            settled = self.history.before(span[1], PERIOD_ROWS).times[0]  # gateways revise the rest
            yield from self._pieces(UNLABELED, from_seconds(span[0]), from_seconds(settled))

    def beside(self, taken: Sequence[Stretch], read: Iterable[tuple[int, int]]) -> list[Stretch]:
        """Take the parts of these time ranges that no stretch covers yet."""
        covered = joined_spans(Span(one.start, one.end) for one in taken if not one.of_source)
        found: list[Stretch] = []
        for start, end in joined_spans(Span(*one) for one in read if one[0] <= one[1]):
            for one in covered[bisect_left(covered, start, key=lambda one: one.end) :]:
                if one.start > end:
                    break
                if start < one.start:
                    found += self._pieces(UNLABELED, start, one.start - 1)
                start = one.end + 1
            if start <= end:
                found += self._pieces(UNLABELED, start, end)
        return found

    def _lead(self, after: int, time: int) -> int:
        """Find the first sample that training reads before a time, and that retention keeps."""
        count = leading_rows(self.reader, time - 1, self.spec.declared_reach)
        times = self.reader.last(after, time - 1, count).times
        if len(times) == count:
            return int(times[0])
        reach = from_seconds(count * usual_period(times / SECOND))
        return max(after, int(times.min(initial=time - reach)))

    def _pieces(self, key: int, start: int, end: int, joined: bool = True) -> Iterator[Stretch]:
        rows = _read(self.history, start, end, MAX_WINDOW)
        if len(rows) < MAX_WINDOW:
            yield self._stretch(key, start, end, joined, rows)
            return
        for first, following in pairwise(np.linspace(start, end + 1, PIECES + 1, dtype=np.int64)):
            rows, last = _read(self.history, first, following - 1, MAX_WINDOW), following - 1
            if len(rows) == MAX_WINDOW:
                last = from_seconds(rows.times[-1])
                rows = _read(self.history, first, last, 2 * MAX_WINDOW)  # all batches of that time
            yield self._stretch(key, int(first), int(last), joined, rows)

    def _stretch(self, key: int, start: int, end: int, joined: bool, rows: Rows) -> Stretch:
        return Stretch(key, self.of_source, start, end, joined, _checksum(rows))


def is_intact(history: History, stretch: Stretch) -> bool:
    """Tell whether a stretch has the very readings that it had."""
    return _checksum(_read(history, stretch.start, stretch.end, 2 * MAX_WINDOW)) == stretch.checksum


def _read(history: History, start: int, end: int, limit: int) -> Rows:
    return history.between(start / SECOND, end / SECOND, limit)


def _checksum(rows: Rows) -> int:
    blank = np.isnan(rows.values)
    cells = np.c_[rows.times, np.where(blank, np.inf, rows.values)]  # a NaN has many spellings
    return zlib.crc32(cells[~blank.all(axis=1)].astype("<f8").tobytes())
