"""The base class of connectors: reconnection with back-off, leader election and incidents."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection
from typing import Any, NamedTuple

from nowlab.connectors.base_settings import ConnectorSettings
from nowlab.connectors.election import LeaderElection
from nowlab.connectors.health import ConnectorHealth
from nowlab.connectors.tasks import SerialExecutor, pause
from nowlab.messages.samples import Prediction
from nowlab.runtime.tls_failures import tls_failure
from nowlab.services.gateways.events import EventIngest
from nowlab.services.serving.outputs import current_outputs, no_output
from nowlab.services.sources.contract import SourceError
from nowlab_models.reasons import Code
from nowlab_storage.admin.connector_states import lease_name
from nowlab_storage.clock import now, to_iso
from nowlab_storage.db.database import StorageUnavailableError

FIRST_RETRY_SECONDS = 0.25
LAST_RETRY_SECONDS = 10
READ_SECONDS = 3
_NO_TROUBLE = "connector.elected", "connector.standby", "connector.gap"


class CheckLine(NamedTuple):
    """One thing that `nowlab connect --check` has found."""

    text: str
    ok: bool = True


class Connector(ABC):
    """A client of one outside system, which reconnects after failures and logs its outages."""

    def __init__(
        self, ingest: EventIngest, settings: ConnectorSettings, sensors: Collection[str]
    ) -> None:
        self.ingest = ingest
        self.label = settings.label
        self.interval = settings.interval.total_seconds()
        self.election = LeaderElection(
            ingest.context.database,
            lease_name(self.label),
            settings.takeover.total_seconds(),
            self.on_election,
        )
        self.health = ConnectorHealth(self.label, settings.kind, self.election)
        self.served = set(sensors)  # the sensors whose audit logs record a gap
        self.reads = SerialExecutor("reads", timeout=READ_SECONDS)
        self.work = SerialExecutor("work")
        self._max_age = settings.fresh_for
        self._gap: tuple[int, str] | None = None

    @abstractmethod
    async def session(self) -> None:
        """Connects, and works until something fails. `run` then starts a new session."""

    @abstractmethod
    def check(self) -> AsyncIterator[CheckLine]:
        """Tries the server, and yields lines on what the connector would read and write.

        Nothing is stored or sent.
        """

    async def run(self) -> None:
        """Runs one session after another for ever, and records each failure as an outage.

        The pause between sessions doubles, and is reset once a session has lasted a while.
        """
        delay = FIRST_RETRY_SECONDS
        while True:
            began = time.monotonic()
            try:
                await self.session()
            except Exception as error:  # the libraries raise all kinds, and none may end it
                self.open_gap(explain(error))
            if time.monotonic() - began > LAST_RETRY_SECONDS:
                delay = FIRST_RETRY_SECONDS
            await pause(delay)
            delay = min(2 * delay, LAST_RETRY_SECONDS)

    def on_election(self, won: bool) -> None:
        """Logs that this replica has become the leader or, if it has not `won`, a standby."""
        role = "runs this connector" if won else "stands by; another runs this connector"
        message = f"Replica {self.election.replica} {role}."
        self.note("connector.elected" if won else "connector.standby", None, message)

    def note(self, action: str, sensor: str | None, message: str, **detail: Any) -> None:
        """Records an incident for the log and the audit log, without blocking.

        An incident that means trouble also becomes the connector's last error.
        """
        if action not in _NO_TROUBLE:
            self.health.note_error(message)
        detail = {"about": message, "replica": self.election.replica, **detail}
        self.ingest.incidents.note(self.label, action, sensor, message, **detail)

    def note_for(self, sensors: Collection[str], action: str, message: str, **detail: Any) -> None:
        """Records an incident for each of the sensors or, if there are none, once for admins."""
        names: list[str | None] = [*sorted(sensors)]
        for sensor in names or [None]:
            self.note(action, sensor, message, **detail)

    def note_for_each_sensor(self, action: str, message: str, **detail: Any) -> None:
        """Records an incident for each sensor that this connector serves."""
        self.note_for(self.served, action, message, **detail)

    def close_gap(self) -> None:
        """Marks the connector as working again, and logs the start and end of any outage (gap)."""
        self.health.failing = False
        if self._gap is not None:
            (began, cause), self._gap = self._gap, None
            start, end = to_iso(began), to_iso(now())
            message = f"Not connected from {start} to {end}. {cause}"
            self.note_for_each_sensor("connector.gap", message, start=start, end=end)

    async def outputs(self, names: Collection[str] | None) -> dict[str, Prediction]:
        """Returns the current estimates of the named sensors (all, for None), by sensor.

        If the database is unavailable or the lease is not fresh, every served sensor gets a bad
        estimate instead.
        """
        try:
            found = await self.reads.run(current_outputs, self.ingest.context, names, self._max_age)
        except StorageUnavailableError:
            return self.bad_outputs(Code.DATABASE_AWAY, "The database is unavailable.")
        if not self.election.lease_fresh:
            return self.bad_outputs(Code.DATABASE_AWAY, "The database takes no writes.")
        return found

    def bad_outputs(self, code: Code, message: str) -> dict[str, Prediction]:
        """Returns a bad estimate with the given reason for each served sensor, by name."""
        return {name: no_output(name, code, message) for name in self.served}

    def open_gap(self, cause: str) -> None:
        """Marks the connector as failing and logs the cause. The outage lasts until `close_gap`."""
        self._gap = self._gap or (now(), cause)
        self.health.failing = True
        self.health.count("failures")
        self.note_for_each_sensor("connector.lost", cause)


class ExclusiveConnector(Connector):
    """A connector of which only the leader has a session."""

    @abstractmethod
    async def lead(self) -> None:
        """Connects as the leader, and works until something fails or the lease lapses."""

    async def session(self) -> None:
        """Competes for the lease, waits until this replica is the leader, and then runs `lead`."""
        async with self.election.campaigning():
            await self.election.won()
            await self.lead()

    def on_election(self, won: bool) -> None:
        """Logs the election's result, and ends any recorded outage if another replica leads.

        A standby never connects, so nothing else would stop it from counting as failing.
        """
        super().on_election(won)
        if not won:
            self.close_gap()


def explain(error: Exception) -> str:
    """Returns a message for the log and the user about an error in a session or a check."""
    if refusal := tls_failure(error, "ca_file"):
        return refusal
    if isinstance(error, SourceError):
        return str(error)
    if isinstance(error, StorageUnavailableError):
        return f"The database is unavailable: {error}"
    return f"{type(error).__name__}: {str(error) or 'no answer'}"
