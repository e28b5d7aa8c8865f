"""Runs a case through a scratch service of its own."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from nowlab.backtest.case import Case
from nowlab.backtest.control_verdict import with_gains
from nowlab.backtest.lab_rates import THINNINGS, lab_rate, thinned
from nowlab.backtest.play import EstimateSeries, Progress, joined, play
from nowlab.backtest.reading import for_sensor
from nowlab.backtest.scores import Scores, score
from nowlab.backtest.shortlist import Round, select_inputs
from nowlab.backtest.timeline import by_sensor, split
from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.files import ImportReport
from nowlab.messages.gains import GainView, ModelChoice
from nowlab.messages.labels import ExclusionRequest, ExclusionView, LabelsReport, LabelsRequest
from nowlab.messages.models import TimeRange, TrainRequest
from nowlab.messages.samples import Predictions, PredictRequest
from nowlab.messages.sensor_views import SensorView
from nowlab.messages.sensors import SensorSettings
from nowlab.runtime.scratch import scratch_folder
from nowlab.services.configuration import sensors
from nowlab.services.context import ServiceContext
from nowlab.services.control.gains import get_gains
from nowlab.services.ingest.file_selection import FileData, UpstreamSensor
from nowlab.services.labels import exclusions
from nowlab.services.serving import lab_intake, predictions
from nowlab.services.training import jobs, requests
from nowlab_models.core.arrays import Ints
from nowlab_models.registry import DEFAULT_TRANSFER, METHODS
from nowlab_storage.clock import LATEST, to_datetime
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
    """A sensor in a temporary service, driven through the same use cases as the API.

    Its training jobs run in the caller's thread. It keeps no live scores, and answers only for its
    own method.
    """

    def __init__(
        self,
        context: ServiceContext,
        name: str,
        settings: SensorSettings | None,
        upstream: Sequence[UpstreamSensor] = (),
    ) -> None:
        """Creates the sensor in the database, and its upstream sensors on the same asset.

        With `settings` None it creates nothing: the sensors are already in the database.
        """
        self.context = context
        self.name = name
        self._upstream = upstream
        if settings is None:
            return
        shared = (
            {"asset": settings.asset or ACTOR, "timezone": settings.timezone} if upstream else {}
        )
        for one in (*upstream, UpstreamSensor(name, settings)):
            sensors.put_sensor(context, ACTOR, one.name, one.settings.model_copy(update=shared))
        for one in upstream:
            for period in one.exclusions:
                exclusions.exclude(context, ACTOR, one.name, period)

    def load(self, history: FileData) -> ImportReport:
        """Imports the samples and this sensor's results, then each upstream sensor's results."""

        def part(sensor: str) -> FileData:
            """Returns an upstream sensor's results alone, or for "" the samples and own results."""
            results = [one for one in history.results if one.sensor == sensor]
            return replace(history, rows=history.rows[: 0 if sensor else None], results=results)

        report = lab_intake.import_data(self.context, ACTOR, self.name, part(""))
        for one in self._upstream:
            report.rejected += lab_intake.import_data(
                self.context, ACTOR, one.name, part(one.name)
            ).rejected
        return report

    def exclude(self, periods: Sequence[ExclusionRequest]) -> None:
        for period in periods:
            exclusions.exclude(self.context, ACTOR, self.name, period)

    def predict(self, samples: list[Any]) -> Predictions:
        return predictions.predict(self.context, PredictRequest(sensor=self.name, samples=samples))

    def label(self, items: list[Any]) -> LabelsReport:
        """Sends each label to the sensor that it names, or else to this sensor.

        Of the sensors' reports, it returns the report with the most rejections.
        """
        reports = [
            lab_intake.receive_before_job(
                self.context, ACTOR, LabelsRequest(sensor=name, labels=own)
            )
            for name, own in by_sensor(items, self.name).items()
        ]
        return max(reports, key=lambda report: len(report.rejected))

    def finish_jobs(self) -> None:
        """Runs the pending training of each upstream sensor and then of this sensor, at once."""
        for name in (*(one.name for one in self._upstream), self.name):
            jobs.train_now(self.context.database, name, estimates_only=True)

    def gains(self) -> list[GainView]:
        """Returns the serving model's gains, or an empty list if the sensor has none."""
        with suppress(ConflictError):  # a batch sensor has none
            return get_gains(self.context, self.name, ModelChoice()).gains
        return []


@contextmanager
def scratch_context(snapshot: bytes | None = None) -> Iterator[ServiceContext]:
    """Yields a temporary service, which is empty or a copy of one that `snapshot_of` saved."""
    with _scratch_database() as (database, file):
        file.write_bytes(empty_snapshot() if snapshot is None else snapshot)
        yield ServiceContext(database)


@cache  # a copy is far quicker than the migrations
def empty_snapshot() -> bytes:
    """Returns an SQLite database that has all the tables and no data, as bytes."""
    with _scratch_database() as (database, _):
        database.migrate()
        return snapshot_of(ServiceContext(database))


