"""The base class of connectors whose source reports changes, and that sample it by the clock."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Collection

from nowlab.connectors.base import Connector
from nowlab.connectors.base_settings import ConnectorSettings
from nowlab.connectors.buffer import SampleBuffer
from nowlab.connectors.tasks import pause, run_until_one_ends
from nowlab.conversion.times import OLDEST
from nowlab.messages.events import Delivery, TagEvent
from nowlab.services.gateways.events import EventIngest
from nowlab_storage.clock import MICROSECOND, SECOND, latest_on_time, now
from nowlab_storage.db.database import StorageUnavailableError

log = logging.getLogger(__name__)

PAST_AT_ONCE = 200  # events; a live sample may have to wait for so many
LAST_SECONDS = 2  # for old readings at a stop, so that there is time to record what is left


class SamplingConnector(Connector):
    """Stores the leader's samples, and keeps them in memory while the database is away."""

    def __init__(
        self,
        ingest: EventIngest,
        settings: ConnectorSettings,
        sensors: Collection[str],
        allowed: Collection[str] | None = None,
    ) -> None:
        """Sets up the queues. Samples may reach only the `allowed` sensors, or all if None."""
        super().__init__(ingest, settings, sensors)
        self.hold = settings.fresh_for // MICROSECOND  # of a sampled reading
        self.stored = asyncio.Event()
        self._step, self._allowed = settings.interval // MICROSECOND, allowed
        self._live, self._past = SampleBuffer(), SampleBuffer()
        self._sampled = asyncio.Event()

    async def run(self) -> None:
        """Runs sessions and stores the queued readings, until cancelled.

        On stopping it stores what it still can, and logs the rest as dropped.
        """
        try:
            await run_until_one_ends(super().run(), self._keep_storing())
        finally:
            await self._store(past_until=time.monotonic() + LAST_SECONDS)
            waiting = len(self._live) + len(self._past)
            self.note_dropped(waiting, "the connector stopped before they were stored")

    async def ticks(self) -> AsyncIterator[int]:
        """Yields each whole multiple of the interval, in UTC microseconds, when that time comes.

        All replicas thus sample at the same times.
        """
        step, tick = self._step, 0
        while True:
            following = (now() // step + 1) * step
            tick = following + step if following == tick else following  # a sleep may end early
            await pause((tick - now()) / SECOND)
            yield tick

    def add(self, events: list[TagEvent]) -> None:
        """Queues a live sample to be stored, if this replica is the leader. Never blocks."""
        self._queue(self._live, events)

    def add_past(self, events: list[TagEvent]) -> None:
        """Queues historical readings in time order, if this replica is the leader.

        They are stored in small chunks between live samples, so that outputs stay fresh.
        """
        events = sorted(events, key=lambda event: event.time)
        for start in range(0, len(events), PAST_AT_ONCE):
            self._queue(self._past, events[start : start + PAST_AT_ONCE])

    def note_dropped(self, count: int, why: str) -> None:
        """Counts and logs that `count` readings were dropped, unless `count` is 0."""
        if count:
            self.health.count("dropped", count)
            self.note_for_each_sensor(
                "connector.dropped", f"Readings were dropped: {why}.", count=count
            )

    def _queue(self, buffer: SampleBuffer, events: list[TagEvent]) -> None:
        """Adds events to a buffer and wakes the storing task. A standby replica discards them."""
        if self.election.is_leader and events:
            self.note_dropped(buffer.add(events), "too many were waiting for the database")
            self._sampled.set()

    async def _keep_storing(self) -> None:
        """Stores the queued readings whenever new ones are added, for ever."""
        while True:
            await self._sampled.wait()
            self._sampled.clear()
            await self._store()

    async def _store(self, past_until: float = math.inf) -> None:
        """Stores the queued live samples, and then the queued historical readings.

        The historical ones stop at the monotonic deadline `past_until`. If the database is
        unavailable, the events stay queued for the next call.
        """
        while self._live or (self._past and time.monotonic() < past_until):
            buffer = self._live or self._past
            events = buffer.take() if buffer is self._live else buffer.take(PAST_AT_ONCE)
            delivery = (
                Delivery(1, events, []) if buffer is self._live else _historical_delivery(events)
            )
            try:
                await self.work.run(self.ingest.take, self.label, self._allowed, delivery)
            except StorageUnavailableError:
                buffer.put_back(events)
                self.note_for_each_sensor("connector.waiting", "Samples waited for the database.")
                return
            except asyncio.CancelledError:
                buffer.put_back(events)
                raise
            except Exception:
                log.exception("%s could not store its samples", self.label)
                self.note_dropped(len(events), "storing them failed; the log has the cause")
            else:
                self.health.count("readings", len(events))
            self.stored.set()


def _historical_delivery(events: list[TagEvent]) -> Delivery:
    """Returns historical readings as a Delivery, ready to be stored.

    Readings dated before 1971 or in the future go into its `misdated` list instead of `events`.
    """
    delivery, usable = Delivery(1, [], []), range(OLDEST, latest_on_time() + 1)
    for event in events:
        (delivery.events if event.time in usable else delivery.misdated).append(event)
    return delivery
