"""Leader election by a database lease, so that only one replica runs each connector."""

import asyncio
import math
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from nowlab.connectors.tasks import SerialExecutor, pause
from nowlab_storage.db import leases
from nowlab_storage.db.database import Database, StorageUnavailableError

# Fractions of the lease's duration, counted from just before it was requested.
RENEW_AFTER = 0.15
FRESH_FOR = 0.5
VALID_FOR = 0.8
POLL_SECONDS = 0.1


class LeaderElection:
    """Acquires and renews one connector's lease.

    If renewal fails, `lease_fresh` turns false before `lease_valid` does. In between, the leader
    can still mark its outputs bad before another replica takes over.
    """

    def __init__(
        self, database: Database, name: str, seconds: float, on_result: Callable[[bool], None]
    ) -> None:
        self.replica = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self.is_leader: bool | None = None  # the last result, however old
        self._database, self._name, self._seconds = database, name, seconds
        self._on_result = on_result
        self._renewed = -math.inf
        self._executor = SerialExecutor("lease", timeout=FRESH_FOR * seconds)

    @property
    def lease_fresh(self) -> bool:
        """Says whether the lease was renewed recently enough for the leader to go on working."""
        return time.monotonic() < self._renewed + FRESH_FOR * self._seconds

    @property
    def lease_valid(self) -> bool:
        """Says whether the lease is surely still this replica's, so that it may write outputs."""
        return time.monotonic() < self._renewed + VALID_FOR * self._seconds

    async def decided(self) -> None:
        """Waits until this replica knows whether it leads."""
        while self.is_leader is None:
            await pause(POLL_SECONDS)

    async def won(self) -> None:
        """Waits until this replica holds a fresh lease."""
        while not self.lease_fresh:
            await pause(POLL_SECONDS)

    async def lost(self) -> None:
        """Waits until another replica has the lease, however long the database is away."""
        while self.is_leader:
            await pause(POLL_SECONDS)

    async def lapsed(self) -> None:
        """Waits until the lease is no longer fresh, and then raises StorageUnavailableError."""
        while self.lease_fresh:
            await pause(POLL_SECONDS)
        raise StorageUnavailableError("this replica could not renew its lease")

    @asynccontextmanager
    async def campaigning(self) -> AsyncIterator[None]:
        """Keeps acquiring or renewing the lease in the background while the block runs.

        On exit the lease is released, so that another replica need not wait.
        """
        campaign = asyncio.create_task(self._campaign())
        try:
            yield
        finally:
            campaign.cancel()
            self.is_leader, self._renewed = None, -math.inf
            with suppress(StorageUnavailableError):
                await self._executor.run(self._release)

    async def _campaign(self) -> None:
        """Keeps acquiring or renewing the lease, and calls `on_result` when leadership changes."""
        while True:
            asked = time.monotonic()
            with suppress(StorageUnavailableError):
                won = await self._executor.run(self._acquire)
                self._renewed = asked if won else -math.inf
                if won != self.is_leader:
                    self.is_leader = won
                    self._on_result(won)
            await pause(RENEW_AFTER * self._seconds)

    def _acquire(self) -> bool:
        """Takes or renews the lease in the database, and returns whether this replica holds it."""
        with self._database.write() as connection:
            return leases.acquire(connection, self._name, self.replica, self._seconds)

    def _release(self) -> None:
        with self._database.write() as connection:
            leases.release(connection, self._name, self.replica)
