"""Trains a new sensor on a history, as a backtest does on the rows before its start."""

from dataclasses import replace
from typing import Any

import polars as pl

from nowlab.backtest.case import data_notes
from nowlab.backtest.faults import fault_ranges, read_for_classifier, row_classes
from nowlab.backtest.options import settings_for
from nowlab.backtest.play import require_all
from nowlab.backtest.reading import read_data
from nowlab.backtest.run import ScratchSensor, request_transfer, scratch_context, snapshot_of
from nowlab.backtest.timeline import split
from nowlab.errors import InvalidError
from nowlab.messages.sensors import SensorSettings
from nowlab.notebook.keywords import Keywords
from nowlab.notebook.later_frames import logging_of, read_later
from nowlab.notebook.state import NAME, Fitted
from nowlab.services.configuration.sensors import get_sensor
from nowlab.services.ingest.file_pairs import require_overlap
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.serving.model_cache import current_models
from nowlab_models.registry import METHODS


def fit(
    keywords: Keywords,
    history: pl.DataFrame,
    results: pl.DataFrame | None,
    source: pl.DataFrame | None,
    faults: list[Any],
) -> Fitted:
    """Trains a new sensor on the frames in a temporary service, and returns the fitted state."""
    if history.is_empty():
        raise InvalidError("The frame has no rows.")
    if keywords.classifies and (results is not None or source is not None):
        raise InvalidError("A classifier takes neither results nor a source.")
    load, settings = _read(keywords, history, results, source)
    if keywords.classifies and keywords.column:
        faults = [*fault_ranges(load, row_classes(load.table, keywords.column)), *faults]
    keywords = keywords.with_settings(settings)
    with scratch_context() as context:
        sensor = ScratchSensor(context, NAME, settings, load.upstream)
        if source is not None and not len(load.rows):
            load = read_later(sensor, keywords, history, results, samples_needed=True)
        if not len(load.rows):
            raise InvalidError("The frame has no row with an input reading.", "inputs")
        require_overlap(load, load.lab, settings.timezone)
        end = int(load.table.times[load.rows[-1]])
        known, coming = split(load, end + 1)
        sensor.load(known)
        sensor.exclude(keywords.exclusions)
        if faults:
            require_all(sensor.label(faults).rejected)
        transfer = None
        if source is not None or METHODS[settings.method].needs.source:
            labeled = None if source is None else read_source(keywords, source)
            transfer = request_transfer(sensor, settings, known, labeled)
        sensor.finish_jobs()
        _require_model(sensor, keywords, len(coming.lab))
        return Fitted(
            keywords.with_times_of(load.table),
            get_sensor(context, NAME),
            snapshot_of(context),
            end,
            tuple(coming.results),
            logging_of(load),
            transfer,
            data_notes(load, len(load.lab)),
            tuple(replace(one, exclusions=()) for one in load.upstream),
            load.table.roles,
        )


def read_source(keywords: Keywords, source: pl.DataFrame) -> FileData:
    """Reads the samples and lab results of a transfer's source frame. Errors name the source."""
    try:
        return read_data(source, keywords.case_options(), keywords.read_options(source))
    except InvalidError as error:
        raise InvalidError(f"In the source: {error.detail}", error.field) from None


def _read(
    keywords: Keywords,
    history: pl.DataFrame,
    results: pl.DataFrame | None,
    source: pl.DataFrame | None,
) -> tuple[FileData, SensorSettings]:
    """Reads the history frame, and returns its data and the sensor settings that follow from them.

    If the history has no lab results, the transfer's `source` gives the settings, and the returned
    data have no samples.
    """
    options, reading = keywords.case_options(results), keywords.read_options(history)
    if keywords.classifies:
        return read_for_classifier(history, options, reading, {})
    try:
        load = read_data(history, options, reading)
    except InvalidError as error:
        if source is None or error.field != "target":
            raise
        load = read_source(keywords, source)
        load = replace(load, rows=load.rows[:0])
    return load, settings_for(load, options.target, reading.timezone or "UTC", options.settings)


def _require_model(sensor: ScratchSensor, keywords: Keywords, in_lab: int) -> None:
    """Raises InvalidError, with the reason, if fitting trained no model.

    `in_lab` counts the results that had not arrived by the history's last row.
    """
    context, method = sensor.context, METHODS[keywords.outline.method]
    with context.database.read() as connection:
        models = current_models(context, connection, context.sensor(connection, NAME))
    choice = models.classifier(method.name) if method.classifies else models.regressor(None)
    if choice.loaded is not None:
        return
    if method.classifies or models.result_count >= method.needs.min_results:
        why = choice.reasons[0].message.removeprefix("Warming up: ")
        raise InvalidError(f"No model could be trained. {why}")
    late = f" Another {in_lab} had not arrived by its last row." if in_lab else ""
    raise InvalidError(
        f"A sensor needs {method.needs.min_results} lab results, and the history has "
        f"{models.result_count} of {keywords.column!r} to learn from.{late}",
        "target",
    )
