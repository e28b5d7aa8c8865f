"""Stores samples that were sent, and moves the revisions that follow from them."""

import numpy as np
from sqlalchemy import BigInteger, Connection, Insert, bindparam, case, update

from nowlab_storage.db.database import upsert
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import batches, samples, sensors
from nowlab_storage.historian import assets
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import Readings, SampleSet, merge

BatchSpans = dict[str, tuple[int, int]]

_FIRST = bindparam("first", 0, type_=BigInteger)
# A lab result may be waiting for these samples, or may have been learned with their old values.
_MAKE_DUE = Prepared(
    update(sensors)
    .where(sensors.c.asset_id == bindparam("asset"), sensors.c.labeled_until >= _FIRST)
    .values(
        training_revision=sensors.c.training_revision + 1,
        changed_from=case((sensors.c.changed_from < _FIRST, sensors.c.changed_from), else_=_FIRST),
    )
)


def store(connection: Connection, asset: AssetState, readings: Readings) -> SampleSet:
    """Merge readings into a locked asset's samples. Returns those that are new or changed."""
    changed, added = _differences(connection, asset, readings)
    if not len(changed):
        return changed
    revision = asset.sample_revision + 1
    rows = zip(changed.times.tolist(), changed.batch_ids(), changed.values, strict=True)
    _PUT_SAMPLE.run(
        connection,
        [
            {
                "asset_id": asset.id,
                "time": time,
                "batch": batch,
                "revision": revision,
                "readings": values.astype("<f8", copy=False).tobytes(),
            }
            for time, batch, values in rows
        ],
    )
    extend_batches(connection, asset.id, batch_spans(changed, {}))
    first, last = int(changed.times[0]), int(changed.times[-1])
    note_changed(connection, asset, first, last, added)
    return changed


def note_changed(
    connection: Connection, asset: AssetState, first: int, last: int, added: int
) -> None:
    """Raise a locked asset's sample revision, after its samples in a time range have changed."""
    assets.change_counters(
        connection,
        asset.id,
        sample_revision=asset.sample_revision + 1,
        sample_count=asset.sample_count + added,
        last_sample=max(last, asset.last_sample or last),
    )
    _MAKE_DUE.run(connection, [{"asset": asset.id, "first": first}])


def batch_spans(changed: SampleSet, spans: BatchSpans) -> BatchSpans:
    """Widen `spans` to cover these samples."""
    if changed.batches is not None:
        for time, batch in zip(changed.times.tolist(), changed.batches, strict=True):
            if batch:
                first, last = spans.get(batch, (time, time))
                spans[batch] = min(first, time), max(last, time)
    return spans


def extend_batches(connection: Connection, asset_id: int, spans: BatchSpans) -> None:
    rows = [
        {"asset_id": asset_id, "batch": batch, "first_time": first, "last_time": last}
        for batch, (first, last) in spans.items()
    ]
    if rows:
        _PUT_BATCH.run(connection, rows)


def _differences(
    connection: Connection, asset: AssetState, readings: Readings
) -> tuple[SampleSet, int]:
    times = readings.samples.times
    if asset.last_sample is None or times.min() > asset.last_sample:
        appended = merge(readings)
        return appended, len(appended)
    width = readings.samples.values.shape[1]
    stored = SampleReader(connection, asset.id, width).at(times)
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
