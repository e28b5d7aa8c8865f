"""A history to replay: its samples, its lab results with their arrival times, and its start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from nowlab.backtest.options import CaseOptions, settings_for
from nowlab.backtest.reading import for_sensor, read_data, require_column, usable_from, with_target
from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import bound_of
from nowlab.errors import InvalidError
from nowlab.files.table import FileOrFrame, FileResult, ReadOptions
from nowlab.limits import MIN_CHANNELS
from nowlab.messages.sensors import SensorSettings
from nowlab.services.ingest.file_pairs import require_overlap
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.labels.exclusions import in_periods
from nowlab_models.contract import MIN_RESULTS
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import Rows, SensorSpec
from nowlab_storage.clock import SECOND, to_iso

__all__ = ["Case", "CaseOptions", "Reference", "case_of", "read_case"]

HISTORY_SHARE = 0.3  # of the lab results, when no start is given


@dataclass(frozen=True)
class Reference:
    """The measured values that estimates are scored against, with their times and batches."""

    starts: Ints  # before `times` only for a composite
    times: Ints
    values: Floats
    batches: Sequence[str]

    @staticmethod
    def of(results: Sequence[FileResult]) -> "Reference":
        """Collects the results' start times, end times, values and batch ids into a reference."""
        spans = np.array([(one.drawn, one.last) for one in results], np.int64).reshape(-1, 2)
        values = np.array([result.value for result in results], float)
        return Reference(spans[:, 0], spans[:, 1], values, [result.batch for result in results])


@dataclass(frozen=True)
class Case:
    """A history that is ready to backtest: its data, start time and reference values."""

    options: CaseOptions
    timezone: str
    load: FileData  # its results are in the order of arrival, each with its arrival time
    start: int
    reference: Reference
    notes: tuple[str, ...]  # problems found in the data

    @property
    def inputs(self) -> list[str]:
        return self.load.inputs

    @property
    def times(self) -> Ints:
        """Returns the time of each sample, in microseconds."""
        return self.load.table.times[self.load.rows]

    @cached_property
    def lab(self) -> list[FileResult]:
        """Returns the lab's results, without analysers' results and those in excluded periods."""
        return _counted(self.load.lab, self.options, self.timezone)

    def values(self) -> Floats:
        """Returns the readings, with a row for each sample and a column for each tag."""
        return self.load.values(self.load.rows)

    def readings(self, tag: str) -> Floats:
        """Returns a tag's reading at each sample, or all NaN if the tag is not replayed."""
        load, column = self.load, self._columns.get(tag_key(tag))
        return (
            np.full(len(load.rows), np.nan)
            if column is None
            else load.table.values[load.rows, column]
        )

    def rows_for(self, spec: SensorSpec) -> Rows:
        """Returns the samples as a model reads them, without the excluded tags' readings."""
        values = np.column_stack([self.readings(name) for name in spec.measured])
        keys, batches = np.array(list(map(tag_key, spec.measured))), self.load.table.batches
        spectra = {tag_key(name): channels for name, channels in spec.spectra.items()}
        for period in self.options.periods(self.timezone):
            inside = (self.times >= period.start_time) & (self.times <= period.end_time)
            named = spectra.get(tag_key(period.tag), [period.tag])
            values[np.ix_(inside, np.isin(keys, list(map(tag_key, named))))] = np.nan
        own = None if spec.batch is None or batches is None else batches[self.load.rows]
        return Rows(self.times / SECOND, values, own)

    @cached_property
    def _columns(self) -> dict[str, int]:
        """Maps the key of each replayed tag to the index of its column in the table."""
        return {tag_key(name): at for name, at in self.load.columns.items()}

    def settings(self, overrides: Mapping[str, Any]) -> SensorSettings:
        """Returns the sensor's settings: the file's inputs, then the options, then `overrides`."""
        options = self.options
        changes = {"lab_delay": options.lab_delay}, options.settings, overrides
        return settings_for(self.load, options.target, self.timezone, *changes)

    def for_sensor(self, settings: SensorSettings) -> "Case":
        """Returns the case with just the columns that these settings read."""
        load = for_sensor(self.load, settings, self.options)
        return self if load is self.load else replace(self, load=load)


