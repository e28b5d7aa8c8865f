"""What a trend draws, row by row: its own estimates, results, analysers and chosen inputs."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from itertools import chain, groupby, zip_longest
from operator import attrgetter
from typing import Any

from nowlab.conversion.spreadsheets import in_zone
from nowlab.limits import MAX_BATCH, MAX_COMPOSITE_DAYS
from nowlab.messages.history import EstimateView, HistoryQuery, SampleView
from nowlab.messages.trends import ComparedResult, TrendQuery
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.shown_readings import shown_readings
from nowlab.services.monitoring import history
from nowlab.services.monitoring.comparisons import compared
from nowlab.services.monitoring.drawn_tags import DrawnTag, drawn_tag, readings_of
from nowlab.services.monitoring.trends import trend_range
from nowlab.services.sensor import Sensor
from nowlab_storage.clock import SECOND, to_datetime

_ESTIMATE = (
    "estimate",
    "lower",
    "upper",
    "status",
    "reasons",
    "fault",
    "version",
    "bias",
    "off_spec",
)
_RESULT = "lab", "lab_id", "lab_state", "lab_end", "source", "lab_estimate"
_ROWS_A_READ = 2000

Item = EstimateView | ComparedResult | SampleView


def trend_table(context: ServiceContext, name: str, query: TrendQuery) -> Iterator[list[Any]]:
    """Returns a trend's CSV rows: a header, then estimates, results and readings in time order.

    The query is checked at once, and the rows are read as they are consumed.
    """
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        first, last = trend_range(connection, sensor, query)
    start, end = to_datetime(first), to_datetime(last)
    asked = *query.tag, *(tag.name for tag in sensor.settings.analyser_tags)
    tags = list(
        {one.name: one for one in (drawn_tag(sensor.layout, tag) for tag in asked)}.values()
    )
    names = [tag.name for tag in tags]

    items: Iterable[Item] = heapq.merge(
        _read_estimates(context, name, start, end),
        _read_results(context, sensor, first, last),
        _read_samples(context, sensor, tags, first, last) if tags else (),
        key=attrgetter("time"),
    )
    rows = (
        in_zone([time, *row], sensor.layout.zone)
        for time, same in groupby(items, attrgetter("time"))
        for row in _rows_at_time(list(same), names, sensor.settings.batch is not None)
    )
    return chain([["time", "batch", *_ESTIMATE, *_RESULT, *names]], rows)


def _read_estimates(
    context: ServiceContext, name: str, start: datetime | None, end: datetime
) -> Iterator[EstimateView]:
    """Yields the sensor's own served estimates in a range, reading a page at a time."""
    while start:
        query = HistoryQuery(start=start, end=end)
        page = history.read_estimates(context, name, query, outputs_only=True)
        yield from page.estimates
        start = page.next


def _read_results(
    context: ServiceContext, sensor: Sensor, start: int, end: int
) -> Iterator[ComparedResult]:
    """Yields a range's results, each with its served estimate, reading a page at a time.

    Composites that began before the range and reach into it are included.
    """
    following = start - MAX_COMPOSITE_DAYS * 86_400 * SECOND
    while True:
        with context.database.read() as connection:
            read = partial(sensor.results(connection).drawn_between, following, source=None)
            if not (found := read(end, _ROWS_A_READ)):
                return
            found = read(found[-1].drawn, _ROWS_A_READ + MAX_BATCH)  # all of the last time
            shown = compared(connection, sensor, [one for one in found if one.last >= start])
        yield from shown
        following = found[-1].drawn + 1


def _read_samples(
    context: ServiceContext, sensor: Sensor, tags: list[DrawnTag], start: int, end: int
) -> Iterator[SampleView]:
    """Yields a range's samples with only the values of `tags`, reading a page at a time."""
    while start <= end:
        with context.database.read() as connection:
            reader = sensor.reader(connection)
            if not len(found := reader.first(start, end, _ROWS_A_READ)):
                return
            last = int(found.times[-1])
            found = reader.first(start, last, _ROWS_A_READ + MAX_BATCH)  # all of the last time
            shown = shown_readings(connection, readings_of(sensor.layout, tags, found.values))
        for (time, batch), row in zip(found.identities(), shown, strict=True):
            values = {tag.name: value for tag, value in zip(tags, row, strict=True)}
            yield SampleView.model_construct(time=to_datetime(time), batch=batch, values=values)
        start = last + 1


def _rows_at_time(items: list[Item], tags: list[str], by_batch: bool) -> Iterator[list[Any]]:
    """Yields the rows of one time. An estimate, a result and a sample of one batch share a row."""
    for batch in sorted({one.batch for one in items}) if by_batch else [None]:
        own = [one for one in items if batch in (None, one.batch)]
        estimates = [_estimate_cells(one) for one in own if isinstance(one, EstimateView)]
        results = [_result_cells(one) for one in own if isinstance(one, ComparedResult)]
        samples = [one.values for one in own if isinstance(one, SampleView)]
        nothing: Mapping[str, Any] = {}
        for estimate, result, sample in zip_longest(estimates, results, samples, fillvalue=nothing):
            cells = *map(estimate.get, _ESTIMATE), *map(result.get, _RESULT), *map(sample.get, tags)
            yield [own[0].batch, *cells]


def _estimate_cells(one: EstimateView) -> dict[str, Any]:
    """Returns an estimate's cells in the trend's CSV, with its reasons joined into one text."""
    reasons = " ".join(reason.message for reason in one.reasons)
    return dict(one) | {"estimate": one.value, "reasons": reasons, "version": one.model.version}


def _result_cells(one: ComparedResult) -> dict[str, Any]:
    """Returns a lab result's cells in the trend's CSV."""
    value = f"{one.qualifier}{one.value!r}" if one.qualifier else one.value
    return {
        "lab": value,
        "lab_id": one.id,
        "lab_state": one.state,
        "lab_end": one.end,
        "source": one.source,
        "lab_estimate": one.estimate and one.estimate.value,
    }
