"""What a trend draws, row by row: the sensor's own estimates, lab results and chosen inputs."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import partial
from itertools import chain, groupby, zip_longest
from operator import attrgetter
from typing import Any

from nowlab.limits import MAX_BATCH
from nowlab.messages.history import EstimateView, HistoryQuery, Page, SampleView
from nowlab.messages.labels import ResultView
from nowlab.messages.trends import TrendQuery
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.shown_readings import shown_readings
from nowlab.services.monitoring import history
from nowlab.services.monitoring.drawn_tags import DrawnTag, drawn_tag, readings_of
from nowlab.services.monitoring.trends import trend_range
from nowlab.services.sensor import Sensor
from nowlab.spreadsheets import in_zone
from nowlab_storage.clock import to_datetime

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
_RESULT = "lab", "lab_id", "lab_state", "lab_end", "source"
_SAMPLES_A_READ = 2000

Item = EstimateView | ResultView | SampleView


def trend_table(context: ServiceContext, name: str, query: TrendQuery) -> Iterator[list[Any]]:
    """The header, then rows in time order. The query is checked before the first is asked for."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        first, last = trend_range(connection, sensor, query)
    start, end = to_datetime(first), to_datetime(last)
    tags = [drawn_tag(sensor.layout, name) for name in query.tag]
    names = [tag.name for tag in tags]

    def every(read: Callable[..., Page], kind: str) -> Iterator[Any]:
        following: datetime | None = start
        while following:
            page = read(context, name, HistoryQuery(start=following, end=end))
            yield from getattr(page, kind)
            following = page.next

    items = heapq.merge(
        every(partial(history.read_estimates, outputs_only=True), "estimates"),
        (one for one in every(history.read_results, "labels") if one.state != "retracted"),
        _samples(context, sensor, tags, first, last) if tags else (),
        key=attrgetter("time"),
    )
    rows = (
        in_zone([time, *row], sensor.layout.zone)
        for time, same in groupby(items, attrgetter("time"))
        for row in _rows_of_moment(list(same), names, sensor.settings.batch is not None)
    )
    return chain([["time", "batch", *_ESTIMATE, *_RESULT, *names]], rows)


def _samples(
    context: ServiceContext, sensor: Sensor, tags: list[DrawnTag], start: int, end: int
) -> Iterator[SampleView]:
    while start <= end:
        with context.database.read() as connection:
            reader = sensor.reader(connection)
            if not len(found := reader.first(start, end, _SAMPLES_A_READ)):
                return
            last = int(found.times[-1])
            found = reader.first(start, last, _SAMPLES_A_READ + MAX_BATCH)  # all of the last time
            shown = shown_readings(connection, readings_of(sensor.layout, tags, found.values))
        for (time, batch), row in zip(found.identities(), shown, strict=True):
            values = {tag.name: value for tag, value in zip(tags, row, strict=True)}
            yield SampleView.model_construct(time=to_datetime(time), batch=batch, values=values)
        start = last + 1


def _rows_of_moment(items: list[Item], tags: list[str], by_batch: bool) -> Iterator[list[Any]]:
    """An estimate, a result and a sample share a row, unless they are of different batches."""
    for batch in sorted({one.batch for one in items}) if by_batch else [None]:
        own = [one for one in items if batch in (None, one.batch)]
        estimates = [_estimate(one) for one in own if isinstance(one, EstimateView)]
        results = [_result(one) for one in own if isinstance(one, ResultView)]
        samples = [one.values for one in own if isinstance(one, SampleView)]
        nothing: Mapping[str, Any] = {}
        for estimate, result, sample in zip_longest(estimates, results, samples, fillvalue=nothing):
            cells = *map(estimate.get, _ESTIMATE), *map(result.get, _RESULT), *map(sample.get, tags)
            yield [own[0].batch, *cells]


def _estimate(one: EstimateView) -> dict[str, Any]:
    reasons = " ".join(reason.message for reason in one.reasons)
    return dict(one) | {"estimate": one.value, "reasons": reasons, "version": one.model.version}


def _result(one: ResultView) -> dict[str, Any]:
    value = f"{one.qualifier}{one.value!r}" if one.qualifier else one.value
    return {
        "lab": value,
        "lab_id": one.id,
        "lab_state": one.state,
        "lab_end": one.end,
        "source": one.source,
    }
