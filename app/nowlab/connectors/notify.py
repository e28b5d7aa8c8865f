"""The connector that tells one receiver of trouble, and of its end."""

import asyncio
import math
import random
import socket
import threading
import time
from collections.abc import AsyncIterator

from nowlab.connectors.base import CheckLine, ExclusiveConnector
from nowlab.connectors.receiver import DeliveryError, Receiver
from nowlab.connectors.settings import NotifySettings
from nowlab.connectors.tasks import SerialExecutor, pause, run_until_one_ends
from nowlab.services.context import ServiceContext
from nowlab.services.gateways.events import EventIngest
from nowlab.services.notifications.conditions import SiteSurvey, survey
from nowlab.services.notifications.episodes import Subscription, advance
from nowlab.services.notifications.letters import Letter
from nowlab.services.notifications.outbox import Outbox
from nowlab.settings import Settings

IDLE_SHARE = 10  # a large site is surveyed less often, to leave the other connectors their time
GATHER_SECONDS = 60  # between messages, so that a storm comes in a few
LAST_RETRY_SECONDS = 300


class Lookout:
    """Surveys the site for all the receivers of a process."""

    def __init__(self) -> None:
        self._last, self._taken, self._cost = SiteSurvey(), -math.inf, 0.0
        self._lock = threading.Lock()

    def look(self, context: ServiceContext, max_age: float) -> tuple[SiteSurvey, float]:
        """Returns the site's current problems (a survey), and the monotonic time they were found.

        The result is cached for `max_age` seconds, or IDLE_SHARE times its CPU time if longer.
        """
        with self._lock:
            if time.monotonic() - self._taken > max(max_age, IDLE_SHARE * self._cost):
                began = time.thread_time()
                self._last = survey(context)
                self._taken, self._cost = time.monotonic(), time.thread_time() - began
            return self._last, self._taken


class Notifier(ExclusiveConnector):
    """Sends notifications of the site's troubles to one receiver, such as a mailbox.

    Each receiver has its own leader and thread, so one that is down delays no other.
    """

    def __init__(
        self, settings: NotifySettings, receiver: Receiver, lookout: Lookout, ingest: EventIngest
    ) -> None:
        super().__init__(ingest, settings, ())
        self._receiver, self._lookout = receiver, lookout
        after, clear_after = settings.after.total_seconds(), settings.clear_after.total_seconds()
        self._wanted = Subscription(
            self.label, after, clear_after, settings.kinds, settings.sensors
        )
        self._console = console = (settings.link or _own_address()).rstrip("/") + "/"
        self._outbox = Outbox(ingest.context.database, self.label, self.election.replica, console)
        self._sending = SerialExecutor("sending")
        self._looked = asyncio.Event()

    async def lead(self) -> None:
        """Watches for troubles and sends notifications, until an error or the lease lapses."""
        self.close_gap()
        await run_until_one_ends(self.election.lapsed(), self._watch(), self._deliver())

    async def check(self) -> AsyncIterator[CheckLine]:
        """Yields which kinds of trouble would be notified, without contacting the receiver."""
        kinds = ", ".join(self._wanted.kinds or ["every kind of trouble"])
        yield CheckLine(f"It would tell of {kinds}, with links to {self._console}")
        yield CheckLine("Its server was not tried. To send a message, run nowlab connectors test.")

    async def _watch(self) -> None:
        """Surveys the site about once an interval, and updates this receiver's list of troubles."""
        context, last = self.ingest.context, math.inf
        while True:
            found, taken = await self.work.run(self._lookout.look, context, self.interval / 2)
            if taken != last:
                elapsed, last = max(taken - last, 0.0), taken
                await self.work.run(advance, context.database, self._wanted, found, elapsed)
            for name in set(self._wanted.sensors or ()).difference(found.sensor_names.values()):
                self.note("connector.problem", None, f"The sensor {name!r} does not exist.")
            self._looked.set()
            # In step with the samples, it could always see the same side of a flicker.
            await pause(self.interval * random.uniform(0.5, 1.5))

    async def _deliver(self) -> None:
        """Sends the outbox's messages after each survey, with growing pauses while that fails."""
        delay = self.interval
        while True:
            await self._looked.wait()
            self._looked.clear()
            try:
                sent = await self._sending.run(self._outbox.deliver, self._send)
            except DeliveryError as error:
                self.open_gap(str(error))
                await pause(delay)
                delay = min(2 * delay, LAST_RETRY_SECONDS)
            else:
                self.close_gap()
                delay = self.interval
                await pause(min(self._wanted.after, GATHER_SECONDS) if sent else 0)

    def _send(self, letter: Letter) -> None:
        """Sends one notification and counts it, and logs a problem if some recipients missed it."""
        if unreached := self._receiver.send(letter):
            self.note("connector.problem", None, unreached)
        self.health.count("messages")


def _own_address() -> str:
    """Returns the URL at which `nowlab serve` listens, with the host's name for a wildcard.

    `serve` passes these settings on to its connectors.
    """
    settings = Settings()
    host = socket.gethostname() if settings.host in ("0.0.0.0", "::") else settings.host
    return settings.address(host)
