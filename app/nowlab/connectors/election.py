"""Which replica runs a connector."""

import asyncio
import math
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from nowlab.connectors.tasks import Lane, pause
from nowlab_storage.db import leases
from nowlab_storage.db.database import Database, StorageUnavailableError

# Shares of the lease, counted from before it was asked for.
RENEW_AFTER = 0.15
SURE_FOR = 0.5
HELD_FOR = 0.8


class Election:
    """A leader that cannot renew first loses `sure`, and has until `held` ends to say so."""

    def __init__(
        self, database: Database, name: str, seconds: float, on_result: Callable[[bool], None]
    ) -> None:
        self.replica = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self.chosen: bool | None = None  # the database's last word, however old
        self._database, self._name, self._seconds = database, name, seconds
        self._on_result = on_result
        self._renewed = -math.inf
        self._lane = Lane("lease", patience=SURE_FOR * seconds)

    @property
    def sure(self) -> bool:
        return time.monotonic() < self._renewed + SURE_FOR * self._seconds

    @property
    def held(self) -> bool:
        return time.monotonic() < self._renewed + HELD_FOR * self._seconds

    @asynccontextmanager
    async def standing(self) -> AsyncIterator[None]:
        """Stand for election, and step down at the end so that another need not wait."""
        campaign = asyncio.create_task(self._campaign())
        try:
            yield
        finally:
            campaign.cancel()
            self.chosen, self._renewed = None, -math.inf
            with suppress(StorageUnavailableError):
                await self._lane.run(self._release)

    async def _campaign(self) -> None:
        while True:
            asked = time.monotonic()
            with suppress(StorageUnavailableError):
                won = await self._lane.run(self._acquire)
                self._renewed = asked if won else -math.inf
                if won != self.chosen:
                    self.chosen = won
                    self._on_result(won)
            await pause(RENEW_AFTER * self._seconds)

    def _acquire(self) -> bool:
        with self._database.write() as connection:
            return leases.acquire(connection, self._name, self.replica, self._seconds)

    def _release(self) -> None:
        with self._database.write() as connection:
            leases.release(connection, self._name, self.replica)
