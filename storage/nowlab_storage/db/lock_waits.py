"""How long a writer waits for a lock that somebody else holds."""

import math
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sqlalchemy.exc import DBAPIError

PATIENT_SECONDS = 30.0  # for work that would be lost: migrations, jobs, imports under way
HURRIED_SECONDS = 3.0  # several times what the largest batch holds a lock for
JAMMED_SECONDS = 0.01  # 512 requests, eight or more at a time, are all answered within a second
JAM_LASTS_SECONDS = 2.0  # longer than a client waits before it sends again
_LOCK_NOT_AVAILABLE = "55P03"  # PostgreSQL's SQLSTATE

# Set while a request is served: its caller would rather be told to send it again than wait.
hurried: ContextVar[bool] = ContextVar("hurried", default=False)


class LockTimeoutError(Exception):
    """Another thread of this process held the write lock for too long."""


class LockWaits:
    """A circuit breaker, so that writers share one wait instead of each waiting in turn.

    Once a hurried writer has waited in vain, the database is jammed. Then only one writer at a time
    waits in full, and the others merely try, so that queues drain and threads stay free.
    """

    def __init__(self) -> None:
        self._jammed_until = -math.inf
        self._probing = threading.Lock()

    @contextmanager
    def allowance(self, patient: bool) -> Iterator[float]:
        """Yields the seconds that the write in this block may wait for a lock.

        A `patient` write, or one outside a request, gets PATIENT_SECONDS. Others get
        HURRIED_SECONDS, and a timeout then marks the database as jammed. While one writer probes
        whether a jam is over, the rest get only JAMMED_SECONDS.
        """
        if patient or not hurried.get():
            yield PATIENT_SECONDS
            return
        probes = time.monotonic() < self._jammed_until and self._probing.acquire(blocking=False)
        if not probes and self._probing.locked():
            yield JAMMED_SECONDS
            return
        try:
            yield HURRIED_SECONDS
        except Exception as error:
            if _timed_out(error):
                self._jammed_until = time.monotonic() + JAM_LASTS_SECONDS
            raise
        finally:
            if probes:
                self._probing.release()

    def end_jam(self) -> None:
        """Resets the circuit breaker, so that writers wait their full time for a lock again."""
        self._jammed_until = -math.inf


def _timed_out(error: Exception) -> bool:
    """Tells whether an error was caused by a timeout while waiting for a database lock."""
    cause = error.__cause__
    if not isinstance(cause, DBAPIError):
        return isinstance(cause, LockTimeoutError)
    busy = getattr(cause.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
    return busy or getattr(cause.orig, "sqlstate", None) == _LOCK_NOT_AVAILABLE
