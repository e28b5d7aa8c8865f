"""The job worker: hands the sensors that are due to huey, which runs their jobs.

huey delays, orders and retries. Its queue is not the truth: a job that it loses is due again.
"""

import logging
import secrets
import signal
import threading
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from huey import PostgresHuey, RetryTask, SqliteHuey

from nowlab.services.context import ServiceContext
from nowlab.services.ingest.packing import pack_history
from nowlab.services.ingest.retention import Retention
from nowlab.services.ingest.undoing import complete_undos
from nowlab.services.training import jobs
from nowlab.services.training.jobs import TrainingJob
from nowlab_storage.db import postgres, workers
from nowlab_storage.db.database import Database, StorageUnavailableError, UnreadableFormatError
from nowlab_storage.db.lock_waits import hurried
from nowlab_storage.historian import staging

log = logging.getLogger(__name__)

POLL_SECONDS = 0.05
OUTAGE_SECONDS = 1.0
# A burst of results becomes one job: it waits until they pause, but 5 s at most.
QUIET_SECONDS = 0.2
MAX_POSTPONEMENTS = 20
HEARTBEAT_SECONDS = workers.LEASE_SECONDS / 5
RETRIES = 3  # of a job that crashes, after 1, 2 and 4 s
TIDY_SECONDS = 3600.0
PACKING_PAUSE = 3  # times as long as it held a lock, so that a waiting request soon finds it free
SHUTDOWN_SECONDS = 5.0
LONGEST_JOB_SECONDS = 1800.0  # many times the slowest training; a job that takes longer hangs


class HungJobError(Exception):
    """A job has run too long. Its thread cannot be stopped, so the process must end to retry."""


def work(database: Database, retention: timedelta | None, stop: threading.Event) -> None:
    """Runs a job worker until `stop` is set, once the database can be opened and migrated.

    It keeps trying, since the database may start later than this process.
    """
    while not stop.is_set():
        try:
            database.migrate()
            worker = Worker(database, retention)
        except UnreadableFormatError:
            raise
        except Exception as error:  # the queue raises its driver's own errors
            log.warning("The worker cannot open the database: %s", error)
            stop.wait(OUTAGE_SECONDS)
        else:
            worker.run(stop)


