"""A sensor's trend over any range, in a bounded size and with its spikes kept."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.times import CLOCK_SLACK, OLDEST, bound_of
from nowlab.errors import InvalidError
from nowlab.messages.trends import (
    Envelope,
    EstimateEnvelope,
    ModelChange,
    Trend,
    TrendQuery,
)
from nowlab.services.context import ServiceContext
from nowlab.services.monitoring import trend_marks as marks
from nowlab.services.monitoring.downsampling import bucket_width
from nowlab.services.monitoring.drawn_tags import drawn_tag
from nowlab.services.monitoring.input_trends import category_envelope, read_tags
from nowlab.services.sensor import Sensor
from nowlab_models.reasons import STATUSES
from nowlab_storage.admin.audit import AuditEntry
from nowlab_storage.clock import EARLIEST, LATEST, MICROSECOND, SECOND, now, to_datetime
from nowlab_storage.estimates import trends
from nowlab_storage.estimates.buckets import Bucket, estimate_buckets

USUAL_RESULTS = 40  # in the range that is shown first
USUAL_SAMPLES = 1000  # the same, for a sensor without lab results
SHORTEST_USUAL_SPAN = 60 * SECOND
MAX_EVENTS = 200  # model changes


def read_trend(context: ServiceContext, name: str, query: TrendQuery) -> Trend:
    """Returns all that a sensor's trend chart draws for a range, thinned to time buckets."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        asked = {name: drawn_tag(sensor.layout, name) for name in query.tag}
        start, end = trend_range(connection, sensor, query)
        width, by_batch = bucket_width(start, end, query.buckets), sensor.settings.batch is not None
        buckets, sampled = estimate_buckets(connection, sensor.id, start, end, width, by_batch)
        grade, analysers = sensor.layout.specs.grade_tag, sensor.settings.analyser_tags
        needed = filter(None, [grade, *(tag.name for tag in analysers)])
        tags = {name: drawn_tag(sensor.layout, name) for name in needed} | asked
        read = {}
        if tags:
            asset = context.asset(connection, sensor.state.asset)
            found = read_tags(connection, sensor, asset, list(tags.values()), (start, end), width)
            read = {name: found[tag.name] for name, tag in tags.items()}
        first = _first_time(connection, sensor)
        return Trend(
            start=to_datetime(start),
            end=to_datetime(end),
            bucket=width / SECOND,
            estimates=_estimate_envelope(buckets, sensor.layout.specs.declared),
            sampled=sampled,
            labels=marks.lab_dots(connection, sensor, start, end, width),
            changes=_model_change_marks(connection, sensor, buckets),
            faults=marks.fault_ranges(connection, sensor, start, end),
            exclusions=marks.excluded_periods(connection, sensor, start, end),
            spec=marks.spec_envelope(sensor, read[grade] if grade else None, start, end),
            analysers={tag.name: read[tag.name].read().envelope() for tag in analysers}
            | marks.posted_analysers(connection, sensor, start, end, width),
            inputs={
                name: category_envelope(connection, read[name])
                if tag.is_category
                else read[name].envelope()
                for name, tag in asked.items()
            },
            bias=_bias_envelope(buckets) if query.bias else None,
            first=None if first is None else to_datetime(first),
        )


def trend_range(connection: Connection, sensor: Sensor, query: TrendQuery) -> tuple[int, int]:
    """Returns the start and end that a query asks for, by default up to the newest data.

    Data that is stamped ahead of the server's clock does not move that default end.
    """
    if query.start is not None and query.span is not None:
        raise InvalidError("Give start or span, not both.", "span")
    results = sensor.results(connection).drawn_between(EARLIEST, now(), 1, newest=True)
    newest = max([sensor.last_sample or 0, *(result.drawn for result in results)]) or now()
    end = min(bound_of(query.end, sensor.layout.zone, newest), now() + CLOCK_SLACK)
    if query.start is not None:
        start = bound_of(query.start, sensor.layout.zone, EARLIEST)
    elif query.span:
        start = end - query.span // MICROSECOND
    else:
        history = end - (_first_time(connection, sensor) or end)
        start = end - max(min(_usual_span(connection, sensor), history), SHORTEST_USUAL_SPAN)
    start = max(start, OLDEST)
    if start >= end:
        raise InvalidError("The range is empty. Give a start before its end.", "start")
    return start, end