@contextmanager
def _scratch_database() -> Iterator[tuple[Database, Path]]:
    """Yields a temporary SQLite database that is not connected yet, and its file."""
    with (
        scratch_folder() as folder,
        closing(Database(sqlite_url(file := folder / "backtest.db"), durable=False)) as database,
    ):
        yield database, file


def snapshot_of(context: ServiceContext) -> bytes:
    """Returns a scratch service's whole database as bytes."""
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
    """Backtests a case in a scratch service.

    `overrides` are sensor settings. `source` is a labeled history to transfer from.
    """
    return run_with_settings(case, case.settings(overrides or {}), progress, source)


def run_with_settings(
    case: Case,
    settings: SensorSettings,
    progress: Progress | None = None,
    source: FileData | None = None,
) -> Backtest:
    """Runs the backtest, with the studies that the case's options ask for.

    `lab_rates` runs it again for each of THINNINGS, and `select` chooses the inputs of each run.
    It returns the run that had all the results, with the studies in its summary.
    """
    case, studies = case.for_sensor(settings), case.options.studies
    thinnings = (1, *THINNINGS) if studies.lab_rates else (1,)
    samples, runs = int((case.times >= case.start).sum()), list[Backtest]()

    def report(done: int, _: int) -> None:
        """Passes the current run's progress on as progress over all the runs."""
        if progress:
            progress(len(runs) * samples + min(done, samples), len(thinnings) * samples)

    shortlist = None
    for every in thinnings:
        own, rounds = thinned(case, every), [Round(case.start, settings)]
        if studies.select:
            selection = select_inputs(own, settings, studies.select)
            rounds, shortlist = selection.rounds, shortlist or selection.view()
        runs.append(_run_rounds(own, settings, rounds, report, source))
    full, summaries = runs[0], [run.scores.summary for run in runs]
    rates = [lab_rate(*pair, summaries[0]) for pair in zip(thinnings, summaries, strict=True)]
    found = {
        "inputs": [tag.name for tag in full.sensor.input_tags],
        "shortlist": shortlist,
        "lab_rates": rates if studies.lab_rates else [],
    }
    return replace(full, scores=replace(full.scores, summary=summaries[0].model_copy(update=found)))


def _run_rounds(
    case: Case,
    settings: SensorSettings,
    rounds: Sequence[Round],
    progress: Progress,
    source: FileData | None,
) -> Backtest:
    """Plays the history to a new sensor for each round, and scores their estimates as one series.

    A round's sensor trains on all data before the round's start, and serves until the next round.
    The baselines have all the inputs in `settings`, however few a round has.
    """
    traces, rows = list[EstimateSeries](), list[Ints]()

    def report(done: int, total: int) -> None:
        """Passes progress on, adding the samples that earlier rounds have played."""
        progress(sum(len(trace.times) for trace in traces) + done, total)

    for one, end in zip(rounds, [*(one.start for one in rounds[1:]), LATEST], strict=True):
        load = case.for_sensor(one.settings).load
        history, future = split(split(load, end)[0], one.start)
        rows += [future.rows] if rows else [history.rows, future.rows]
        with scratch_context() as context:
            sensor = ScratchSensor(context, "backtest", one.settings, load.upstream)
            sensor.load(history)
            sensor.exclude(_still_read(case.options.sensor_exclusions, settings, one.settings))
            if source is not None or METHODS[settings.method].needs.source:
                own = source and for_sensor(source, one.settings, case.options)
                request_transfer(sensor, one.settings, history, own)
            sensor.finish_jobs()
            traces.append(play(future, sensor, report))
            if one is rounds[-1]:
                view = sensors.get_sensor(context, sensor.name)
                gains, excluded = sensor.gains(), exclusions.list_exclusions(context, sensor.name)
    case, trace = replace(case, load=replace(case.load, rows=np.concatenate(rows))), joined(traces)
    scores = with_gains(score(case, trace, settings), gains)
    return Backtest(case, trace, scores, view, gains, excluded)


def _still_read(
    periods: Sequence[ExclusionRequest], offered: SensorSettings, shortlisted: SensorSettings
) -> list[ExclusionRequest]:
    """Returns the exclusions, without those of the tags that a shortlist has dropped."""
    before, after = (
        {tag_key(tag.name) for tag in one.measured_tags} | set(map(tag_key, one.spectra))
        for one in (offered, shortlisted)
    )
    return [one for one in periods if tag_key(one.tag or "") not in before - after]


def request_transfer(
    sensor: ScratchSensor, settings: SensorSettings, history: FileData, source: FileData | None
) -> TrainRequest:
    """Queues the training of a transfer model for the sensor, and returns the request.

    A `source` history is first loaded into a new sensor named "source". Without a `source`, the
    first half of `history` is the source for the second half.
    """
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
