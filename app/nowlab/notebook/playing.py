"""Plays a later frame to a copy of a fitted sensor, to get its answers or to keep the copy."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from nowlab.backtest.faults import fault_ranges, row_classes
from nowlab.backtest.play import play, require_all
from nowlab.backtest.reading import read_history, usable_from
from nowlab.backtest.run import ScratchSensor
from nowlab.backtest.timeline import SAMPLES_A_STEP, as_samples, split
from nowlab.conversion.tag_names import tag_key
from nowlab.files.table import FileResult
from nowlab.messages.labels import LabelsReport
from nowlab.messages.samples import DiagnoseRequest, Diagnoses, Predictions, PredictRequest
from nowlab.notebook.guards import warn
from nowlab.notebook.later_frames import logging_of, read_later, read_options
from nowlab.notebook.state import Fitted
from nowlab.services.ingest.file_selection import FileData, select_data
from nowlab.services.serving import predictions

IN_SAMPLE = "in_sample"


class _Recorder:
    """A `SensorEndpoint` that keeps whole answers, where `play` keeps only their numbers."""

    def __init__(self, sensor: ScratchSensor, store: bool) -> None:
        self._sensor, self._store = sensor, store
        self.answers: list[pl.DataFrame] = []

    def predict(self, samples: list[Any]) -> Predictions:
        """Returns the sensor's estimates for the samples, and adds them to `answers` as a table."""
        request = PredictRequest(sensor=self._sensor.name, samples=samples, store=self._store)
        found = predictions.predict(self._sensor.context, request)
        self.answers.append(found.to_polars())
        return found

    def label(self, labels: list[dict[str, Any]]) -> LabelsReport:
        return self._sensor.label(labels)

    def finish_jobs(self) -> None:
        self._sensor.finish_jobs()


def predict(
    fitted: Fitted, frame: pl.DataFrame, results: pl.DataFrame | None
) -> tuple[FileData, pl.DataFrame]:
    """Replays a frame to a copy of the fitted sensor. Returns (data as read, table of answers).

    There is one answer for each sample. Rows no later than the sensor's last sample are answered by
    a second copy and marked in-sample, with a warning.
    """
    with fitted.shared() as sensor:
        load = read_later(
            sensor, fitted.keywords, frame, results, samples_needed=True, before=fitted
        )
        past, new, _ = _parts(fitted, load)
        if not (len(past.rows) or past.results) and _needs_no_storing(sensor, new):
            return load, _answers(fitted, sensor, new, store=False)
    with fitted.copy() as sensor:
        if len(new.rows):
            _catch_up(sensor, past)
        answers = _answers(fitted, sensor, new)
    if len(past.rows):
        warn(
            f"{len(past.rows)} rows are not later than what the sensor has learned from, so their "
            f"errors are too small. They have the reason {IN_SAMPLE}. For honest errors, backtest."
        )
        with fitted.copy() as sensor:
            hindsight = _answers(fitted, sensor, replace(past, results=[]))
        answers = pl.concat([_in_sample(hindsight), answers], how="diagonal_relaxed")
    return load, answers


def no_answers(fitted: Fitted) -> pl.DataFrame:
    """Returns an empty table with the columns of `predict`."""
    if fitted.keywords.classifies:
        return Diagnoses(diagnoses=[], rejected=[]).to_polars().drop("batch")
    answers = Predictions(predictions=[], rejected=[]).to_polars()
    return _shown(fitted, answers, fitted.keywords.outline.batch is not None)


def update(
    fitted: Fitted, frame: pl.DataFrame | None, results: pl.DataFrame | None, faults: list[Any]
) -> Fitted:
    """Feeds samples, lab results and fault labels to a copy of the sensor. Returns its state."""
    keywords = fitted.keywords
    if frame is None and results is not None:
        frame, results = results, None
        keywords = keywords.for_lab_frame()
    with fitted.copy() as sensor:
        if frame is not None:
            load = read_later(sensor, keywords, frame, results, samples_needed=False, before=fitted)
            past, new, pending = _parts(fitted, load)
            _catch_up(sensor, past)
            if keywords.classifies:
                sensor.load(new)
                faults = [*_classes_in(fitted, frame), *faults]
            else:
                play(new, sensor)
            fitted = replace(fitted, pending=pending, logging=logging_of(load, fitted.logging))
        if faults:
            require_all(sensor.label(faults).rejected)
        sensor.finish_jobs()
        return fitted.saved_from(sensor)


