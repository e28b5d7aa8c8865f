"""Whether the database takes writes, and how many job workers are alive.

Anybody may ask, so the work is shared and rationed.
"""

import asyncio
import math
import socket
import time
from concurrent.futures import Future, ThreadPoolExecutor

from nowlab_storage.db import leases, workers
from nowlab_storage.db.database import Database, StorageUnavailableError

FRESH_SECONDS = 0.25
PATIENCE_SECONDS = 4.0


class WriteProbe:
    """Tests whether the database commits a write. Use it only from the event loop."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._thread = ThreadPoolExecutor(1, "probe")
        self._outcome: Future[int | str] | None = None
        self._finished = -math.inf

    async def check(self) -> int:
        """Tests that the database takes writes, and returns the number of live job workers.

        Raises StorageUnavailableError if the write fails or takes too long. Callers share one test
        write, whose outcome is reused for FRESH_SECONDS.
        """
        stale = time.monotonic() - self._finished > FRESH_SECONDS
        if self._outcome is None or (self._outcome.done() and stale):
            self._outcome = self._thread.submit(self._write)
        probe = asyncio.wrap_future(self._outcome)
        await asyncio.wait([probe], timeout=PATIENCE_SECONDS)
        outcome = probe.result() if probe.done() else "a test write has not finished"
        if isinstance(outcome, str):
            raise StorageUnavailableError(outcome)
        return outcome

    def _write(self) -> int | str:
        """Commits a write, and returns the number of live workers, or else the error's text.

        A read would not do, since a full disk or a standby still reads.
        """
        try:
            with self._database.write() as connection:
                leases.acquire(connection, "readiness", socket.gethostname(), seconds=0)
                return workers.count_alive(connection)
        except StorageUnavailableError as error:
            return str(error) or type(error).__name__
        finally:
            self._finished = time.monotonic()
