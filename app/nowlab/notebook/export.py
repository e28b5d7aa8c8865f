"""Reads a scratch service's sensor back, in the forms that a server takes."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import polars as pl
from sqlalchemy import Connection

from nowlab.limits import MAX_PAGE
from nowlab.messages.history import HistoryQuery, reading_column
from nowlab.messages.labels import ExclusionRequest, ExclusionView, ResultView
from nowlab.messages.sensors import SensorSettings
from nowlab.notebook.outputs import instants
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.shown_readings import shown_readings
from nowlab.services.labels.alarms import alarmed
from nowlab.services.labels.exclusions import list_exclusions
from nowlab.services.monitoring import history
from nowlab.services.sensor import Sensor
from nowlab_storage.clock import EARLIEST, LATEST, to_datetime

_FAULT_FIELDS = {"id", "time", "end", "batch", "fault", "note"}


@dataclass(frozen=True)
class Export:
    """A sensor's settings and stored data, from which a server can make the same sensor."""

    settings: SensorSettings
    samples: pl.DataFrame
    results: list[ResultView]
    faults: list[dict[str, Any]]
    exclusions: list[ExclusionView | ExclusionRequest]


def export(context: ServiceContext, name: str) -> Export:
    """Reads a sensor's settings, samples, results, fault labels and exclusions."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        found = sensor.reader(connection).first(EARLIEST, LATEST, sensor.state.asset.sample_count)
        columns = [instants(found.times).alias("time")]
        if found.batches is not None:
            columns.append(pl.Series("batch", found.batches.tolist(), pl.String))
        for tag, slot in sensor.layout.all_inputs.items():
            if tag in sensor.layout.categories:
                shown = shown_readings(connection, found.values[:, [slot]])
                kind, cells = reading_column([cell for [cell] in shown])
                columns.append(pl.Series(tag, cells, kind))
            else:
                columns.append(pl.Series(tag, found.values[:, slot], nan_to_null=True))
        alarms = _alarms(connection, sensor)
    pages = [history.read_results(context, name, HistoryQuery(limit=MAX_PAGE))]
    while start := pages[-1].next:
        pages.append(history.read_results(context, name, HistoryQuery(limit=MAX_PAGE, start=start)))
    faults = history.read_faults(context, name, HistoryQuery(limit=MAX_PAGE)).faults
    return Export(
        sensor.settings,
        pl.DataFrame(columns),
        [result for page in pages for result in page.labels],
        [one.model_dump(include=_FAULT_FIELDS) for one in faults if not one.retracted],
        [*list_exclusions(context, name), *alarms],
    )


def _alarms(connection: Connection, sensor: Sensor) -> list[ExclusionRequest]:
    """Returns an exclusion for each unbroken run of lab results drawn during a fault alarm.

    A server has not seen the classifier's alarms, so it would otherwise learn from those results.
    """
    stored = sensor.results(connection).drawn_between(EARLIEST, LATEST, LATEST)
    keys = alarmed(connection, sensor, stored).standing
    runs = [list(run) for inside, run in groupby(stored, lambda one: one.key in keys) if inside]
    return [
        ExclusionRequest(
            start=to_datetime((run[0].drawn + run[0].last) // 2),  # composites share their ends
            end=to_datetime((run[-1].drawn + run[-1].last) // 2),
            tag=sensor.settings.target_key,
            note="The classifier saw a fault.",
        )
        for run in runs
    ]
