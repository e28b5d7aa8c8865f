"""Whether the database takes writes. Anybody may ask, so the work is shared and rationed."""

import asyncio
import math
import socket
import time
from concurrent.futures import Future, ThreadPoolExecutor

from nowlab_storage.db import leases
from nowlab_storage.db.database import Database, StorageUnavailableError

FRESH_SECONDS = 0.25
PATIENCE_SECONDS = 4.0


class WriteProbe:
    """For the event loop only."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._thread = ThreadPoolExecutor(1, "probe")
        self._fault: Future[str | None] | None = None
        self._finished = -math.inf

    async def check(self) -> None:
        stale = time.monotonic() - self._finished > FRESH_SECONDS
        if self._fault is None or (self._fault.done() and stale):
            self._fault = self._thread.submit(self._write)
        probe = asyncio.wrap_future(self._fault)
        await asyncio.wait([probe], timeout=PATIENCE_SECONDS)
        if fault := probe.result() if probe.done() else "a test write has not finished":
            raise StorageUnavailableError(fault)

    def _write(self) -> str | None:
        """A full disk or a standby still answers reads, so only a commit proves anything."""
        try:
            with self._database.write() as connection:
                leases.acquire(connection, "readiness", socket.gethostname(), seconds=0)
        except StorageUnavailableError as error:
            return str(error) or type(error).__name__
        finally:
            self._finished = time.monotonic()
        return None
