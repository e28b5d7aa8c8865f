"""Keeps each connector's state, last error and counts in the database, for all to see."""

import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from nowlab.connectors.election import LeaderElection
from nowlab.connectors.tasks import SerialExecutor, pause
from nowlab_storage.admin import connector_states
from nowlab_storage.admin.connector_states import Activity, ConnectorState, lease_name
from nowlab_storage.clock import now
from nowlab_storage.db import leases
from nowlab_storage.db.database import Database, StorageUnavailableError

REPORT_SECONDS = 2.0
MAX_ERROR_LENGTH = 500


class ConnectorHealth:
    """What one replica knows of one connector. Any thread may add to it, and nothing blocks."""

    def __init__(self, name: str, kind: str, election: LeaderElection) -> None:
        self.name, self.kind, self.election = name, kind, election
        self.failing = False
        self._error: tuple[str | None, int | None] = None, None
        self._counts: Counter[str] = Counter()  # since the last report
        self._lock = threading.Lock()

    def count(self, what: str, number: int = 1) -> None:
        """Adds `number` to the counter that users see under the name `what`, such as "readings"."""
        with self._lock:
            self._counts[what] += number

    def note_error(self, message: str) -> None:
        """Keeps a message, shortened and made safe to store, as the last error, with the time."""
        printable = message[:MAX_ERROR_LENGTH].replace("\0", "").encode(errors="replace").decode()
        self._error = printable, now()

    def news(self, file: str, present: int) -> ConnectorState:
        """Returns the connector's state to report, with the error and counts since the last report.

        `file` is the settings file's path, and `present` the database's current time.
        """
        working: Activity = "running" if self.election.is_leader else "starting"
        state: Activity = "failing" if self.failing else working
        with self._lock:
            counts = +self._counts
        replica = self.election.replica
        return ConnectorState(
            self.name, self.kind, file, replica, state, present, present, *self._error, counts
        )

    def reported(self, news: ConnectorState) -> None:
        """Subtracts the counts that were just reported in `news`, and clears the reported error.

        Counts and errors that came after that report are kept for the next one.
        """
        with self._lock:
            self._counts.subtract(news.counts)
        if self._error == (news.last_error, news.last_error_at):
            self._error = None, None


class HealthReporter:
    """Writes the health of this process's connectors to the database.

    The leader reports for a connector. While a connector has no leader, any replica may.
    """

    def __init__(self, database: Database, file: str, own: Sequence[ConnectorHealth]) -> None:
        self._database, self._file, self._own = database, file, own
        self._reporting = threading.Lock()

    async def keep_reporting(self) -> None:
        """Delists removed connectors once, then stores the connectors' states every few seconds."""
        executor = SerialExecutor("health")
        with suppress(StorageUnavailableError):
            await executor.run(self._forget_removed)
        while True:
            with suppress(StorageUnavailableError):
                await executor.run(self._report)
            await pause(REPORT_SECONDS)

    def report_stop(self) -> None:
        """Stores a last report, and marks this process's connectors as stopped."""
        self._report(stopping=True)

    def _report(self, stopping: bool = False) -> None:
        """Stores the state of each connector that this replica leads, or that has no leader."""
        with self._reporting:
            with self._database.write() as connection:
                present, taken = leases.shared_now(connection), leases.list_taken(connection)
                reports = [
                    (one, one.news(self._file, present))
                    for one in sorted(self._own, key=lambda one: one.name)  # one order of locks
                    if one.election.is_leader or lease_name(one.name) not in taken
                ]
                for _, news in reports:
                    connector_states.report(connection, news)
                if stopping:
                    replicas = [one.election.replica for one in self._own]
                    connector_states.mark_stopped(connection, replicas)
            for health, news in reports:
                health.reported(news)

    def _forget_removed(self) -> None:
        """Deletes the stored states of stopped connectors that the settings file no longer has."""
        names = {one.name for one in self._own}
        with self._database.write() as connection:
            for one in connector_states.list_all(connection):
                if one.file == self._file and one.state == "stopped" and one.name not in names:
                    connector_states.forget(connection, one.name)
