"""A history to replay: its samples, its lab results with their arrival times, and its start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from nowlab.errors import InvalidError
from nowlab.files.table import FileResult, ReadOptions, Table
from nowlab.messages.base import parse_item
from nowlab.messages.sensor_changes import changed_settings
from nowlab.messages.sensors import SensorSettings
from nowlab.services.ingest.file_pairs import (
    about_lab_file,
    batch_ends,
    options_for_pair,
    require_overlap,
)
from nowlab.services.ingest.file_selection import (
    FileData,
    read_plant_file,
    select_data,
)
from nowlab.services.ingest.lab_copies import find_copies, result_steps
from nowlab.tag_names import tag_key
from nowlab.times import bound_of
from nowlab_models.contract import MIN_RESULTS
from nowlab_models.core.arrays import Floats, Ints
from nowlab_storage.clock import MICROSECOND, to_iso

HISTORY_SHARE = 0.3  # of the lab results, when no start is given


@dataclass(frozen=True)
class CaseOptions:
    target: str
    inputs: Sequence[str] = ()  # every other numeric column, if empty
    labels: Path | None = None
    truth: str | None = None
    lab_delay: timedelta = timedelta(0)
    start: datetime | None = None
    by_batch: bool = False  # results are end-of-batch quality
    lab_reading: ReadOptions | None = None  # where `labels` is read otherwise than the history


@dataclass(frozen=True)
class Reference:
    """What estimates are scored against."""

    times: Ints
    values: Floats
    batches: Sequence[str]

    @staticmethod
    def of(results: Sequence[FileResult]) -> "Reference":
        times = np.array([result.drawn for result in results], np.int64)
        values = np.array([result.value for result in results], float)
        return Reference(times, values, [result.batch for result in results])


@dataclass(frozen=True)
class Case:
    options: CaseOptions
    timezone: str
    load: FileData  # its results are in the order of arrival, each with its arrival time
    start: int
    reference: Reference
    notes: tuple[str, ...]  # problems found in the data

    @property
    def inputs(self) -> list[str]:
        return list(self.load.columns)

    @property
    def times(self) -> Ints:
        return self.load.table.times[self.load.rows]

    def values(self) -> Floats:
        return self.load.values(self.load.rows)

    def settings(self, overrides: Mapping[str, Any]) -> SensorSettings:
        delay = {"lab_delay": self.options.lab_delay}
        return settings_for(self.load, self.options.target, self.timezone, {**delay, **overrides})


def settings_for(
    load: FileData, target: str | None, timezone: str, overrides: Mapping[str, Any]
) -> SensorSettings:
    """A sensor for a file's columns, with their units."""
    units = {tag_key(column): unit for column, unit in load.table.units.items()}

    def tag(name: str) -> str | dict[str, str]:
        return {"name": name, "unit": units[tag_key(name)]} if units.get(tag_key(name)) else name

    fields = {"inputs": [tag(name) for name in load.columns], "target": target and tag(target)}
    return parse_item(SensorSettings, changed_settings({**fields, "timezone": timezone}, overrides))


def usable_from(result: FileResult) -> int:
    """The first sample time that may use a result. Never that of its own sample."""
    return max(result.arrived or 0, result.drawn + 1)


def read_case(
    path: Path, options: CaseOptions, reading: ReadOptions, transferred: bool = False
) -> Case:
    """A sensor that is `transferred` to needs no results to start from."""
    return case_of(
        read_data(path, options, reading), options, reading.timezone or "UTC", transferred
    )


def case_of(load: FileData, options: CaseOptions, zone: str, transferred: bool = False) -> Case:
    """`load` is `in_order_of_arrival`."""
    require_overlap(load, load.results, zone)
    if len(load.results) <= MIN_RESULTS and not transferred:
        raise InvalidError(
            f"{options.target!r} has {len(load.results)} lab results. A sensor needs "
            f"{MIN_RESULTS} to start, and a backtest needs more than that to score it.",
            "target",
        )
    in_history = max(MIN_RESULTS, round(HISTORY_SHARE * len(load.results)))
    if transferred:
        usual = int(load.table.times[load.rows[int(HISTORY_SHARE * len(load.rows))]])
    else:
        usual = usable_from(load.results[in_history - 1])
    start = bound_of(options.start, ZoneInfo(zone), usual)
    last = int(load.table.times[load.rows[-1]])
    if start > last:
        message = f"The start, {to_iso(start)}, is after the last sample, {to_iso(last)}."
        raise InvalidError(message, "start")
    return Case(options, zone, load, start, _reference(load, options, start), _notes(load))


