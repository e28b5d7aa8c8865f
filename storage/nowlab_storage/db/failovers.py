"""Notices that another PostgreSQL server answers, which may lack the newest commits."""

import math
import time
from collections.abc import Callable

from sqlalchemy import Connection, func, select

from nowlab_storage.db.prepared import Prepared

# Shorter than a failover, so that the first request after one always looks.
CHECK_SECONDS = 0.1

_STARTED = Prepared(select(func.pg_postmaster_start_time()))


class FailoverWatch:
    """Notices that the database server has been replaced or restarted.

    It asks the server, since behind a pooler no connection need break.
    """

    def __init__(self, on_failover: Callable[[], None]) -> None:
        self._on_failover = on_failover
        self._started: object = None
        self._checked_at = -math.inf

    def check(self, connection: Connection) -> None:
        """Calls `on_failover` if the server has failed over or restarted since the last check."""
        present = time.monotonic()
        if connection.dialect.name == "sqlite" or present - self._checked_at < CHECK_SECONDS:
            return
        [(started,)] = _STARTED.fetch(connection, {})
        if self._started not in (None, started):
            self._on_failover()
        self._started, self._checked_at = started, present