class Worker:
    """Queues and runs the sensors' training jobs, and does the database's housekeeping."""

    def __init__(self, database: Database, retention: timedelta | None = None) -> None:
        self._database = database
        self._retention = None if retention is None else Retention(database, retention)
        self._renewed = -jobs.RENEW_SECONDS
        self._name = secrets.token_hex(8)
        self._beaten = -HEARTBEAT_SECONDS
        self._running: tuple[str, float] | None = None  # the sensor in training, and since when
        self.queue = _open_queue(database)
        self._task = self.queue.task(
            name="train-sensor", retries=RETRIES, retry_delay=1, retry_backoff=2, context=True
        )(lambda *arguments, task: self._run_task(task))

    def run(self, stop: threading.Event) -> None:
        """Queues and runs jobs, and does housekeeping, until `stop` is set or a signal ends it.

        Call it in the main thread.
        """
        consumer = self.queue.create_consumer(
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
        threading.Thread(target=self._do_housekeeping, args=[stop], daemon=True).start()
        while not stop.wait(POLL_SECONDS):
            self.check_progress()
            try:
                self.dispatch()
                self._record_heartbeat()
            except Exception as error:  # the queue raises its driver's own errors
                log.warning("The worker cannot reach the database: %s", error)
                # A failed commit may have left it in a transaction. huey may drop it first.
                with suppress(AttributeError):
                    self.queue.storage.close()
                stop.wait(OUTAGE_SECONDS)
        consumer.stop(graceful=True)
        self._deregister()

    def dispatch(self) -> None:
        """Queues a job for each sensor that needs training. Sensors with no serving model go first.

        It also renews the leases of the jobs that still wait in the queue.
        """
        if time.monotonic() - self._renewed > jobs.RENEW_SECONDS:
            if waiting := [task.id for task in (*self.queue.scheduled(), *self.queue.pending())]:
                jobs.renew(self._database, waiting)
            self._renewed = time.monotonic()
        for job, serves in jobs.lease_due(self._database):
            arguments = job.sensor, job.sensor_id, jobs.training_revision(self._database, job), 0
            self._task.schedule(
                arguments, delay=QUIET_SECONDS, priority=int(not serves), id=job.holder
            )
        # huey's scheduler looks only once a second, which every lab result would wait for.
        for task in self.queue.read_schedule():
            self.queue.enqueue(task)

    def check_progress(self) -> None:
        """Raises HungJobError if the running job has taken longer than LONGEST_JOB_SECONDS.

        The job's lease would otherwise never end. The worker first leaves the list of live workers.
        """
        if (running := self._running) and time.monotonic() - running[1] > LONGEST_JOB_SECONDS:
            self._deregister()
            minutes = round(LONGEST_JOB_SECONDS / 60)
            raise HungJobError(f"The job of {running[0]!r} has not ended in {minutes} minutes.")

    def _record_heartbeat(self) -> None:
        """Records in the database that this worker is alive, at most every HEARTBEAT_SECONDS.

        It is called only after a dispatch, so that a worker that cannot use its queue counts as
        absent.
        """
        if time.monotonic() - self._beaten > HEARTBEAT_SECONDS:
            with self._database.write() as connection:
                workers.beat(connection, self._name)
            self._beaten = time.monotonic()

    def _deregister(self) -> None:
        """Takes this worker off the database's list of live workers.

        It waits only briefly for a lock, since the lease also ends by itself.
        """
        hurried.set(True)
        with suppress(StorageUnavailableError), self._database.write() as connection:
            workers.leave(connection, self._name)

    def _run_task(self, task: Any) -> None:
        """Runs one sensor's training job, or postpones it while lab results are still coming in.

        A job that crashes on its last retry is given up.
        """
        name, sensor_id, revision, postponed = task.args
        job = TrainingJob(name, sensor_id, task.id)
        try:
            present = jobs.training_revision(self._database, job)
            if present != revision and postponed < MAX_POSTPONEMENTS:
                task.args = name, sensor_id, present, postponed + 1
                raise RetryTask(delay=QUIET_SECONDS)
            self._running = name, time.monotonic()
            jobs.run(self._database, job)
        except StorageUnavailableError as error:
            log.warning("The job of %s will run again: %s", name, error)
            raise RetryTask(delay=OUTAGE_SECONDS) from error  # an outage uses up no retries
        except UnreadableFormatError:
            return  # this process is about to stop, and another will take the job
        except Exception as error:
            if not (task.retries or isinstance(error, RetryTask)):
                jobs.give_up(self._database, job, error)
            raise
        finally:
            self._running = None

    def _do_housekeeping(self, stop: threading.Event) -> None:
        """Does the periodic housekeeping, such as retention, until `stop` is set.

        It has a thread of its own, since a first sweep of years must not delay jobs.
        """
        while not stop.is_set():
            try:
                with self._database.write() as connection:
                    workers.forget_dead(connection)
                staging.discard_abandoned(self._database)
                complete_undos(ServiceContext(self._database))
                if self._retention is not None:
                    self._retention.sweep()
                for seconds in pack_history(self._database):
                    if stop.wait(PACKING_PAUSE * seconds):
                        return
            except StorageUnavailableError as error:
                log.warning("Tidying waits for its next turn: %s", error)
            except Exception:
                log.exception("Tidying failed.")
            stop.wait(TIDY_SECONDS)


def _open_queue(database: Database) -> Any:
    """Opens huey's job queue, in PostgreSQL or in a file beside the SQLite database.

    The file is synced: a lost job is queued again, but a queue file torn by a power cut would stop
    all jobs.
    """
    if database.is_sqlite:
        path = Path(database.url.database or "").with_suffix(".jobs")
        # Not WAL, since huey's checkpoints could overlap another worker's writes.
        return SqliteHuey(
            "training", filename=str(path), results=False, fsync=True, journal_mode="delete"
        )
    arguments = postgres.connection_arguments(database.url)
    with database.alone():  # CREATE TABLE IF NOT EXISTS can collide with itself
        # Blocking would need LISTEN, which a pooler does not pass on.
        return PostgresHuey("training", results=False, blocking=False, **arguments)
