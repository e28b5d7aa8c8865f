"""The historian behind the models' `History` interface."""

from collections.abc import Sequence

from nowlab_models.data import Rows
from nowlab_storage.clock import EARLIEST, LATEST, SECOND, from_seconds
from nowlab_storage.historian.sample_reader import SampleReader

MAX_BATCH_ROWS = 200_000


class StoredHistory:
    """Some of a sensor's tags, within a time range."""

    def __init__(
        self, reader: SampleReader, slots: Sequence[int], start: int = EARLIEST, end: int = LATEST
    ) -> None:
        self._reader = reader
        self._slots = slots
        self._start = start
        self._end = end

    def span(self) -> tuple[float, float] | None:
        first = self._reader.first(self._start, self._end, 1)
        last = self._reader.last(self._start, self._end, 1)
        return (int(first.times[0]) / SECOND, int(last.times[0]) / SECOND) if len(first) else None

    def between(self, start: float, end: float, limit: int) -> Rows:
        span = max(from_seconds(start), self._start), min(from_seconds(end), self._end)
        return self._reader.first(*span, int(limit)).rows(self._slots)

    def before(self, end: float, count: int) -> Rows:
        until = min(from_seconds(end), self._end)
        return self._reader.last(self._start, until, int(count)).rows(self._slots)

    def batch_ids(self) -> list[str]:
        return self._reader.batch_ids(self._start, self._end)

    def batch(self, batch_id: str) -> Rows:
        found = self._reader.batch(batch_id, MAX_BATCH_ROWS)
        return found.within(self._start, self._end).rows(self._slots)
