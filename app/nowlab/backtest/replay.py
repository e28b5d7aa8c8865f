"""Replays a history to a running service over HTTP."""

import time
from collections import Counter
from dataclasses import replace
from typing import Any

from nowlab.backtest.case import Case
from nowlab.backtest.play import EstimateSeries, Progress, play, require_all
from nowlab.backtest.timeline import SAMPLES_A_STEP, as_labels, as_samples, by_sensor, split
from nowlab.client import Client
from nowlab.files.table import FileResult
from nowlab.limits import MAX_BATCH
from nowlab.messages.labels import LabelsReport, ResultMatch
from nowlab.messages.samples import Predictions
from nowlab.services.ingest.file_selection import FileData
from nowlab_models.reasons import Code
from nowlab_storage.clock import to_iso, to_micros

ITEMS_A_REQUEST = 500
READINGS_A_REQUEST = 200_000  # with their names, well within the limit of a body


class RemoteSensor:
    """A `SensorEndpoint` over HTTP, which can pace samples at `speed` times real time."""

    def __init__(self, client: Client, name: str, wait: bool, speed: float | None) -> None:
        self._client = client
        self._name = name
        self._labeled = {name}  # it, and the sensors that feed it
        self.outcomes = Counter[str]()  # of the lab results that were sent
        self._wait = wait
        self._speed = speed
        self._began: tuple[float, float] | None = None  # by the wall clock, and in sample time

    def predict(self, samples: list[dict[str, Any]]) -> Predictions:
        """Sends the samples to the service, and returns the estimates.

        With a `speed`, it first sleeps until the first sample is due.
        """
        if self._speed:
            sampled = samples[0]["time"].timestamp()
            wall, first = self._began = self._began or (time.monotonic(), sampled)
            time.sleep(max(wall + (sampled - first) / self._speed - time.monotonic(), 0))
        return self._client.predict_batch(self._name, samples)

    def label(self, labels: list[dict[str, Any]]) -> LabelsReport:
        """Sends each label to the sensor that it names, or else this one, and counts the outcomes.

        Of the sensors' reports, it returns the report with the most rejections.
        """
        sent = by_sensor(labels, self._name)
        self._labeled |= sent.keys()
        reports = [self._client.label_batch(name, own) for name, own in sent.items()]
        self.outcomes.update(one.outcome for report in reports for one in report.labels)
        return max(reports, key=lambda report: len(report.rejected))

    def finish_jobs(self) -> None:
        """Waits for the training jobs of this sensor and those upstream, if `wait` was set."""
        if self._wait:
            for name in self._labeled:
                self._client.wait_for_jobs(name)


def replay(
    case: Case,
    client: Client,
    name: str,
    wait: bool = True,
    speed: float | None = None,
    progress: Progress | None = None,
    replaces: bool = False,
) -> tuple[EstimateSeries, list[str]]:
    """Uploads the history before `case.start` to a running service, and then plays the rest.

    With `wait`, each training ends before the next sample, so the estimates equal a backtest's.
    `speed` is a multiple of real time. With `replaces`, it may correct stored lab results. It
    returns the estimates, and sentences on what it sent and on what the service had stored already.
    """
    load, left_out = _results_to_send(case.load, client, name, replaces)
    history, future = split(load, case.start)
    sensor = RemoteSensor(client, name, wait, speed)
    sensor.outcomes += left_out
    rows = min(ITEMS_A_REQUEST, READINGS_A_REQUEST // len(case.load.columns))
    stored = conflicting = 0
    for first in range(0, len(history.rows), rows):
        samples = as_samples(history, history.rows[first : first + rows])
        report = client.store_samples(name, samples)
        require_all(report.rejected)
        stored, conflicting = stored + report.stored, conflicting + report.conflicting
    for first in range(0, len(history.results), ITEMS_A_REQUEST):
        labels = as_labels(history.results[first : first + ITEMS_A_REQUEST])
        require_all(sensor.label(labels).rejected)
    for period in case.options.sensor_exclusions:
        client.exclude(name, **dict(period))
    for one in (*(one.name for one in case.load.upstream), name):
        client.wait_for_jobs(one)
    trace = play(future, sensor, progress, step=1 if speed else min(SAMPLES_A_STEP, rows))
    notes = _on_stored_data(conflicting, trace.reasons.get(Code.CLOCK_CONFLICT, 0), sensor.outcomes)
    if len(history.rows) or history.results:
        sent = (
            f"Sent {len(history.rows)} samples and {len(history.results)} lab results from before "
            f"{to_iso(case.start)} as history, with no estimates. {stored} of the samples were new."
        )
        notes.insert(0, sent)
    return trace, notes


def _on_stored_data(readings: int, samples: int, outcomes: Counter[str]) -> list[str]:
    """Returns notes on replayed data that repeated, corrected or conflicted with stored data.

    `readings` counts the conflicting readings before the start, and `samples` the conflicting
    samples from then on. `outcomes` counts what became of the lab results.
    """
    kept = "The stored ones stay, and nowlab models audit names them."
    hint = "--replace would correct them."
    counts = {
        f"readings before the start differ from those stored for their times. {kept}": readings,
        f"replayed samples differ from those stored for their times. {kept}": samples,
        "lab results were stored already.": outcomes["unchanged"],
        f"lab results differ from stored ones, which stay. {hint}": outcomes["kept"],
        "stored lab results were corrected to the file's values.": outcomes["corrected"],
    }
    return [f"{count} {what}" for what, count in counts.items() if count]


def _results_to_send(
    load: FileData, client: Client, name: str, replaces: bool
) -> tuple[FileData, Counter[str]]:
    """Returns the data without the lab results that the service has already, and counts those.

    One that differs from the stored result stays in only if it `replaces` that, and then gets its
    id. The service is asked before anything is sent, since it needs the whole file to tell a
    replicate from a repeat.
    """
    to_send, left_out = dict(enumerate(load.results)), Counter[str]()
    for sensor in {one.sensor for one in load.results}:
        own = [at for at, one in enumerate(load.results) if one.sensor == sensor]
        for first in range(0, len(own), MAX_BATCH):
            some = own[first : first + MAX_BATCH]
            labels = as_labels([replace(load.results[at], sensor="") for at in some])
            for match in client.match_results(sensor or name, labels):
                at = some[match.index]
                if match.differs and replaces:
                    to_send[at] = _as_correction(to_send[at], match)
                else:
                    del to_send[at]
                    left_out["kept" if match.differs else "unchanged"] += 1
    return replace(load, results=list(to_send.values())), left_out


def _as_correction(result: FileResult, match: ResultMatch) -> FileResult:
    """Returns a file's result with the id and the seconds of the stored result that it corrects."""
    drawn = to_micros(match.time)
    arrived = result.arrived and max(result.arrived, drawn)
    return replace(result, id=match.id, drawn=drawn, arrived=arrived)
