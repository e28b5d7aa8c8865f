"""What a trend draws beside the estimate: results, analysers, the spec and marked periods."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection

from nowlab.limits import MAX_COMPOSITE_DAYS
from nowlab.messages.labels import ExclusionView, FaultRange
from nowlab.messages.trends import Envelope, LabDot
from nowlab.services.labels.exclusions import exclusion_view
from nowlab.services.monitoring.downsampling import numbers
from nowlab.services.monitoring.input_trends import TagBuckets
from nowlab.services.sensor import Sensor
from nowlab_storage.clock import SECOND, to_datetime
from nowlab_storage.estimates import trends
from nowlab_storage.labels import exclusions, fault_labels

MAX_PERIODS = 200  # fault labels, and exclusions


def lab_dots(
    connection: Connection, sensor: Sensor, start: int, end: int, width: int
) -> list[LabDot]:
    """Returns the lowest and highest lab result in each bucket of `width`, as dots to plot."""
    target, longest = sensor.settings.target_key, MAX_COMPOSITE_DAYS * 86_400 * SECOND
    return [
        LabDot.model_validate(
            one._asdict()
            | {
                "time": to_datetime(one.drawn),
                "end": to_datetime(one.end_time) if one.end_time else None,
            }
        )
        for one in trends.lab_points(connection, sensor.id, target, start, end, width, longest)
    ]


def posted_analysers(
    connection: Connection, sensor: Sensor, start: int, end: int, width: int
) -> dict[str, Envelope]:
    """Returns, by analyser, the lowest and highest posted result in each bucket of `width`."""
    found: dict[str, Envelope] = {}
    target = sensor.settings.target_key
    for bucket in trends.analyser_buckets(connection, sensor.id, target, start, end, width):
        envelope = found.setdefault(bucket.source, Envelope())
        envelope.times.append(to_datetime(bucket.last_time))
        envelope.low.append(bucket.low)
        envelope.high.append(bucket.high)
    return found


def spec_envelope(
    sensor: Sensor, grade: TagBuckets | None, start: int, end: int
) -> Envelope | None:
    """Returns the spec's limits over time, or None if the sensor has no spec.

    A limit is null on an open side, and in a bucket whose grade changes or is unknown.
    """
    specs = sensor.layout.specs
    if not specs.declared:
        return None
    if grade is None:
        envelope = Envelope(times=[to_datetime(start), to_datetime(end)])
        limits = [specs.limits(np.empty(0))] * 2
    else:
        found, batches, _ = grade.read()
        envelope = Envelope(times=found.moments(), batch=batches)
        codes = np.where(found.low == found.high, found.low, np.nan)
        limits = list(map(specs.limits, codes[:, None]))
    return with_limits(envelope, limits)


def with_limits(envelope: Envelope, limits: Sequence[tuple[float, float] | None]) -> Envelope:
    """Sets an envelope's `low` and `high` from pairs of limits, and returns the envelope.

    A missing or infinite limit becomes None.
    """
    ends = np.array([one or (np.nan, np.nan) for one in limits]).reshape(-1, 2)
    envelope.low, envelope.high = map(numbers, np.where(np.isinf(ends), np.nan, ends).T)
    return envelope


def excluded_periods(
    connection: Connection, sensor: Sensor, start: int, end: int
) -> list[ExclusionView]:
    """Returns the exclusions that overlap a range, in time order: the longest MAX_PERIODS."""
    every = exclusions.list_all(connection, sensor.id)
    inside = [one for one in every if one.start_time <= end and one.end_time >= start]
    inside.sort(key=lambda one: one.start_time - one.end_time)
    kept = sorted(inside[:MAX_PERIODS], key=lambda one: one.start_time)
    return [exclusion_view(sensor, one) for one in kept]


def fault_ranges(connection: Connection, sensor: Sensor, start: int, end: int) -> list[FaultRange]:
    """Returns the fault labels that overlap a range, in time order, up to MAX_PERIODS.

    If there are more, faults are kept before "normal" labels, and long labels before short ones.
    """
    inside = [
        label
        for label in fault_labels.list_all(connection, sensor.id)
        if label.start_time <= end and label.end_time >= start
    ]
    inside.sort(key=lambda label: (label.fault == "normal", label.start_time - label.end_time))
    kept = sorted(inside[:MAX_PERIODS], key=lambda label: label.start_time)
    return [
        FaultRange(
            id=one.id,
            time=to_datetime(one.start_time),
            end=to_datetime(one.end_time),
            batch=one.batch,
            fault=one.fault,
        )
        for one in kept
    ]
