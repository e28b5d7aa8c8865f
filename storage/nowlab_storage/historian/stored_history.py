"""The historian behind the models' `History` interface."""

from collections.abc import Sequence

from nowlab_models.data import Rows
from nowlab_storage.clock import EARLIEST, LATEST, SECOND, from_seconds
from nowlab_storage.historian.sample_reader import SampleReader

MAX_BATCH_ROWS = 200_000


class StoredHistory:
    """Gives models some of a sensor's stored tags within a time range, with times in seconds."""

    def __init__(
        self, reader: SampleReader, slots: Sequence[int], start: int = EARLIEST, end: int = LATEST
    ) -> None:
        self._reader = reader
        self._slots = slots
        self._start = start
        self._end = end

    def span(self) -> tuple[float, float] | None:
        """Returns the times of the first and last sample in seconds, or None if there is none."""
        first = self._reader.first(self._start, self._end, 1)
        last = self._reader.last(self._start, self._end, 1)
        return (int(first.times[0]) / SECOND, int(last.times[0]) / SECOND) if len(first) else None

    def between(self, start: float, end: float, limit: int) -> Rows:
        """Returns the first `limit` samples from `start` to `end`, both included."""
        span = max(from_seconds(start), self._start), min(from_seconds(end), self._end)
        return self._reader.first(*span, int(limit)).rows(self._slots)

    def before(self, end: float, count: int) -> Rows:
        """Returns the last `count` samples up to and including the time `end`."""
        until = min(from_seconds(end), self._end)
        return self._reader.last(self._start, until, int(count)).rows(self._slots)

    def batch_ids(self) -> list[str]:
        """Lists the ids of the batches whose last sample lies in this history's time range."""
        return self._reader.batch_ids(self._start, self._end)

    def batch(self, batch_id: str) -> Rows:
        """Returns a batch's samples that lie in this history's time range."""
        found = self._reader.batch(batch_id, MAX_BATCH_ROWS)
        return found.within(self._start, self._end).rows(self._slots)
