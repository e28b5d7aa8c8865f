"""Reads a frame for a sensor that exists, as the service's import reads a file for it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from nowlab.backtest.reading import in_order_of_arrival
from nowlab.backtest.run import ScratchSensor
from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import readings_of
from nowlab.errors import InvalidError
from nowlab.files.table import FileResult, ReadOptions
from nowlab.notebook.keywords import Keywords, with_present_roles, zone_of
from nowlab.notebook.state import Fitted, Logging
from nowlab.services.ingest import imports
from nowlab.services.ingest.file_pairs import about_lab_file, batch_ends, options_for_pair
from nowlab.services.ingest.file_selection import BatchEnd, FileData
from nowlab_models.core.arrays import Ints
from nowlab_storage.clock import EARLIEST, LATEST, MICROSECOND, to_datetime

COMPARED_ROWS = 50
DISTINCT_ROWS = 3  # fewer may well come again on a steady plant


def read_later(
    sensor: ScratchSensor,
    keywords: Keywords,
    frame: pl.DataFrame,
    results: pl.DataFrame | None,
    samples_needed: bool,
    before: Fitted | None = None,
) -> FileData:
    """Reads the samples of a frame that follows the history, and lab results in it or `results`.

    With `samples_needed`, a frame of lab results alone is refused. The pending lab results of the
    fitted state `before`, if given, are added. All results are sorted by arrival.
    """
    context = sensor.context
    with context.database.read() as connection:
        asset = context.asset(connection, context.sensor(connection, sensor.name).state.asset)
    upstream = [one.name for one in before.upstream] if before else []
    read = partial(imports.read_for_sensor, asset, sensor.name, upstream=upstream)
    stored_end = partial(imports.batch_end, context, asset)
    reading = lab_reading = read_options(keywords, frame, before)
    if results is not None:
        reading, lab_reading = options_for_pair(frame, results, reading, keywords.lab_reading)
        lab_reading = with_present_roles(results, lab_reading)
    reading = keywords.like_history(frame, reading)
    load = read(frame, reading, None if results is None else "samples", stored_end)
    if load.columns or samples_needed:
        _require_tags([tag.name for tag in asset.layout.tags_behind(sensor.name)], load)
    if before is not None and not load.table.dated:
        _require_new_rows(sensor, load)
    elif before is not None and load.columns and zone_of(frame) is None:
        _require_known_pass(load.table.times, ZoneInfo(reading.timezone or "UTC"), before)
    ends = batch_ends(load)

    def end_of(batch: str) -> int | None:
        """Returns when a batch ended, by this frame or else by the stored samples, or None."""
        return ends.get(batch) or stored_end(batch)

    if results is not None:
        with about_lab_file():
            load = replace(load, results=read(results, lab_reading, "labels", end_of).results)
    if before is not None:
        repeated = before.logging.repeated_result if load.columns and results is None else None
        merged = _merged(before.pending, _without_repeats(load.results, repeated))
        load = replace(_with_standing(load, before.logging), results=merged)
    if keywords.outline.batch is not None:
        delay = keywords.outline.lab_delay // MICROSECOND
        load = replace(load, results=[_at_end(one, end_of, delay) for one in load.results])
    return in_order_of_arrival(load, keywords.case_options())


def read_options(keywords: Keywords, frame: pl.DataFrame, before: Fitted | None) -> ReadOptions:
    """Returns the options for reading a frame that follows the fitted state `before`.

    If row times come from a sampling interval, `period`, they continue from the last stored sample.
    """
    options = keywords.read_options(frame)
    if before is None or options.period is None or keywords.elapsed:
        return options
    first = to_datetime(before.last_sample) + options.period
    return options.model_copy(update={"first_time": first})


def logging_of(load: FileData, before: Logging | None = None) -> Logging:
    """Returns the `Logging` state: the last logged values, which carry over to the next frame.

    They are the newest lab result, if frames repeat each result until the next, and the last value
    of each category that is logged only when it changes. `before` has those of earlier frames.
    """
    before, table = before or Logging(), load.table
    repeated = before.repeated_result
    if repeated or load.skipped["held lab value"]:
        repeated = max(filter(None, [repeated, *load.lab]), key=lambda one: one.drawn, default=None)
    standing = dict(before.standing)
    for name, at in load.columns.items():
        own, key = table.own_clock.get(table.columns[at]), tag_key(name)
        if own is None or table.columns[at] not in table.categories:
            continue
        if key in standing or len(own.times) < len(table.times):
            reading = float(table.values[-1, at])
            standing[key] = reading, load.texts.get(reading)
    return Logging(repeated, standing)


def _require_tags(tags: Sequence[str], load: FileData) -> None:
    """Raises InvalidError if the frame that was read lacks a column for any of these tags."""
    found = set(map(tag_key, load.columns))
    if missing := [name for name in tags if tag_key(name) not in found]:
        raise InvalidError(
            f"The frame lacks {', '.join(map(repr, missing[:10]))}, which the sensor reads. "
            "For a tag that gave no readings, add a blank column.",
            "inputs",
        )


def _require_new_rows(sensor: ScratchSensor, load: FileData) -> None:
    """Raises if a frame with no times begins with rows that the sensor has stored already.

    Those rows would pass for new samples. Lab results alone, with no times or batches, raise too.
    """
    if not load.columns:
        if load.table.batches is None:
            raise InvalidError("These lab results have no times. Give them with their rows' tags.")
        return
    first = load.values(load.rows[:COMPARED_ROWS])
    if len(first) < DISTINCT_ROWS:
        return
    with sensor.context.database.read() as connection:
        own = sensor.context.sensor(connection, sensor.name)
        stored = own.reader(connection).first(EARLIEST, LATEST, own.state.asset.sample_count)
    slots = {tag_key(name): slot for name, slot in own.layout.all_inputs.items()}
    known = stored.values[:, [slots[tag_key(name)] for name in load.columns]]
    for start in np.flatnonzero(((known == first[0]) | np.isnan(first[0])).all(axis=1)):
        run = known[start : start + len(first)]
        repeats = np.array_equal(run, first[: len(run)], equal_nan=True)
        if repeats and len({row.tobytes() for row in run}) >= DISTINCT_ROWS:
            raise InvalidError(
                f"The frame has no times, and begins with rows that the sensor has already, from "
                f"its sample {start + 1} on. Give only new rows, or give all frames their times."
            )


def _require_known_pass(times: Ints, zone: ZoneInfo, before: Fitted) -> None:
    """Raises if a frame starts at an ambiguous time, in the hour repeated as clocks go back.

    Rows of the second such hour would be read as the first, and replace the stored samples.
    """
    if not len(times) or times[0] > before.last_sample:
        return
    moment = to_datetime(int(times[0])).astimezone(zone).replace(tzinfo=None)
    first, second = readings_of(moment, zone, "time")
    goes_back = to_datetime(int(times[times <= second][-1])).astimezone(zone).fold
    if first != second and not goes_back:
        raise InvalidError(
            f"The frame begins at {moment}, which came twice in {zone.key} as the clocks went "
            "back. Give its times a zone, so that they say which one is meant.",
            "time",
        )


def _with_standing(load: FileData, logging: Logging) -> FileData:
    """Returns the data with each category's last value from the previous frame carried forward.

    This fills the rows before the first entry of a category that is logged only when it changes.
    """
    table = load.table
    values, categories = table.values.copy(), dict(table.categories)
    for name, at in load.columns.items():
        if (standing := logging.standing.get(tag_key(name))) is not None:
            (reading, text), column = standing, table.columns[at]
            values[table.times < table.own_clock[column].times.min(initial=LATEST), at] = reading
            categories[column] = {**categories[column], **({reading: text} if text else {})}
    return replace(load, table=replace(table, values=values, categories=categories))


def _without_repeats(
    results: Sequence[FileResult], last: FileResult | None
) -> Sequence[FileResult]:
    """Returns the results without those that only repeat the value of the result before them.

    `last` is the newest result of the previous frame; with None, nothing is dropped. Upstream
    sensors' results are always kept.
    """
    if last is None:
        return results
    kept = []
    for one in results:
        same = (one.value, one.qualifier) == (last.value, last.qualifier)
        if one.sensor:
            kept.append(one)
        elif not (same and one.drawn > last.drawn):
            kept.append(one)
            last = max(last, one, key=lambda result: result.drawn)
    return kept


def _merged(pending: Sequence[FileResult], new: Sequence[FileResult]) -> list[FileResult]:
    """Returns the `pending` lab results that are not also in `new`, followed by all of `new`."""

    def identity(one: FileResult) -> object:
        """Returns the key by which two results count as the same: their id, or else their times."""
        return one.sensor, one.id or (one.drawn, one.end, one.batch, one.source)

    given = set(map(identity, new))
    return [*(one for one in pending if identity(one) not in given), *new]


def _at_end(result: FileResult, end_of: BatchEnd, delay: int) -> FileResult:
    """Returns a batch's lab result with its drawn time moved forward to the batch's end.

    The end may lie in a later frame than the result. An arrival time that only came from the lab
    `delay` is cleared. A result with no known later end is returned unchanged.
    """
    end = end_of(result.batch) if result.batch else None
    if end is None or end <= result.drawn:
        return result
    usual = result.arrived == result.last + delay
    return replace(result, drawn=end, arrived=None if usual else result.arrived)
