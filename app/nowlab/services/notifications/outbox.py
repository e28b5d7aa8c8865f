"""Sends a receiver what it has yet to be told, and records that it has been."""

from collections.abc import Callable, Sequence

from nowlab.services.notifications.letters import Letter, compose
from nowlab_storage.admin import episodes
from nowlab_storage.admin.episodes import Episode
from nowlab_storage.db import leases
from nowlab_storage.db.database import Database

SENDING_SECONDS = 60  # for which another replica leaves a message that is under way alone


class Outbox:
    """Sends one receiver's messages, each under a lease, since the leading replica may change."""

    def __init__(self, database: Database, receiver: str, replica: str, console: str) -> None:
        self._database, self._receiver, self._console = database, receiver, console
        self._lease = f"message to {receiver}", replica
        self._unrecorded: Sequence[Episode] = ()  # sent just as the database went away

    def deliver(self, send: Callable[[Letter], None]) -> bool:
        """Sends one message about all alerts not yet notified, and says if there were any.

        The episodes are then recorded as sent. If `send` raises, they stay due for the next call.
        """
        if self._unrecorded:
            self._record_delivery()
        if not (due := self._claim_due_episodes()):
            return False
        try:
            send(compose(due, self._console))
            self._unrecorded = due
        finally:
            self._record_delivery()
        return True

    def _claim_due_episodes(self) -> list[Episode]:
        """Takes the sole right to send to this receiver, and returns the alerts that are due.

        The list is empty if none is due, or if another replica has the lease.
        """
        with self._database.read() as connection:
            if not episodes.list_due(connection, self._receiver):
                return []
        with self._database.write() as connection:
            if not leases.acquire(connection, *self._lease, SENDING_SECONDS):
                return []
            if not (due := episodes.list_due(connection, self._receiver)):
                leases.release(connection, *self._lease)
            return due

    def _record_delivery(self) -> None:
        """Marks the alerts just sent as delivered, and gives up the right to send."""
        with self._database.write() as connection:
            episodes.record_delivery(connection, self._unrecorded)
            leases.release(connection, *self._lease)
        self._unrecorded = ()
