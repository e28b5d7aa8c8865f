"""Start-up of a process: its database, logging, thread limits and compiled numerics."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from sqlalchemy.exc import SQLAlchemyError
from threadpoolctl import threadpool_limits

from nowlab.runtime import logs
from nowlab.settings import Settings
from nowlab_storage.db.database import (
    Database,
    StorageUnavailableError,
    UnreadableFormatError,
    sqlite_url,
)

log = logging.getLogger(__name__)

FORMAT_CHECK_SECONDS = 2.0


def sqlite_file(settings: Settings) -> Path:
    return settings.data_dir.resolve() / "nowlab.db"


def connect(settings: Settings) -> Database:
    """Returns the database that the settings name, without connecting to it yet.

    For SQLite, the data folder is made if it is missing.
    """
    if settings.database_url is not None:
        return Database(settings.database_url.get_secret_value())
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Database(sqlite_url(sqlite_file(settings)))


def open_database(settings: Settings) -> Database:
    """Returns the database, migrated to the present stored format.

    Raises UnreadableFormatError if this release cannot read the stored format.
    """
    from nowlab_storage import stored_format  # late, since it loads the methods

    database = connect(settings)
    database.migrate()
    with database.read() as connection:
        stored_format.check(connection)
    return database


@contextmanager
def stopping_if_unreadable(database: Database, stop: Callable[[], object]) -> Iterator[None]:
    """Watches during the block for another release changing the database's stored format.

    If that happens, a background thread calls `stop`, and leaving the block exits with code 1.
    """
    from nowlab_storage import stored_format

    done, unreadable = threading.Event(), threading.Event()

    def watch() -> None:
        """Checks the stored format at intervals, and calls `stop` once it is unreadable."""
        while not done.wait(FORMAT_CHECK_SECONDS):
            try:
                with database.read() as connection:
                    stored_format.check(connection)
            except UnreadableFormatError as error:
                log.critical("Stopping. %s", error)
                unreadable.set()
                stop()
                return
            except (StorageUnavailableError, SQLAlchemyError):
                continue  # it is away, or its tables are just being made

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        if unreadable.is_set():
            raise SystemExit(1)


def configure_logging() -> None:
    logs.configure(Settings().log_level)


def limit_threads() -> None:
    """Limits numerical libraries that are loaded already to one thread."""
    threadpool_limits(1)


def compile_numerics() -> None:
    """Trains and runs tiny models, so that numba compiles now and not during a request."""
    # Late, since a command that only opens the database should not wait for these.
    from nowlab_models.contract import MIN_RESULTS, Classifier, Regressor, TrainingData
    from nowlab_models.data import FaultLabel, LabResult, Rows, SensorSpec, Tag
    from nowlab_models.derived.formulas import evaluate
    from nowlab_models.preprocessing.memory_history import MemoryHistory
    from nowlab_models.registry import DEFAULT_CLASSIFIER, train

    values = np.random.default_rng(0).normal(size=(120, 3)).cumsum(axis=0)
    rows = Rows(np.arange(120.0), values)
    evaluate("a", {"a": values[:, 0]})
    drawn = range(10, 10 + 8 * (MIN_RESULTS + 2), 8)
    results = [LabResult(row, float(row), float(row), values[row].sum()) for row in drawn]
    spec = SensorSpec((Tag("a"), Tag("b"), Tag("c")), Tag("y"))
    faults = [FaultLabel(0.0, 40.0, "normal"), FaultLabel(80.0, 119.0, "fault")]
    last, history = np.array([119]), MemoryHistory(rows)
    if isinstance(model := train(TrainingData(spec, history, results)), Regressor):
        for method in model.summary().methods:
            model.estimate(rows, last, method)
    spec = replace(spec, method=DEFAULT_CLASSIFIER.name)
    if isinstance(model := train(TrainingData(spec, history, fault_labels=faults)), Classifier):
        model.diagnose(rows, last)
