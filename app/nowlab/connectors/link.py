"""What every connector does: connect again and again, and report the gaps."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

from nowlab.connectors.election import Election
from nowlab.connectors.settings import LinkSettings
from nowlab.connectors.tasks import Lane, pause
from nowlab.messages.samples import Prediction
from nowlab.services.gateways.events import EventIngest
from nowlab.services.serving.outputs import current_outputs, no_output
from nowlab_storage.clock import now, to_iso
from nowlab_storage.db.database import StorageUnavailableError

FIRST_RETRY_SECONDS = 0.25
LAST_RETRY_SECONDS = 10
READ_SECONDS = 3


class Link(ABC):
    def __init__(
        self, ingest: EventIngest, settings: LinkSettings, sensors: Collection[str]
    ) -> None:
        self.ingest = ingest
        self.label = settings.label
        self.interval = settings.interval.total_seconds()
        self.election = Election(
            ingest.context.database,
            f"connector {self.label}",
            settings.takeover.total_seconds(),
            self.on_election,
        )
        self.served = set(sensors)  # whose operators hear of a gap
        self.reads = Lane("reads", patience=READ_SECONDS)
        self.work = Lane("work")
        self._max_age = settings.fresh_for
        self._gap: tuple[int, str] | None = None

    @abstractmethod
    async def session(self) -> None:
        """Connect, and work until something fails."""

    async def run(self) -> None:
        delay = FIRST_RETRY_SECONDS
        while True:
            began = time.monotonic()
            try:
                await self.session()
            except Exception as error:  # the libraries raise all kinds, and none may end it
                self._open_gap(_explain(error))
            if time.monotonic() - began > LAST_RETRY_SECONDS:
                delay = FIRST_RETRY_SECONDS
            await pause(delay)
            delay = min(2 * delay, LAST_RETRY_SECONDS)

    def on_election(self, won: bool) -> None:
        role = "runs this connector" if won else "stands by; another runs this connector"
        message = f"Replica {self.election.replica} {role}."
        self.note("connector.elected" if won else "connector.standby", None, message)

    def note(self, action: str, sensor: str | None, message: str, **detail: Any) -> None:
        detail = {"about": message, "replica": self.election.replica, **detail}
        self.ingest.incidents.note(self.label, action, sensor, message, **detail)

    def note_for_all(self, action: str, message: str, **detail: Any) -> None:
        sensors: list[str | None] = [*sorted(self.served)]
        for sensor in sensors or [None]:
            self.note(action, sensor, message, **detail)

    def close_gap(self) -> None:
        if self._gap is not None:
            (began, cause), self._gap = self._gap, None
            start, end = to_iso(began), to_iso(now())
            message = f"Not connected from {start} to {end}. {cause}"
            self.note_for_all("connector.gap", message, start=start, end=end)

    async def outputs(self, names: Collection[str] | None) -> dict[str, Prediction]:
        """Never raises for the database's sake: without it, every output is bad."""
        try:
            found = await self.reads.run(current_outputs, self.ingest.context, names, self._max_age)
        except StorageUnavailableError:
            return self.bad_outputs("database_away", "The database is unavailable.")
        if not self.election.sure:
            return self.bad_outputs("database_away", "The database takes no writes.")
        return found

    def bad_outputs(self, code: str, message: str) -> dict[str, Prediction]:
        return {name: no_output(name, code, message) for name in self.served}

    def _open_gap(self, cause: str) -> None:
        self._gap = self._gap or (now(), cause)
        self.note_for_all("connector.lost", cause)


def _explain(error: Exception) -> str:
    if isinstance(error, StorageUnavailableError):
        return f"The database is unavailable: {error}"
    return f"{type(error).__name__}: {str(error) or 'no answer'}"