def _parts(fitted: Fitted, load: FileData) -> tuple[FileData, FileData, tuple[FileResult, ...]]:
    """Splits data at the sensor's last sample into (past, new, pending).

    `pending` are the lab results that have not arrived by the newest sample.
    """
    last = fitted.last_sample
    end = int(load.table.times[load.rows].max(initial=last))
    past, new = split(load, last + 1)
    arrived = [one for one in load.results if usable_from(one) <= end]
    known = sum(usable_from(one) <= last for one in arrived)
    pending = tuple(load.results[len(arrived) :])
    return replace(past, results=arrived[:known]), replace(new, results=arrived[known:]), pending


def _needs_no_storing(sensor: ScratchSensor, new: FileData) -> bool:
    """Says whether the new rows get the same answers if nothing is stored.

    So they do if they fit in one request, no lab result arrives, and no reading can conflict.
    """
    times = new.table.times[new.rows]
    if new.results or not 0 < len(times) <= SAMPLES_A_STEP or (np.diff(times) <= 0).any():
        return False
    with sensor.context.database.read() as connection:
        asset = sensor.context.sensor(connection, sensor.name).state.asset
    return asset.fast_tags is None and asset.is_after_all(int(times[0]))


def _catch_up(sensor: ScratchSensor, past: FileData) -> None:
    """Loads late or corrected past data into the sensor, and waits for its retraining.

    It warns if a lab result is rejected or stored readings are replaced.
    """
    if len(past.rows) or past.results:
        report = sensor.load(past)
        for why in report.rejected[:1]:
            warn(f"A lab result was left out. {why}")
        if report.replaces and (count := report.replaces.readings):
            warn(f"The frame replaces {count} earlier readings. {report.replaces.examples[0]}")
        sensor.finish_jobs()


def _answers(
    fitted: Fitted, sensor: ScratchSensor, load: FileData, store: bool = True
) -> pl.DataFrame:
    """Replays the data to the sensor, and returns a table of its estimates or diagnoses."""
    if fitted.keywords.classifies:
        return _diagnoses(sensor, load, store)
    recorder = _Recorder(sensor, store)
    play(load, recorder)
    tables = recorder.answers or [Predictions(predictions=[], rejected=[]).to_polars()]
    return _shown(fitted, pl.concat(tables), load.table.batches is not None)


def _shown(fitted: Fitted, answers: pl.DataFrame, has_batches: bool) -> pl.DataFrame:
    """Returns the table of estimates with only the columns that are shown to the user.

    `sensor` is always dropped, and `batch`, `heading` and `fault` if the sensor does not use them.
    """
    unused = {
        "sensor": True,
        "batch": not has_batches,
        "heading": not fitted.view.heading,
        "fault": not fitted.view.counts.fault_labels,
    }
    return answers[[name for name in answers.columns if not unused.get(name)]]


def _diagnoses(sensor: ScratchSensor, load: FileData, store: bool) -> pl.DataFrame:
    """Sends the data's samples to the sensor's classifier, and returns a table of diagnoses."""
    found = Diagnoses(diagnoses=[], rejected=[])
    for first in range(0, len(load.rows), SAMPLES_A_STEP):
        samples: list[Any] = as_samples(load, load.rows[first : first + SAMPLES_A_STEP])
        request = DiagnoseRequest(sensor=sensor.name, samples=samples, store=store)
        step = predictions.diagnose(sensor.context, request)
        require_all(step.rejected)
        found.diagnoses += step.diagnoses
    return found.to_polars().drop(["batch"] if load.table.batches is None else [])


def _in_sample(answers: pl.DataFrame) -> pl.DataFrame:
    """Adds the reason `in_sample` to each answer, and lowers `good` to `uncertain`."""
    return answers.with_columns(
        pl.col("status").replace("good", "uncertain"),
        reasons=(f"{IN_SAMPLE}, " + pl.col("reasons")).str.strip_suffix(", "),
    )


def _classes_in(fitted: Fitted, frame: pl.DataFrame) -> list[dict[str, Any]]:
    """Returns fault labels made from the frame's column of classes, or [] without that column."""
    keywords = fitted.keywords
    options = keywords.like_history(frame, read_options(keywords, frame, fitted))
    table = read_history(frame, keywords.case_options(), options, search=False)
    if tag_key(keywords.column) not in map(tag_key, [*table.columns, *table.texts]):
        return []
    load = select_data(table, [tag.name for tag in keywords.outline.measured_tags], None)
    return fault_ranges(load, row_classes(table, keywords.column))
