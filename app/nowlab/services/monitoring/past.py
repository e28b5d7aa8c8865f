"""A sensor's stored history, read so that a backtest can replay it.

What a model keeps of its own errors would not do. It predicts each result just before learning it,
and by then knows others that were still in the lab when that one was drawn.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nowlab.errors import ConflictError
from nowlab.files.table import FileResult, Table
from nowlab.messages.sensors import SensorSettings
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.labels.training_labels import training_window
from nowlab.services.sensor import Sensor
from nowlab_models.contract import MIN_RESULTS
from nowlab_storage.clock import EARLIEST, LATEST

MAX_SAMPLES, MAX_CELLS = 500_000, 10_000_000  # the newest so many are read


@dataclass(frozen=True)
class Past:
    name: str
    settings: SensorSettings
    load: FileData  # each result has the time from which the sensor could use it


@dataclass(frozen=True)
class _KeptBacktest:
    revisions: tuple[int, ...]
    outcome: bytes


def kept_backtest(context: ServiceContext, name: str) -> bytes | None:
    """The outcome of the last backtest in this process, if it still holds."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
    kept = context.cache(sensor).get(_KeptBacktest)
    return kept.outcome if kept and kept.revisions == _revisions(sensor) else None


def read_past(context: ServiceContext, name: str) -> tuple[Past, Callable[[bytes], None]]:
    """With it comes a function that keeps the backtest's outcome."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        layout = sensor.layout
        if sensor.method.classifies or sensor.settings.target is None:
            raise ConflictError(
                f"{name!r} estimates no lab value, so it has no backtest.", "sensor"
            )
        limit = min(MAX_SAMPLES, MAX_CELLS // layout.width)
        samples = sensor.reader(connection).last(EARLIEST, sensor.last_sample or LATEST, limit)
        stored = training_window(connection, sensor)
    cut = len(samples) == limit
    results = [
        FileResult(one.drawn, one.value, one.qualifier, one.batch, one.id, one.known)
        for one in stored
        if not cut or one.drawn >= samples.times[0]
    ]
    values = samples.values[:, list(layout.inputs.values())]
    rows = np.flatnonzero(samples.has_reading(layout.input_slots))
    if len(results) <= MIN_RESULTS or not len(rows):
        raise ConflictError(
            f"A backtest needs samples and more than {MIN_RESULTS} lab results. {name!r} has "
            f"{len(rows)} samples and {len(results)} results in their time.",
            "sensor",
        )
    warnings = (f"Only the newest {limit} samples were read.",) if cut else ()
    table = Table(samples.times, tuple(layout.inputs), values, samples.batches, warnings=warnings)
    columns = {tag: at for at, tag in enumerate(table.columns)}

    def keep(outcome: bytes) -> None:
        context.cache(sensor).put(_KeptBacktest, _KeptBacktest(_revisions(sensor), outcome))

    return Past(name, sensor.settings, FileData(table, columns, rows, results, Counter())), keep


def _revisions(sensor: Sensor) -> tuple[int, ...]:
    """Those that its settings, its lab results and the samples that it learns from move."""
    state = sensor.state
    return state.id, state.settings_revision, state.training_revision, state.asset.bulk_revision
