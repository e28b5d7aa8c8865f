"""The one kind of job: bring a due sensor's models up to its training revision.

What is due follows from stored state alone. A job holds the sensor's lease from the moment that
it is queued, and publishes only if it still has it. So a lost job is due again when its lease
runs out, and a doubled one does nothing.
"""

import itertools
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from sqlalchemy import Connection

from nowlab.services.labels.analysers import calibrate_analysers
from nowlab.services.labels.result_windows import ResultWindow, TrainingResults
from nowlab.services.labels.usage import check_usage, older_unused_reasons
from nowlab.services.provenance.earlier import WindowRecord
from nowlab.services.sensor import Sensor
from nowlab.services.training.live_scores import live_scores
from nowlab.services.training.publishing import (
    is_overtaken,
    is_wanted,
    output_step,
    publish,
    stands_in,
)
from nowlab.services.training.trainer import Trainer, TrainingOutcome, describe_failure
from nowlab.services.training.training_run import TrainedVersion
from nowlab.services.training.upstream_supply import supply_upstream
from nowlab_models.contract import Regressor
from nowlab_models.registry import METHODS
from nowlab_storage import sensors, stored_format
from nowlab_storage.db import leases
from nowlab_storage.db.database import Database, StorageUnavailableError
from nowlab_storage.historian import history_changes
from nowlab_storage.labels.results import mark_unchecked
from nowlab_storage.registry import deployments, provenance
from nowlab_storage.sensors import SensorState

LEASE_SECONDS = 8  # a killed worker's job runs again after this long
RENEW_SECONDS = LEASE_SECONDS / 4
WAIT_SECONDS = 0.05
MAX_UNFINISHED = 5  # jobs in a row whose process died; by then it is the job that kills them


@dataclass(frozen=True)
class TrainingJob:
    sensor: str
    sensor_id: int
    holder: str = field(default_factory=lambda: secrets.token_hex(8))  # its name on the lease
    # For a backtest, which asks only the sensor's own method and does its own scoring.
    estimates_only: bool = False

    @property
    def lease(self) -> str:
        return f"training {self.sensor_id}"


def lease_due(database: Database) -> list[tuple[TrainingJob, bool]]:
    """Reserves each sensor that needs training and has no job yet, by a lease that expires.

    Returns (the new job, whether the sensor has a serving model) for each.
    """
    with database.read() as connection:
        due = [
            (TrainingJob(one.name, one.id), serves) for one, serves in sensors.list_due(connection)
        ]
        taken = leases.list_taken(connection) if due else set()
    free = sorted((one for one in due if one[0].lease not in taken), key=lambda one: one[0].lease)
    if not free:
        return []
    with database.write() as connection:
        return [(job, serves) for job, serves in free if _acquire_lease(connection, job)]


def renew(database: Database, holders: list[str]) -> None:
    """Extends the leases of these jobs' holders by LEASE_SECONDS."""
    with database.write() as connection:
        leases.renew(connection, holders, LEASE_SECONDS)


def training_revision(database: Database, job: TrainingJob) -> int | None:
    """Returns the training revision of the job's sensor, or None if the sensor is gone.

    The revision keeps rising while lab results come in.
    """
    with database.read() as connection:
        state = _find_sensor(connection, job)
    return state.training_revision if state else None


def run(database: Database, job: TrainingJob) -> None:
    """Trains and publishes a sensor's models, unless none is due or another job has the lease.

    If training raises, the lease is not released.
    """
    if sensor := claim(database, job):
        with _renewing_lease(database, job):
            train(database, job, sensor)


def give_up(database: Database, job: TrainingJob, error: Exception) -> None:
    """Frees a failing job's sensor for other jobs, and stores the error on each of its methods.

    The sensor is no longer due for training, until something changes.
    """
    with database.write() as connection:
        state = _find_sensor(connection, job, lock=True)
        if leases.release(connection, job.lease, job.holder) and state is not None:
            _record_failure(connection, state, describe_failure(error))


def train_now(database: Database, name: str, estimates_only: bool = False) -> None:
    """Trains a sensor in this thread if it is due, or waits for the worker that is training it.

    A failure is recorded on the sensor's methods, and raised.
    """
    wanted = None
    while True:
        with database.read() as connection:
            state = sensors.find(connection, name)
        if (
            state is None
            or not state.due
            or state.trained_revision >= (wanted := wanted or state.training_revision)
        ):
            return
        job = TrainingJob(name, state.id, estimates_only=estimates_only)
        if not (sensor := claim(database, job)):
            time.sleep(WAIT_SECONDS)
            continue
        try:
            with _renewing_lease(database, job):
                train(database, job, sensor)
        except Exception as error:
            if not isinstance(error, StorageUnavailableError):
                give_up(database, job, error)
            raise


def claim(database: Database, job: TrainingJob) -> Sensor | None:
    """Takes or renews a job's sole right to train its sensor; returns the sensor, or None.

    It records a failure once MAX_UNFINISHED jobs have died at the same training revision. If
    samples have changed, it also flags the sensor's results and versions to be checked again.
    """
    with database.write() as connection:
        stored_format.check(connection)
        state = _find_sensor(connection, job, lock=True)
        if state is None or not state.due:
            leases.release(connection, job.lease, job.holder)
            return None
        if not _acquire_lease(connection, job):
            return None
        # Only deaths over the same work count: workers may also be killed from outside.
        work = f"{state.training_revision} "
        earlier = sensors.started_jobs(connection, state.id)
        started = {work + job.holder, *(one for one in earlier if one.startswith(work))}
        if len(started) > MAX_UNFINISHED:
            leases.release(connection, job.lease, job.holder)
            why = f"The worker died or hung in {MAX_UNFINISHED} jobs in a row. It may lack memory."
            _record_failure(connection, state, why)
            return None
        sensors.change(connection, state.id, started_jobs=sorted(started))
        if state.changed_from is not None:
            mark_unchecked(connection, state.id, state.changed_from)
            provenance.mark_unchecked(connection, state.id, state.changed_from)
            history_changes.clear_changed_from(connection, state.id, state.changed_from)
        return Sensor.find(connection, job.sensor)


