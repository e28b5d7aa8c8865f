"""Stores samples that were sent, and moves the revisions that follow from them."""

from typing import Any

import numpy as np
from sqlalchemy import Connection, Insert, case

from nowlab_storage import sensors
from nowlab_storage.db.database import upsert
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import batches, samples
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import Readings, SampleSet, merge
from nowlab_storage.sensors import SensorState

BatchSpans = dict[str, tuple[int, int]]


def store(connection: Connection, sensor: SensorState, readings: Readings) -> SampleSet:
    """Merge readings into a locked sensor's samples. Returns those that are new or changed."""
    changed, added = _differences(connection, sensor, readings)
    if not len(changed):
        return changed
    revision = sensor.sample_revision + 1
    rows = zip(changed.times.tolist(), changed.batch_ids(), changed.values, strict=True)
    _PUT_SAMPLE.run(
        connection,
        [
            {
                "sensor_id": sensor.id,
                "time": time,
                "batch": batch,
                "revision": revision,
                "readings": values.astype("<f8", copy=False).tobytes(),
            }
            for time, batch, values in rows
        ],
    )
    extend_batches(connection, sensor.id, batch_spans(changed, {}))
    first, last = int(changed.times[0]), int(changed.times[-1])
    sensors.change_counters(connection, sensor.id, **advanced(sensor, first, last, added))
    return changed


def advanced(sensor: SensorState, first: int, last: int, added: int) -> dict[str, Any]:
    """A sensor's fields after its samples in a time range have changed."""
    fields = {
        "sample_revision": sensor.sample_revision + 1,
        "sample_count": sensor.sample_count + added,
        "last_sample": max(last, sensor.last_sample or last),
    }
    # A result may be waiting for these samples, or may have learned from their old values.
    if sensor.labeled_until is not None and first <= sensor.labeled_until:
        fields["training_revision"] = sensor.training_revision + 1
        fields["changed_from"] = min(first, sensor.changed_from or first)
    return fields


def batch_spans(changed: SampleSet, spans: BatchSpans) -> BatchSpans:
    """Widen `spans` to cover these samples."""
    if changed.batches is not None:
        for time, batch in zip(changed.times.tolist(), changed.batches, strict=True):
            if batch:
                first, last = spans.get(batch, (time, time))
                spans[batch] = min(first, time), max(last, time)
    return spans


def extend_batches(connection: Connection, sensor_id: int, spans: BatchSpans) -> None:
    rows = [
        {"sensor_id": sensor_id, "batch": batch, "first_time": first, "last_time": last}
        for batch, (first, last) in spans.items()
    ]
    if rows:
        _PUT_BATCH.run(connection, rows)


def _differences(
    connection: Connection, sensor: SensorState, readings: Readings
) -> tuple[SampleSet, int]:
    times = readings.samples.times
    if sensor.last_sample is None or times.min() > sensor.last_sample:
        appended = merge(readings)
        return appended, len(appended)
    width = readings.samples.values.shape[1]
    stored = SampleReader(connection, sensor.id, width).at(times)
    merged = merge(Readings(stored), readings)
    kept = merged.locate(stored)
    old, new = stored.values, merged.values[kept]
    differs = np.ones(len(merged), bool)
    differs[kept] = ((old != new) & ~(np.isnan(old) & np.isnan(new))).any(axis=1)
    return merged[differs], len(merged) - len(stored)


def _put_sample(dialect: str) -> Insert:
    statement = upsert(dialect, samples)
    return statement.on_conflict_do_update(
        index_elements=list(samples.primary_key),
        set_={"revision": statement.excluded.revision, "readings": statement.excluded.readings},
    )


def _put_batch(dialect: str) -> Insert:
    statement = upsert(dialect, batches)
    new, old = statement.excluded, batches.c
    return statement.on_conflict_do_update(
        index_elements=list(batches.primary_key),
        set_={
            "first_time": case(
                (new.first_time < old.first_time, new.first_time), else_=old.first_time
            ),
            "last_time": case((new.last_time > old.last_time, new.last_time), else_=old.last_time),
        },
    )


_PUT_SAMPLE, _PUT_BATCH = Prepared(_put_sample), Prepared(_put_batch)
