"""Runs a case through a scratch service of its own."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nowlab.backtest.case import Case
from nowlab.backtest.control_verdict import with_gains
from nowlab.backtest.play import EstimateSeries, Progress, play
from nowlab.backtest.scores import Scores, score
from nowlab.backtest.timeline import split
from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.gains import GainView, ModelChoice
from nowlab.messages.labels import ExclusionRequest, ExclusionView, LabelsReport, LabelsRequest
from nowlab.messages.models import TimeRange, TrainRequest
from nowlab.messages.samples import Predictions, PredictRequest
from nowlab.messages.sensor_views import SensorView
from nowlab.messages.sensors import SensorSettings
from nowlab.scratch import scratch_folder
from nowlab.services.configuration import sensors
from nowlab.services.context import ServiceContext
from nowlab.services.control.gains import get_gains
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.labels import exclusions
from nowlab.services.serving import lab_intake, predictions
from nowlab.services.training import jobs, requests
from nowlab_models.registry import DEFAULT_TRANSFER, METHODS
from nowlab_storage.clock import to_datetime
from nowlab_storage.db.database import Database, sqlite_url

ACTOR = "backtest"


@dataclass(frozen=True)
class Backtest:
    case: Case
    trace: EstimateSeries
    scores: Scores
    sensor: SensorView  # as it was at the end
    gains: list[GainView]
    exclusions: list[ExclusionView]


class ScratchSensor:
    """The same use cases as the API's, with jobs run at once.

    It keeps no live scores, and answers only for its own method.
    """

    def __init__(self, context: ServiceContext, name: str, settings: SensorSettings) -> None:
        self.context = context
        self.name = name
        sensors.put_sensor(context, ACTOR, name, settings)

    def load(self, history: FileData) -> None:
        lab_intake.import_data(self.context, ACTOR, self.name, history)

    def exclude(self, periods: Sequence[ExclusionRequest]) -> None:
        for period in periods:
            exclusions.exclude(self.context, ACTOR, self.name, period)

    def predict(self, samples: list[Any]) -> Predictions:
        return predictions.predict(self.context, PredictRequest(sensor=self.name, samples=samples))

    def label(self, items: list[Any]) -> LabelsReport:
        return lab_intake.receive_before_job(
            self.context, ACTOR, LabelsRequest(sensor=self.name, labels=items)
        )

    def finish_jobs(self) -> None:
        jobs.train_now(self.context.database, self.name, estimates_only=True)

    def gains(self) -> list[GainView]:
        with suppress(ConflictError):  # a batch sensor has none
            return get_gains(self.context, self.name, ModelChoice()).gains
        return []


@contextmanager
def scratch_context(snapshot: bytes | None = None) -> Iterator[ServiceContext]:
    """An empty service, or a copy of the one that `snapshot_of` saved."""
    with (
        scratch_folder() as folder,
        closing(Database(sqlite_url(file := folder / "backtest.db"), durable=False)) as database,
    ):
        if snapshot is None:
            database.migrate()
        else:
            file.write_bytes(snapshot)
        yield ServiceContext(database)


def snapshot_of(context: ServiceContext) -> bytes:
    """All that a scratch service holds."""
    file = Path(context.database.url.database or "")
    copy = file.with_suffix(".snapshot")
    with closing(sqlite3.connect(file)) as source, closing(sqlite3.connect(copy)) as target:
        target.execute("PRAGMA synchronous = OFF")
        source.backup(target)
    return copy.read_bytes()


def run_backtest(
    case: Case,
    overrides: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    source: FileData | None = None,
) -> Backtest:
    """`overrides` are sensor settings. `source` is a labeled history to transfer from."""
    return run_with_settings(case, case.settings(overrides or {}), progress, source)


def run_with_settings(
    case: Case,
    settings: SensorSettings,
    progress: Progress | None = None,
    source: FileData | None = None,
) -> Backtest:
    case = case.for_sensor(settings)
    history, future = split(case.load, case.start)
    with scratch_context() as context:
        sensor = ScratchSensor(context, "backtest", settings)
        sensor.load(history)
        sensor.exclude(case.options.exclusions)
        if source is not None or METHODS[settings.method].needs.source:
            request_transfer(sensor, settings, history, source)
        sensor.finish_jobs()
        trace = play(future, sensor, progress)
        view = sensors.get_sensor(context, sensor.name)
        gains, excluded = sensor.gains(), exclusions.list_exclusions(context, sensor.name)
    scores = with_gains(score(case, trace, settings), gains)
    return Backtest(case, trace, scores, view, gains, excluded)


def request_transfer(
    sensor: ScratchSensor, settings: SensorSettings, history: FileData, source: FileData | None
) -> TrainRequest:
    """With no source of its own, the history's first half is the source for its second."""
    own = METHODS[settings.method]
    method = own if own.needs.source else DEFAULT_TRANSFER
    request = TrainRequest(sensor=sensor.name, method=method.name)
    if source is not None:
        ScratchSensor(sensor.context, "source", settings.model_copy(update={"asset": None})).load(
            source
        )
        request.source = "source"
    elif len(history.rows):
        middle = int(history.table.times[history.rows[len(history.rows) // 2]])
        request.source_range = TimeRange(end=to_datetime(middle))
    else:
        raise InvalidError("A transfer needs rows before the start.", "start")
    requests.request_training(sensor.context, ACTOR, request)
    return request
