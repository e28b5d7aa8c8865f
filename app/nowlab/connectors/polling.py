"""The base class of connectors that poll sources of readings and of lab results."""

import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Sequence
from functools import partial
from typing import Any

from nowlab.connectors.base import CheckLine, ExclusiveConnector
from nowlab.connectors.polling_settings import PollingSettings
from nowlab.connectors.tasks import on_own_thread, pause, run_until_one_ends
from nowlab.errors import RefusalError
from nowlab.services.gateways.events import EventIngest
from nowlab.services.sources.contract import ReadingSource, SourceAwayError, SourceError
from nowlab.services.sources.fetching import HistoryFetcher
from nowlab.services.sources.polling import ReadingPoller, Taken
from nowlab.services.sources.result_polling import ResultPoller, ResultSource
from nowlab.services.sources.trials import try_readings, try_results
from nowlab_storage.historian import source_places

IDLE_SECONDS = 1.0  # between looks for a fetch that was asked for
NAMED_BAD_ROWS = 10  # of one read; all are counted


class PollingConnector(ExclusiveConnector):
    """A connector that polls sources of readings and of lab results once an interval.

    Readings and results are read side by side, so that a slow LIMS delays no estimate.
    """

    def __init__(
        self,
        ingest: EventIngest,
        settings: PollingSettings,
        readings: Sequence[ReadingSource],
        results: Sequence[ResultSource] = (),
    ) -> None:
        named = [*(settings.sensors or ()), *(one.sensor for one in results)]
        super().__init__(ingest, settings, named)
        self._readings = readings
        self.pollers = {one.name: ReadingPoller(ingest, one, self.label) for one in readings}
        self.fetchers = {one.name: HistoryFetcher(ingest, one, self.label) for one in readings}
        self.use_results(results)
        self._failed: set[str] = set()  # the jobs whose last try failed
        self._resting: set[str] = set()  # the sources that have failed since the last tick
        # A session's last call may outlive it. The next session's waits for that.
        self._turns = {"readings": threading.Lock(), "results": threading.Lock()}

    def use_results(self, results: Sequence[ResultSource]) -> None:
        """Replaces the sources of lab results, and makes a poller for each."""
        self._results = results
        self.result_pollers = {one.name: ResultPoller(self.ingest.context, one) for one in results}

    def other_jobs(self) -> list[Coroutine[Any, Any, None]]:
        """Returns the jobs that a subclass's leader runs beside the polls, such as writing."""
        return []

    async def lead(self) -> None:
        """Registers the sources, then polls them until an error or until the lease lapses."""
        await self.work.run(self.register)
        jobs = self._poll_readings(), self._poll_results(), self.election.lapsed()
        await run_until_one_ends(*jobs, *self.other_jobs())

    def register(self) -> None:
        """Lists this connector's sources in the database, so that users can fetch from them."""
        with self.ingest.context.database.write() as connection:
            source_places.register(connection, self.label, "readings", self.pollers.keys())
            source_places.register(connection, self.label, "results", self.result_pollers.keys())

    async def _poll_readings(self) -> None:
        """Polls each source of readings once an interval, and fetches history between polls."""
        next_poll, fetching = 0.0, False
        while True:
            if (
                time.time() >= next_poll or next_poll > time.time() + self.interval
            ):  # or the clock went back
                next_poll, self._resting = self._next_tick(), set()
                for name, poller in self.pollers.items():
                    await self._attempt("readings", name, None, poller.poll)
            was_fetching, fetching = fetching, await self._fetch_a_piece()
            if was_fetching and not fetching and not self._resting:
                next_poll = 0.0  # an asset may have waited for it
            await pause(0 if fetching else min(IDLE_SECONDS, next_poll - time.time()))

    async def _fetch_a_piece(self) -> bool:
        """Imports the next piece of a running fetch of history, and returns whether there was one.

        A source that has failed since the last poll began is skipped.
        """
        for name, fetcher in self.fetchers.items():
            if name not in self._resting and await self._attempt(
                "readings", name, None, fetcher.step
            ):
                return True
        return False

    async def _poll_results(self) -> None:
        """Polls each source of lab results once an interval, for ever."""
        while True:
            next_poll = self._next_tick()
            for source in self._results:
                poller = self.result_pollers[source.name]
                await self._attempt("results", source.name, source.sensor, poller.poll)
            await pause(min(next_poll - time.time(), self.interval))

    def _next_tick(self) -> float:
        """Returns the next whole multiple of the interval, in seconds since 1970."""
        return (math.floor(time.time() / self.interval) + 1) * self.interval

    async def _attempt(
        self, kind: str, name: str, sensor: str | None, read: Callable[[], Taken | None]
    ) -> bool:
        """Calls `read` on a thread to import from the source `name`, and records the outcome.

        Returns False if `read` failed or returned None. `kind` is "readings" or "results". Problems
        are logged for `sensor`, or else for all served sensors. A source's error is only recorded,
        unless its server is unreachable: that ends the session.
        """

        def in_turn() -> Taken | None:
            """Calls `read` once any earlier read of the same kind has finished."""
            with self._turns[kind]:
                return read()

        sensors = [sensor] if sensor else self.served
        try:
            taken = await on_own_thread(in_turn)
        except SourceAwayError:
            raise
        except (SourceError, RefusalError) as error:
            self._resting.add(name)
            self.note_outcome(name, sensors, error)
            return False
        if taken is None:
            return False
        self.note_outcome(name, sensors, None)
        self.health.count(kind, taken.stored)
        self.health.count("bad rows", taken.bad_rows.total())
        for why, count in taken.bad_rows.most_common(NAMED_BAD_ROWS):
            self.note_for(sensors, "connector.refused", why, count=count)
        for problem in taken.problems[:NAMED_BAD_ROWS]:
            self.note_for(sensors, "connector.problem", problem)
        return True

    def note_outcome(self, job: str, sensors: Collection[str], error: Exception | None) -> None:
        """Records that a job succeeded (`error` is None), or logs its error for the sensors.

        The connector counts as failing while the last try of any job has failed.
        """
        if error is None:
            self._failed.discard(job)
            self.close_gap()
        else:
            self._failed.add(job)
            about = "" if job == self.label else f"{job}: "
            self.note_for(sensors, "connector.problem", f"{about}{error}")
        self.health.failing = bool(self._failed)

    async def check(self) -> AsyncIterator[CheckLine]:
        """Tries a read from each source without storing anything, and yields the findings."""
        trials = [partial(try_readings, self.ingest, one) for one in self._readings]
        trials += [partial(try_results, self.ingest.context, one) for one in self._results]
        for trial in trials:
            try:
                for text, ok in await on_own_thread(trial):
                    yield CheckLine(text, ok)
            except SourceAwayError:
                raise
            except SourceError as error:
                yield CheckLine(f"{trial.args[1].name}: {error}", ok=False)
