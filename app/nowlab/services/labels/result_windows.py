"""Splits a sensor's results into the training window and the earlier ones.

The window is the newest thousand or two, which every job and every new result reads. The earlier
ones feed only a model's archive, so only a job reads them, and only when it must.
"""

import hashlib
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection

from nowlab.services.labels.training_labels import digest, usable_among
from nowlab.services.sensor import Sensor
from nowlab_models.data import LabResult
from nowlab_models.preprocessing.labels import Labels
from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.labels import exclusions, fault_labels
from nowlab_storage.labels.arrivals import Arrivals
from nowlab_storage.labels.results import ResultPlace, StoredResult

# Results leave the window a step at a time, since each step means training from nothing.
WINDOW_RESULTS = 2000
WINDOW_STEP = 1000
EARLIER_RESULTS = 200_000  # at most; still older ones are not learned
SPARE_RESULTS = 100  # that may come before a job has moved the window
PAGE_RESULTS = 2000

TimeSpan = tuple[int, int]
ALL_TIME = EARLIEST, LATEST


@dataclass(frozen=True)
class ResultWindow:
    """The results that training takes from one time range. Earlier ones are read on demand."""

    sensor: Sensor
    arrivals: Arrivals
    stored: list[StoredResult]  # in the order they became known
    results: list[LabResult]  # the usable ones among those
    before: int  # how many stored results are earlier
    last_key: int  # of all of them
    # These are taken before any earlier result is read, and only if there are some.
    stamp: str = ""  # it stays the same for as long as nothing may have changed the usable ones
    removed: int = 0  # how many of the sensor's results have ever been deleted

    @property
    def start(self) -> ResultPlace | None:
        """Returns the first result's position in the order in which results became known.

        It is None if there are no results before the window.
        """
        return self.stored[0].place if self.before else None

    @cached_property
    def earlier(self) -> list[LabResult]:
        """Reads and caches the usable lab results that are too old for the training window."""
        connection = self.arrivals.connection
        pages = [usable_among(connection, self.sensor, page) for page in self.earlier_pages()]
        return [result for page in reversed(pages) for result in page]

    @property
    def has_read_earlier(self) -> bool:
        """Says whether `earlier` has already been read from the database."""
        return "earlier" in vars(self)

    def earlier_pages(self) -> Iterator[list[StoredResult]]:
        """Yields up to EARLIER_RESULTS stored results before the window, newest page first."""
        place, left = self.start, EARLIER_RESULTS
        while place and left and (page := self.arrivals.newest(min(PAGE_RESULTS, left), place)):
            yield page
            place, left = page[0].place, left - len(page)

    @cached_property
    def earlier_digest(self) -> str:
        """Returns a SHA-256 digest of the usable results before the window, reading them first."""
        labels = Labels.of(self.earlier)
        return hashlib.sha256(labels.keys.tobytes() + labels.table.tobytes()).hexdigest()


class TrainingResults:
    """Reads a sensor's newest results once, for all its methods and versions."""

    def __init__(self, connection: Connection, sensor: Sensor, last_key: int | None = None) -> None:
        """Reads nothing yet. With `last_key`, results entered after that key will be ignored."""
        self._connection = connection
        self._sensor = sensor
        self._last_key = last_key
        self._read: dict[TimeSpan, tuple[list[StoredResult], list[LabResult]]] = {}
        self._windows: dict[TimeSpan, ResultWindow] = {}

    def newest(
        self, span: TimeSpan = ALL_TIME, start: ResultPlace | None = None
    ) -> list[LabResult]:
        """Returns the newest results of a time range that training may use.

        With `start`, it leaves out the results that became known before that position.
        """
        stored, usable = self._newest(span)
        passed = bisect_left(stored, start, key=lambda one: one.place) if start else 0
        older = {one.key for one in stored[:passed]}
        return [one for one in usable if one.key not in older] if older else usable

    def window(self, span: TimeSpan = ALL_TIME) -> ResultWindow:
        """Returns the window of newest results that training takes from a time range, cached.

        It counts all results, so only jobs call it.
        """
        if span not in self._windows:
            self._windows[span] = self._window(span)
        return self._windows[span]

    @cached_property
    def periods_digest(self) -> str:
        """Returns a digest of the exclusions and fault labels, which keep results from training."""
        connection, sensor_id = self._connection, self._sensor.id
        excluded = exclusions.list_all(connection, sensor_id)
        return digest([*excluded, *fault_labels.list_all(connection, sensor_id)])

    def _window(self, span: TimeSpan) -> ResultWindow:
        """Builds the training window of a time range: the newest results, up to WINDOW_RESULTS.

        Older results are cut off in multiples of WINDOW_STEP, as few as possible. The window's
        `stamp` is a digest that changes whenever the usable results before the window may have.
        """
        (stored, usable), arrivals, sensor = self._newest(span), self._arrivals(span), self._sensor
        keys = [one.key for one in stored]
        if len(stored) <= WINDOW_RESULTS:
            return ResultWindow(sensor, arrivals, stored, usable, 0, max(keys, default=0))
        older, edits = arrivals.count_before(stored[0].place), sensor.result_edits(self._connection)
        excess = older.results + len(stored) - WINDOW_RESULTS
        before = excess + -excess % WINDOW_STEP
        first, last_key = before - older.results, max(older.last_key, *keys)
        start = stored[first].place
        basis = [
            start,
            before,
            max([older.last_key, *keys[:first]]),
            list(edits.revised_since(0, 1).values()),
            self.periods_digest,
            sensor.state.settings_revision,
            min(sensor.last_sample or EARLIEST, start.known),  # results wait for their samples
        ]
        own, removed = self.newest(span, start), edits.count_removed()
        return ResultWindow(
            sensor, arrivals, stored[first:], own, before, last_key, digest(basis), removed
        )

    def _arrivals(self, span: TimeSpan) -> Arrivals:
        """Returns a reader of the target's results in a range, in the order they became known."""
        owner = self._sensor.id, self._sensor.settings.target_key
        return Arrivals(self._connection, *owner, span, self._last_key)

    def _newest(self, span: TimeSpan) -> tuple[list[StoredResult], list[LabResult]]:
        """Returns a range's newest stored results, and the usable ones among them, both cached."""
        if span not in self._read:
            stored = self._arrivals(span).newest(WINDOW_RESULTS + SPARE_RESULTS)
            self._read[span] = stored, usable_among(self._connection, self._sensor, stored)
        return self._read[span]