def read_case(
    path: FileOrFrame, options: CaseOptions, reading: ReadOptions, transferred: bool = False
) -> Case:
    """Reads a history file into a case to backtest.

    With `transferred`, the sensor starts from a transfer, so no minimum of lab results applies.
    """
    options = with_target(path, options, reading)
    return case_of(
        read_data(path, options, reading), options, reading.timezone or "UTC", transferred
    )


def case_of(load: FileData, options: CaseOptions, zone: str, transferred: bool = False) -> Case:
    """Builds a backtest case from data whose results are in order of arrival, choosing the start.

    Unless the options name a start, it is when HISTORY_SHARE of the lab results, and at least
    MIN_RESULTS, have arrived. For a `transferred` sensor it is after that share of the samples.
    Uncensored results that were drawn from the start on are the reference.
    """
    lab = _counted(load.lab, options, zone)
    require_overlap(load, lab, zone)
    if len(lab) <= MIN_RESULTS and not transferred:
        raise InvalidError(
            f"{options.target!r} has {len(lab)} lab results. A sensor needs "
            f"{MIN_RESULTS} to start, and a backtest needs more than that to score it.",
            "target",
        )
    in_history = max(MIN_RESULTS, round(HISTORY_SHARE * len(lab)))
    if transferred:
        default_start = int(load.table.times[load.rows[int(HISTORY_SHARE * len(load.rows))]])
    else:
        default_start = usable_from(lab[in_history - 1])
    start = bound_of(options.start, ZoneInfo(zone), default_start)
    last = int(load.table.times[load.rows[-1]])
    if start > last:
        message = f"The start, {to_iso(start)}, is after the last sample, {to_iso(last)}."
        raise InvalidError(message, "start")
    truths = lab if options.truth is None else _counted(_truths(load, options.truth), options, zone)
    exact = [one for one in truths if one.drawn >= start and not one.qualifier]
    reference = Reference.of(sorted(exact, key=lambda one: one.last))
    return Case(options, zone, load, start, reference, data_notes(load, len(lab)))


def _counted(results: Sequence[FileResult], options: CaseOptions, zone: str) -> list[FileResult]:
    """Returns the results that lie in no excluded period."""
    spans = Reference.of(results)
    owners = np.full(len(results), tag_key(options.target_name))
    excluded = in_periods(options.periods(zone), spans.starts, spans.times, owners)
    return [one for one, left_out in zip(results, excluded, strict=True) if not left_out]


def _truths(load: FileData, truth: str) -> list[FileResult]:
    """Returns each value of the --truth column as a spot result of its row's time."""
    from nowlab.files.results import lab_results  # late, since it loads Polars

    column = require_column(load.table, truth, "truth")
    name = load.table.columns[column]
    own = load.table.own_clock.get(name, load.table)
    own = replace(own, windows=None, sources=None, result_shift=0)
    return lab_results(own, own.columns.index(name), beside_process=False).results


def data_notes(load: FileData, counted: int) -> tuple[str, ...]:
    """Returns a sentence for each thing that was skipped, left out or odd in the file.

    `counted` is the number of lab results outside the excluded periods.
    """
    notes = [*load.remarks, *load.table.warnings]
    if excluded := len(load.lab) - counted:
        notes.append(f"{excluded} lab results are in excluded periods, and are not scored.")
    notes += [f"Skipped {count}: {why}." for why, count in load.skipped.items()]
    notes += [
        f"{name}: {count} cells hold text, not a number."
        for name, count in load.table.bad_readings.items()
        if name not in load.table.categories
    ]
    notes += [f"{name} was not read: {why}" for name, why in load.table.left_out.items()]
    channels = set[str]().union(*load.table.spectra.values())
    notes += [
        f"{name} is taken as one spectrum, of the columns {own[0]} to {own[-1]}."
        for name, every in load.table.spectra.items()
        if len(own := [one for one in every if one in load.columns]) >= MIN_CHANNELS
    ]
    for name in (name for name in load.inputs if name not in channels):
        readings = load.table.values[load.rows, load.columns[name]]
        good = readings[np.isfinite(readings)]
        if len(good) < 0.95 * len(readings):
            notes.append(
                f"{name}: {1 - len(good) / len(readings):.0%} of its readings are missing."
            )
        if len(good) and good.min() == good.max():
            notes.append(f"{name} never changes.")
    return tuple(notes)
