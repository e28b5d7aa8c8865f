"""Opens what a process needs."""

from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from nowlab import logs
from nowlab.settings import Settings
from nowlab_storage.db.database import Database, sqlite_url


def sqlite_file(settings: Settings) -> Path:
    return settings.data_dir.resolve() / "nowlab.db"


def connect(settings: Settings) -> Database:
    """The first connection is made when it is first needed."""
    if settings.database_url is not None:
        return Database(settings.database_url.get_secret_value())
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Database(sqlite_url(sqlite_file(settings)))


def open_database(settings: Settings) -> Database:
    """Connect, and bring the stored format up to date."""
    database = connect(settings)
    database.migrate()
    return database


def configure_logging() -> None:
    logs.configure(Settings().log_level)


def limit_threads() -> None:
    """For libraries that were loaded before `threads.limit_new_pools` could tell them."""
    threadpool_limits(1)


def compile_numerics() -> None:
    """Train and ask tiny models, so that no request waits for the compiler."""
    # Late, since a command that only opens the database should not wait for these.
    from nowlab_models.contract import MIN_RESULTS, TrainingData
    from nowlab_models.data import FaultLabel, LabResult, Rows, SensorSpec, Tag
    from nowlab_models.methods.ddlp_sfda.training import learn_faults
    from nowlab_models.preprocessing.memory_history import MemoryHistory
    from nowlab_models.registry import train_regressor

    values = np.random.default_rng(0).normal(size=(120, 3)).cumsum(axis=0)
    rows = Rows(np.arange(120.0), values)
    drawn = range(10, 10 + 8 * (MIN_RESULTS + 2), 8)
    results = [LabResult(row, float(row), float(row), values[row].sum()) for row in drawn]
    spec = SensorSpec((Tag("a"), Tag("b"), Tag("c")), Tag("y"))
    model = train_regressor(TrainingData(spec, MemoryHistory(rows), results))
    for method in model.summary().methods:
        model.estimate(rows, np.array([119]), method)
    marks = [FaultLabel(0.0, 40.0, "normal"), FaultLabel(80.0, 119.0, "fault")]
    learn_faults(TrainingData(spec, MemoryHistory(rows), fault_labels=marks)).diagnose(
        rows, np.array([119])
    )