def read_data(path: Path, options: CaseOptions, reading: ReadOptions) -> FileData:
    named = [*options.inputs, options.target, *filter(None, [options.truth])]
    lab_reading = reading
    if options.labels is not None:
        reading, lab_reading = options_for_pair(path, options.labels, reading, options.lab_reading)
    table = read_plant_file(path, reading, named if options.inputs else ())
    load = select_data(
        table, choose_inputs(table, options), None if options.labels else options.target
    )
    if options.labels is not None:
        with about_lab_file():
            lab_table = read_plant_file(options.labels, lab_reading, [options.target])
            require_column(lab_table, options.target, "target")
            lab = select_data(lab_table, [], options.target, batch_ends(load).get)
        table = replace(table, warnings=table.warnings + lab_table.warnings)
        load = replace(load, table=table, results=lab.results, skipped=load.skipped + lab.skipped)
    else:
        require_column(table, options.target, "target")
    load = without_copies(load, options)
    if not len(load.rows):
        raise InvalidError("The file has no row with an input reading.", "inputs")
    return in_order_of_arrival(load, options)


def in_order_of_arrival(load: FileData, options: CaseOptions) -> FileData:
    """Each result gets its arrival time."""
    if options.by_batch:
        load = replace(load, results=_at_batch_ends(load))
    delay = options.lab_delay // MICROSECOND
    arrived = [
        replace(
            one,
            arrived=one.arrived if one.arrived and one.arrived >= one.drawn else one.drawn + delay,
        )
        for one in load.results
    ]
    return replace(load, results=sorted(arrived, key=usable_from))


def without_copies(load: FileData, options: CaseOptions) -> FileData:
    """Leave out the inputs that repeat the lab's results. Those that were asked for only warn."""
    found = find_copies(load.table, load.columns, {options.target: result_steps(load.results)})
    if not found:
        return load
    verdict = "flatters a backtest" if options.inputs else "is left out"
    said = tuple(f"{name} {verdict}. {how[options.target]}" for name, how in found.items())
    if options.inputs:
        return replace(load, copies=said)
    if not (kept := [name for name in load.columns if name not in found]):
        raise InvalidError(" ".join(["No column could be an input.", *said]), "inputs")
    samples = select_data(load.table, kept, None)
    return replace(load, columns=samples.columns, rows=samples.rows, copies=said)


def _at_batch_ends(load: FileData) -> list[FileResult]:
    """A batch's last result, drawn no earlier than its end, on whatever row the file has it."""
    if load.table.batches is None:
        raise InvalidError("A batch sensor needs a column of batch ids.", "batch_column")
    ends = batch_ends(load)
    last = {one.batch or place: one for place, one in enumerate(load.results)}
    return [
        replace(one, drawn=max(one.drawn, ends.get(one.batch, 0))) if one.batch else one
        for one in last.values()
    ]


def choose_inputs(table: Table, options: CaseOptions) -> list[str]:
    answers = {tag_key(name) for name in (options.target, options.truth) if name}
    if leaked := [name for name in options.inputs if tag_key(name) in answers]:
        raise InvalidError(f"{leaked[0]!r} is the answer, so it cannot be an input.", "inputs")
    chosen = [table.columns[require_column(table, name, "inputs")] for name in options.inputs]
    chosen = chosen or [name for name in table.columns if tag_key(name) not in answers]
    if not chosen:
        raise InvalidError("The file has no numeric column that could be an input.", "inputs")
    return chosen


def require_column(table: Table, name: str, option: str) -> int:
    from nowlab.files.reader import find_column  # late, since it loads Polars

    column = find_column(table, name)
    if column is None:
        message = (
            f"The file has no numeric column {name!r}. It has: {', '.join(table.columns[:60])}."
        )
        raise InvalidError(" ".join([message, *table.warnings]), option)
    return column


def _reference(load: FileData, options: CaseOptions, start: int) -> Reference:
    from nowlab.files.results import lab_results  # late, since it loads Polars

    values = load.results
    if options.truth is not None:
        column = require_column(load.table, options.truth, "truth")
        values = lab_results(load.table, column, beside_process=False).results
    exact = [one for one in values if one.drawn >= start and not one.qualifier]
    return Reference.of(sorted(exact, key=lambda one: one.drawn))


def _notes(load: FileData) -> tuple[str, ...]:
    notes = [*load.copies, *load.table.warnings]
    notes += [f"Skipped {count}: {why}." for why, count in load.skipped.items()]
    notes += [
        f"{name}: {count} cells hold text, not a number."
        for name, count in load.table.bad_readings.items()
    ]
    notes += [f"{name} was not read: {why}" for name, why in load.table.left_out.items()]
    for name, column in load.columns.items():
        readings = load.table.values[load.rows, column]
        good = readings[np.isfinite(readings)]
        if len(good) < 0.95 * len(readings):
            notes.append(
                f"{name}: {1 - len(good) / len(readings):.0%} of its readings are missing."
            )
        if len(good) and good.min() == good.max():
            notes.append(f"{name} never changes.")
    return tuple(notes)
