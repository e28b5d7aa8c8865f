"""Backtests the fault classifier: classes before the start teach it, and later ones score it."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import BaseModel

from nowlab.backtest.case import HISTORY_SHARE
from nowlab.backtest.options import CaseOptions, settings_for
from nowlab.backtest.play import Progress, require_all
from nowlab.backtest.reading import choose_inputs, for_sensor, read_history, require_column
from nowlab.backtest.run import ScratchSensor, scratch_context
from nowlab.backtest.timeline import SAMPLES_A_STEP, as_samples, split
from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import bound_of
from nowlab.errors import InvalidError
from nowlab.files.table import FileOrFrame, ReadOptions, Table
from nowlab.messages.samples import DiagnoseRequest
from nowlab.messages.sensors import SensorSettings
from nowlab.services.ingest.file_selection import FileData, select_data
from nowlab.services.labels.exclusions import in_periods
from nowlab.services.serving.predictions import diagnose
from nowlab_models.core.arrays import Texts
from nowlab_storage.clock import to_datetime


class ClassScore(BaseModel):
    rows: int
    correct: float
    unknown: float
    taught: bool  # it was labeled before the start


class FaultSummary(BaseModel):
    method: str
    accuracy: float  # a class that was not taught counts as right when it is called unknown
    scored: int
    classes: dict[str, ClassScore]
    roles: dict[str, str] = {}  # of the file's columns
    notes: list[str] = []  # the reader's warnings

    def __repr__(self) -> str:
        """Returns a sentence with the method's accuracy and the number of rows scored."""
        return f"{self.method} classes {self.accuracy:.1%} of {self.scored} rows rightly."


def backtest_faults(
    path: FileOrFrame,
    options: CaseOptions,
    reading: ReadOptions,
    overrides: Mapping[str, Any],
    progress: Progress,
) -> tuple[FaultSummary, list[tuple[Any, str, str]]]:
    """Trains a classifier on the rows before the start, and diagnoses the later rows.

    Returns the scores, and the time, class and status of each diagnosis.
    """
    load, settings = read_for_classifier(path, options, reading, overrides)
    table, zone = load.table, ZoneInfo(settings.timezone)
    start = bound_of(
        options.start, zone, int(table.times[round(HISTORY_SHARE * (len(table.times) - 1))])
    )
    history, future = split(load, start)
    taught = row_classes(table, options.target)
    truth = row_classes(table, options.truth or options.target)[future.rows]
    times = table.times[future.rows]
    truth[in_periods(options.periods(zone.key), times, times, np.full(len(times), ""))] = ""
    answers = []
    with scratch_context() as context:
        sensor = ScratchSensor(context, "backtest", settings)
        sensor.load(history)
        sensor.exclude(options.exclusions)
        if not (labels := fault_ranges(history, taught)):
            raise InvalidError("No row before the start has a class to learn from.", "start")
        require_all(sensor.label(labels).rejected)
        sensor.finish_jobs()
        for first in range(0, len(future.rows), SAMPLES_A_STEP):
            samples: list[Any] = as_samples(future, future.rows[first : first + SAMPLES_A_STEP])
            answers += diagnose(
                context, DiagnoseRequest(sensor=sensor.name, samples=samples)
            ).diagnoses
            progress(len(answers), len(future.rows))
    if not (truth != "").any():
        raise InvalidError("No row from the start on has a class to score against.", "start")
    if not any(answer.probabilities for answer in answers):
        raise InvalidError(answers[0].reasons[0].message, "start")
    verdicts = np.array([answer.fault for answer in answers], object)
    summary = _summary(settings.method, truth, verdicts, set(taught[history.rows]))
    summary.roles, summary.notes = dict(table.roles), list(table.warnings)
    return summary, [(answer.time, answer.fault, answer.status) for answer in answers]


def read_for_classifier(
    path: FileOrFrame, options: CaseOptions, reading: ReadOptions, overrides: Mapping[str, Any]
) -> tuple[FileData, SensorSettings]:
    """Reads a file's samples, and returns them with the settings of a classifier for them.

    `options.target` is the column of classes.
    """
    table = read_history(path, options, reading, search=False)
    load = select_data(table, choose_inputs(table, options), None)
    settings = settings_for(load, None, reading.timezone or "UTC", options.settings, overrides)
    return for_sensor(load, settings, options), settings


def row_classes(table: Table, column: str) -> Texts:
    """Returns each row's fault class, or "" for none. In a column of numbers, 0 is healthy."""
    for name, words in table.texts.items():
        if tag_key(name) == tag_key(column):
            return np.array([_class_name(str(word or "").strip()) for word in words], object)
    numbers = table.values[:, require_column(table, column, "target")]
    return np.array(["" if np.isnan(one) else _class_name(f"{one:g}") for one in numbers], object)


def _class_name(cell: str) -> str:
    """Returns a cell's fault class: "normal" for 0 or "normal" in any case, else the cell."""
    return "normal" if cell.casefold() in ("0", "normal") else cell


def fault_ranges(history: FileData, classes: Texts) -> list[dict[str, Any]]:
    """Returns one fault label for each run of rows of the same class and batch."""
    table, labels = history.table, []
    for (fault, batch), run in groupby(
        history.rows,
        lambda row: (classes[row], None if table.batches is None else table.batches[row]),
    ):
        times = [to_datetime(int(table.times[row])) for row in run]
        if fault:
            labels.append({"time": times[0], "end": times[-1], "fault": fault, "batch": batch})
    return labels


def _summary(method: str, truth: Texts, verdicts: Texts, taught: set[str]) -> FaultSummary:
    """Scores the diagnosed classes (`verdicts`) against the true ones, by class and overall.

    For a class that was not `taught` to the classifier, the right diagnosis is "unknown".
    """
    classes = {}
    for name in sorted(set(truth) - {""}):
        said = verdicts[truth == name]
        right = name if name in taught else "unknown"
        classes[name] = ClassScore(
            rows=len(said),
            correct=float(np.mean(said == right)),
            unknown=float(np.mean(said == "unknown")),
            taught=name in taught,
        )
    scored = sum(one.rows for one in classes.values())
    accuracy = sum(one.rows * one.correct for one in classes.values()) / scored
    return FaultSummary(method=method, accuracy=accuracy, scored=scored, classes=classes)