def _usual_span(connection: Connection, sensor: Sensor) -> int:
    """Returns the default length of a trend: USUAL_RESULTS median intervals between lab results.

    With fewer than three results, it is USUAL_SAMPLES median intervals between samples. The median
    keeps a shutdown from stretching it.
    """
    results = sensor.results(connection).drawn_between(EARLIEST, LATEST, USUAL_RESULTS, newest=True)
    times = np.unique([result.drawn for result in results])
    count = USUAL_RESULTS
    if len(times) < 3:
        times = np.unique(sensor.reader(connection).last(EARLIEST, LATEST, USUAL_RESULTS).times)
        count = USUAL_SAMPLES
    gap = float(np.median(np.diff(times))) if len(times) > 1 else 0.0
    return round(count * gap)


def _first_time(connection: Connection, sensor: Sensor) -> int | None:
    """Returns the time of the sensor's earliest sample or lab result, or None if it has neither."""
    samples = sensor.reader(connection).first(EARLIEST, LATEST, 1).times.tolist()
    results = sensor.results(connection).drawn_between(EARLIEST, LATEST, 1)
    return min([*samples, *(result.drawn for result in results)], default=None)


def _estimate_envelope(buckets: Sequence[Bucket], has_spec: bool) -> EstimateEnvelope:
    """Converts time buckets of estimates to the API's columns, with `off_spec` if `has_spec`."""
    copied = "low", "high", "lower", "upper", "fault", "version", *["off_spec"] * has_spec
    return EstimateEnvelope.model_validate(
        {name: [getattr(bucket, name) for bucket in buckets] for name in copied}
        | {
            "times": [to_datetime(bucket.last_time) for bucket in buckets],
            "status": [STATUSES[bucket.severity] for bucket in buckets],
            "batch": _batch_ids(buckets),
        }
    )


def _bias_envelope(buckets: Sequence[Bucket]) -> Envelope:
    """Returns the lowest and highest served bias in each time bucket."""
    return Envelope(
        times=[to_datetime(bucket.last_time) for bucket in buckets],
        low=[bucket.least_bias for bucket in buckets],
        high=[bucket.most_bias for bucket in buckets],
        batch=_batch_ids(buckets),
    )


def _batch_ids(buckets: Sequence[Bucket]) -> list[str]:
    """Returns each bucket's batch id, or an empty list if the buckets are not by batch."""
    return [bucket.batch for bucket in buckets if bucket.batch is not None]


def _model_change_marks(
    connection: Connection, sensor: Sensor, buckets: Sequence[Bucket]
) -> list[ModelChange]:
    """Returns the model changes to mark on a trend, each at the first bucket served after it.

    They come from the audit log, without the events that left the served estimate alone.
    """
    if not buckets:
        return []
    served = list(accumulate((bucket.last_served for bucket in buckets), max))
    events = trends.model_events(
        connection, sensor.name, buckets[0].first_served, served[-1], MAX_EVENTS
    )
    places = [bisect_left(served, event.time) for event in events]
    return [
        ModelChange(
            time=to_datetime(buckets[at].first_time),
            action=event.action.removeprefix("model."),
            version=event.detail.get("version"),
        )
        for event, at in zip(events, places, strict=True)
        if _affects_estimate(sensor, event, buckets[at : at + 2])
    ]


def _affects_estimate(sensor: Sensor, event: AuditEntry, following: Sequence[Bucket]) -> bool:
    """Says whether an event in the audit log changed the served estimate.

    Another method's event does not count. Nor does the training of a version, such as a shadow,
    that is newer than any served in `following`, the trend's time buckets after the event.
    """
    if event.action in ("model.approve", "bias.reset"):
        return True
    served = max(bucket.version or 0 for bucket in following)
    unserved = event.action == "model.trained" and served < event.detail["version"]
    return event.detail.get("method") == sensor.settings.method and not unserved
