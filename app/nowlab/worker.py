"""The job worker: queues the sensors that are due, and lets huey run their jobs."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from huey import PostgresHuey, SqliteHuey

from nowlab.services.ingest.retention import Retention
from nowlab.services.sensor import Sensor
from nowlab.services.training import jobs
from nowlab_storage import sensors
from nowlab_storage.clock import now
from nowlab_storage.db.database import Database, StorageUnavailableError
from nowlab_storage.historian import staging

log = logging.getLogger(__name__)

POLL_SECONDS = 0.05
RETRY_SECONDS = 1.0
# A burst of results becomes one job: wait until it pauses, but not for ever.
QUIET_SECONDS = 0.2
LONGEST_WAIT_SECONDS = 5.0
TIDY_SECONDS = 3600.0
SHUTDOWN_SECONDS = 5.0


class Bursts:
    """Tells which due sensors have stopped changing."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, float, float]] = {}  # revision, first due, last changed

    def settled(self, due: dict[str, int], present: float) -> list[str]:
        seen = {}
        for name, revision in due.items():
            known, first, changed = self._seen.get(name, (revision, present, present))
            seen[name] = revision, first, changed if known == revision else present
        self._seen = seen
        return [
            name
            for name, (_, first, changed) in seen.items()
            if present - changed >= QUIET_SECONDS or present - first >= LONGEST_WAIT_SECONDS
        ]


def work(database: Database, retention: timedelta | None, stop: threading.Event) -> None:
    """Wait for the database, which may start later than this process, and then run jobs."""
    while not stop.is_set():
        try:
            database.migrate()
            worker = Worker(database, retention)
        except Exception as error:  # the queue raises its driver's own errors
            log.warning("The worker cannot open the database: %s", error)
            stop.wait(RETRY_SECONDS)
        else:
            worker.run(stop)


class Worker:
    def __init__(self, database: Database, retention: timedelta | None = None) -> None:
        self._database = database
        self._huey = _open_queue(database)
        self._train = self._huey.task(name="train")(lambda name: self._run_job(name))
        self._bursts = Bursts()
        self._retention = None if retention is None else Retention(database, retention)

    def run(self, stop: threading.Event) -> None:
        """In the main thread, until `stop` is set or the process is told to end."""
        consumer = self._huey.create_consumer(
            periodic=False,
            initial_delay=0.01,
            max_delay=POLL_SECONDS,
            shutdown_timeout=SHUTDOWN_SECONDS,
        )
        # huey's own threads would report an outage twenty times a second.
        for name in ("Worker", "Scheduler"):
            logging.getLogger(f"huey.consumer.{name}").addFilter(
                lambda record: not str(record.msg).startswith("Error reading")
            )
        consumer.start()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        threading.Thread(target=self._keep_tidy, args=[stop], daemon=True).start()
        while not stop.wait(POLL_SECONDS):
            try:
                self._queue_due()
            except Exception as error:  # the queue raises its driver's own errors
                log.warning("The worker cannot reach the database: %s", error)
                self._huey.storage.close()  # a failed commit may have left it in a transaction
                stop.wait(RETRY_SECONDS)
        consumer.stop(graceful=True)

    def _queue_due(self) -> None:
        with self._database.read() as connection:
            due = sensors.list_due(connection, now())
        settled = self._bursts.settled(due, time.monotonic())
        if settled and not self._huey.pending_count():
            for name in settled:
                self._train(name)

    def _keep_tidy(self, stop: threading.Event) -> None:
        """In a thread of its own, since a first sweep of years must not hold up jobs."""
        while not stop.is_set():
            try:
                staging.discard_abandoned(self._database)
                if self._retention is not None:
                    self._retention.sweep()
            except StorageUnavailableError as error:
                log.warning("Tidying waits for its next turn: %s", error)
            except Exception:
                log.exception("Tidying failed.")
            stop.wait(TIDY_SECONDS)

    def _run_job(self, name: str) -> None:
        try:
            if claimed := jobs.claim(self._database, name):
                with _holding(self._database, claimed):
                    jobs.train(self._database, claimed)
        except StorageUnavailableError as error:
            log.warning("The job of %s will run again: %s", name, error)
            time.sleep(RETRY_SECONDS)


@contextmanager
def _holding(database: Database, claimed: Sensor) -> Iterator[None]:
    """Renew a claim for as long as this process lives and works on it."""
    done = threading.Event()

    def renew() -> None:
        while not done.wait(jobs.LEASE_SECONDS / 4):
            with suppress(StorageUnavailableError):
                jobs.renew(database, claimed)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _open_queue(database: Database) -> Any:
    """A lost job is queued again, but a queue file torn by a power cut would stop them all."""
    if database.is_sqlite:
        path = Path(database.url.database or "").with_suffix(".jobs")
        return SqliteHuey("nowlab", filename=str(path), results=False, fsync=True)
    dsn = database.url.set(drivername="postgresql").render_as_string(hide_password=False)
    patience = {"connect_timeout": 3, "tcp_user_timeout": 10_000}
    with database.alone():  # CREATE TABLE IF NOT EXISTS can collide with itself
        return PostgresHuey("nowlab", dsn=dsn, results=False, blocking=False, **patience)