def train(database: Database, job: TrainingJob, claimed: Sensor) -> None:
    """Trains a sensor's methods without a lock, then publishes them and releases the lease.

    It also stores live scores, analyser calibrations and which results were used. Nothing is
    published if the job lost its lease, or if settings or deployments changed meanwhile.
    """
    if claimed.layout.upstream and supply_upstream(database, claimed, job.estimates_only):
        if (supplied := claim(database, job)) is None:  # with the marks that it has left
            return
        claimed = supplied
    with database.read() as connection:
        results = TrainingResults(connection, claimed)
        window = results.window()
        outcomes = _train_methods(connection, claimed, results, job.estimates_only)
        main = next(one for one in outcomes if one.deployment.method == claimed.settings.method)
        own = main.best
        scores = {} if job.estimates_only else live_scores(connection, claimed, outcomes)
        usage = check_usage(connection, claimed, window.stored, own.model if own else None)
        if own is not None:
            _store_older_unused_reasons(database, connection, job, window, own)
        step = output_step(connection, claimed, outcomes)
        calibrations = None
        if own and isinstance(own.model, Regressor):
            lineage = own.version.lineage
            calibrations = calibrate_analysers(
                connection, claimed, own.model, lineage, window.results
            )
    with database.write() as connection:
        state = _find_sensor(connection, job, lock=True)
        if not leases.release(connection, job.lease, job.holder) or state is None:
            return
        sensors.change(connection, state.id, started_jobs=None)
        # What was learned under settings that have changed again is dropped; it is due anyway.
        if state.settings_revision != claimed.state.settings_revision:
            return
        if is_overtaken(connection, claimed, outcomes):
            return  # an operator has the last word, and it is still due
        publish(connection, claimed, outcomes, step)
        sensors.change(connection, claimed.id, calibrations=calibrations or None)
        usage.save(connection, claimed)
        deployments.replace_live_scores(connection, claimed.id, scores)
        sensors.change(connection, claimed.id, trained_revision=claimed.state.training_revision)


def _train_methods(
    connection: Connection, sensor: Sensor, results: TrainingResults, alone: bool
) -> list[TrainingOutcome]:
    """Trains each method that the sensor keeps, and returns the outcomes.

    Transfers go first, since ensembles share their source. A former method goes last, and is
    trained only if the sensor's own still has no version.
    """
    numbers = itertools.count(sensor.state.last_version + 1)
    deployed = deployments.list_all(connection, sensor.id).values()
    outcomes: dict[str, TrainingOutcome] = {}
    sister = None
    for one in sorted(
        deployed, key=lambda one: (not is_wanted(sensor, one), not METHODS[one.method].needs.source)
    ):
        own = outcomes.get(sensor.settings.method)
        if is_wanted(sensor, one) or stands_in(sensor, one, bool(own and own.best)):
            trainer = Trainer(connection, sensor, one, results, numbers, sister, alone)
            outcomes[one.method] = done = trainer.run()
            if done.best and done.config.source not in (None, sensor.name):
                sister = sister or done.config
    return list(outcomes.values())


def _store_older_unused_reasons(
    database: Database,
    connection: Connection,
    job: TrainingJob,
    window: ResultWindow,
    own: TrainedVersion,
) -> None:
    """Stores why lab results older than the training window were not learned from.

    It writes in short transactions, and stops if the sensor's settings change.
    """
    learned = WindowRecord.of(own.version).digest is not None
    for usage in older_unused_reasons(connection, window, own.model, learned):
        with database.write(on=connection) as writing:
            state = _find_sensor(writing, job, lock=True)
            if state is None or state.settings_revision != window.sensor.state.settings_revision:
                return
            usage.save(writing, window.sensor)


def _record_failure(connection: Connection, state: SensorState, why: str) -> None:
    """Stores the error on every method, and marks the sensor as no longer due."""
    for method in deployments.list_all(connection, state.id):
        deployments.change(connection, state.id, method, error=why, request=None)
    done = {"trained_revision": state.training_revision, "started_jobs": None}
    sensors.raise_revisions(connection, state.id, "model_revision", **done)


def _find_sensor(
    connection: Connection, job: TrainingJob, lock: bool = False
) -> SensorState | None:
    """Returns the job's sensor, or None if it has been deleted, even if another has its name."""
    state = sensors.find(connection, job.sensor, lock)
    return state if state and state.id == job.sensor_id else None


def _acquire_lease(connection: Connection, job: TrainingJob) -> bool:
    """Takes or renews the job's lease, and returns whether the job holds it."""
    return leases.acquire(connection, job.lease, job.holder, LEASE_SECONDS)


@contextmanager
def _renewing_lease(database: Database, job: TrainingJob) -> Iterator[None]:
    """Keeps renewing the job's lease for as long as the block runs."""
    done = threading.Event()

    def keep() -> None:
        """Renews the lease every RENEW_SECONDS until the block ends, ignoring database outages."""
        while not done.wait(RENEW_SECONDS):
            with suppress(StorageUnavailableError):
                renew(database, [job.holder])

    threading.Thread(target=keep, daemon=True).start()
    try:
        yield
    finally:
        done.set()
