"""Writes trouble with samples, gateways and connectors to the audit log, without flooding it."""

import logging
import threading
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from nowlab_storage.admin import audit
from nowlab_storage.db.database import Database

log = logging.getLogger(__name__)

QUIET_SECONDS = 300
MAX_SUBJECTS = 2000


class _Subject(NamedTuple):
    actor: str
    action: str
    sensor: str | None
    about: str


@dataclass(frozen=True)
class _Occurrences:
    count: int
    detail: dict[str, Any]


class Incidents:
    """Writes trouble to the audit log at once, and its repeats as one count after a quiet time."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._pending: dict[_Subject, _Occurrences] = {}
        self._quiet: dict[_Subject, float] = {}
        self._lock = threading.Lock()

    def note(
        self,
        actor: str,
        action: str,
        sensor: str | None,
        message: str,
        about: str = "",
        count: int = 1,
        **detail: Any,
    ) -> None:
        """Queues an incident for the next `flush`.

        Incidents with the same actor, action, sensor and `about` become one entry, with the sum of
        their counts and the last message.
        """
        message = message[:500].encode(errors="replace").decode()
        with self._lock:
            subject = _Subject(actor, action, sensor, about)
            if subject not in self._pending and len(self._pending) >= MAX_SUBJECTS:
                subject = _Subject(actor, action, None, "")
            if subject not in self._pending and subject not in self._quiet:
                log.warning("%s, %s: %r", actor, sensor or action, message)
            self._add(subject, _Occurrences(count, {"message": message, **detail}))

    def flush(self, everything: bool = False) -> None:
        """Writes the queued incidents to the audit log. If that fails, they stay queued.

        A repeat of an incident written in the last QUIET_SECONDS waits, unless `everything` is set.
        """
        if not (self._pending or self._quiet):
            return
        present = time.monotonic()
        with self._lock:
            self._quiet = {one: end for one, end in self._quiet.items() if end > present}
            subjects = [one for one in self._pending if everything or one not in self._quiet]
            due = {subject: self._pending.pop(subject) for subject in subjects}
            self._quiet |= dict.fromkeys(due, present + QUIET_SECONDS)
        try:
            self._write_audit_entries(due)
        except Exception:
            with self._lock:
                for subject, occurrences in due.items():
                    self._quiet.pop(subject, None)
                    self._add(subject, occurrences)
            raise

    def _add(self, subject: _Subject, occurrences: _Occurrences) -> None:
        """Adds to the queued count of an incident, and replaces its detail with the new one."""
        before = self._pending[subject].count if subject in self._pending else 0
        self._pending[subject] = _Occurrences(before + occurrences.count, occurrences.detail)

    def _write_audit_entries(self, due: dict[_Subject, _Occurrences]) -> None:
        """Writes one audit entry for each incident in `due`, with its count and detail."""
        if due:
            with self._database.write() as connection:
                for (actor, action, sensor, _), occurrences in due.items():
                    audit.record(
                        connection,
                        actor,
                        action,
                        sensor,
                        count=occurrences.count,
                        **occurrences.detail,
                    )
