"""Reads history back by time range, a page at a time."""

from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from typing import TypeVar
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from nowlab.conversion.times import bound_of
from nowlab.limits import MAX_BATCH
from nowlab.messages.history import (
    EstimatePage,
    EstimateView,
    FaultLabelPage,
    HistoryQuery,
    ResultPage,
    SamplePage,
    SampleView,
)
from nowlab.messages.labels import FaultLabelView, ResultView
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.shown_readings import shown_readings
from nowlab.services.labels.fault_overlaps import FaultOverlaps
from nowlab.services.labels.views import fault_label_views, result_views
from nowlab_storage.clock import EARLIEST, LATEST, to_datetime
from nowlab_storage.estimates import served_estimates
from nowlab_storage.estimates.served_estimates import StoredEstimate
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.labels import fault_labels

MAX_PAGE_CELLS = 1_000_000
View = TypeVar("View", SampleView, ResultView, EstimateView, FaultLabelView)


def read_samples(context: ServiceContext, name: str, query: HistoryQuery) -> SamplePage:
    """Returns a page of a sensor's samples, with every tag that it ever had."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        spellings = {slot: tag for tag, slot in sensor.layout.all_inputs.items()}
        tags = {spellings.get(slot, key): slot for key, slot in sensor.layout.slots.items()}
        return _sample_page(connection, sensor.layout.zone, query, sensor.reader(connection), tags)


def read_asset_samples(
    context: ServiceContext, name: str, allowed: Collection[str] | None, query: HistoryQuery
) -> SamplePage:
    """Returns a page of an asset's samples, if `allowed` covers all the asset's sensors."""
    with context.database.read() as connection:
        asset = context.named_asset(connection, name)
        asset.require_open_to(allowed)
        tags = {tag.name: tag.slot for tag in asset.layout.tags.values()}
        return _sample_page(connection, asset.layout.zone, query, asset.reader(connection), tags)


def _sample_page(
    connection: Connection,
    zone: ZoneInfo,
    query: HistoryQuery,
    reader: SampleReader,
    tags: Mapping[str, int],  # with their slots
) -> SamplePage:
    """Returns a page of samples with the readings of `tags`, cut to MAX_PAGE_CELLS readings."""

    def fetch(start: int, end: int, limit: int) -> list[SampleView]:
        """Returns the first `limit` samples of a range, with categories as text."""
        found = reader.first(start, end, limit)
        shown = shown_readings(connection, found.values[:, list(tags.values())])
        return [
            SampleView.model_construct(
                time=to_datetime(time), batch=batch, values=dict(zip(tags, row, strict=True))
            )
            for (time, batch), row in zip(found.identities(), shown, strict=True)
        ]

    limit = min(query.limit, MAX_PAGE_CELLS // max(len(tags), 1))
    samples, following = _page(zone, query, fetch, limit)
    return SamplePage(samples=samples, next=following)


def read_results(context: ServiceContext, name: str, query: HistoryQuery) -> ResultPage:
    """Returns a page of a sensor's lab and analyser results, including retracted ones."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        store = sensor.results(connection)

        def fetch(start: int, end: int, limit: int) -> list[ResultView]:
            found = store.drawn_between(start, end, limit, retracted=True, source=None)
            return result_views(connection, sensor, found)

        labels, following = _page(sensor.layout.zone, query, fetch, query.limit)
    return ResultPage(labels=labels, next=following)


def read_estimates(
    context: ServiceContext, name: str, query: HistoryQuery, outputs_only: bool = False
) -> EstimatePage:
    """Returns a page of a sensor's served estimates.

    `outputs_only` leaves out estimates by other methods than the sensor's own, and estimates
    stamped ahead of the clock.
    """
    read = served_estimates.first_outputs if outputs_only else served_estimates.between
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)

        def fetch(start: int, end: int, limit: int) -> list[EstimateView]:
            return [estimate_view(one) for one in read(connection, sensor.id, start, end, limit)]

        served, following = _page(sensor.layout.zone, query, fetch, query.limit)
    return EstimatePage(estimates=served, next=following)


def read_faults(context: ServiceContext, name: str, query: HistoryQuery) -> FaultLabelPage:
    """Returns a page of the fault labels that start in the range, including retracted ones."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        every = fault_labels.list_all(connection, sensor.id, retracted=True)
        overlaps = FaultOverlaps(every)

        def fetch(start: int, end: int, limit: int) -> list[FaultLabelView]:
            found = [label for label in every if start <= label.start_time <= end]
            return fault_label_views(connection, sensor, found[:limit], overlaps)

        faults, following = _page(sensor.layout.zone, query, fetch, query.limit)
    return FaultLabelPage(faults=faults, next=following)


def estimate_view(estimate: StoredEstimate) -> EstimateView:
    """Returns a stored estimate as the API shows it."""
    fields = estimate._asdict() | {
        "time": to_datetime(estimate.time),
        "served_at": to_datetime(estimate.served_at),
        "model": {"method": estimate.method, "version": estimate.version},
    }
    return EstimateView.model_validate(fields)


def _page(
    zone: ZoneInfo, query: HistoryQuery, fetch: Callable[[int, int, int], list[View]], limit: int
) -> tuple[list[View], datetime | None]:
    """Returns one page of rows from `fetch`, and the start of the next page or None.

    Rows of one time stay together, so a page may have fewer or more rows than `limit`.
    """
    start, end = bound_of(query.start, zone, EARLIEST), bound_of(query.end, zone, LATEST)
    rows = fetch(start, end, limit + 1)
    if len(rows) <= limit:
        return rows, None
    following = rows[-1].time
    if rows[0].time < following:
        return [row for row in rows if row.time < following], following
    only = bound_of(following, zone, start)
    return fetch(only, only, MAX_BATCH), to_datetime(only + 1)
