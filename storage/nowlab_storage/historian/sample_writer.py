"""Stores samples that were sent, and moves the revisions that follow from them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sqlalchemy import BigInteger, Connection, Insert, bindparam, case, update

from nowlab_models.core.arrays import Bools, Ints
from nowlab_storage.clock import latest_on_time
from nowlab_storage.db.database import upsert
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import batches, samples, sensors
from nowlab_storage.historian import assets, fast_clocks, upstream_estimates
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.fast_clocks import Stamps
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import Readings, SampleSet, conflicts, merge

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
    .returning(sensors.c.id)
)


class ChangedTimes(NamedTuple):
    """The time range of some samples that were written."""

    first: int
    last: int
    last_on_time: int | None  # of those that are not stamped ahead of the server's clock

    @staticmethod
    def of(times: Ints) -> "ChangedTimes":
        """Returns the first and last of sorted times, and the last that is not in the future."""
        count = int(times.searchsorted(latest_on_time(), "right"))
        return ChangedTimes(int(times[0]), int(times[-1]), int(times[count - 1]) if count else None)

    def followed_by(self, later: "ChangedTimes") -> "ChangedTimes":
        """Returns the range that covers both this one and a `later` one."""
        return ChangedTimes(self.first, later.last, later.last_on_time or self.last_on_time)


@dataclass(frozen=True)
class Written:
    changed: SampleSet  # the samples that are new or changed
    conflicts: Bools  # (n, slots): sent cells that differed from a good reading before them
    new: Bools  # (n,): no sample of that time and batch id was stored before


def store(
    connection: Connection,
    asset: AssetState,
    readings: Readings,
    replace: bool = False,
    reported: Stamps | None = None,
) -> Written:
    """Merges readings into a locked asset's stored samples, and returns what changed or conflicted.

    A stored good reading stays, unless `replace`. Where some values only repeat a tag's earlier
    report, `reported` gives the tags and times of the real reports. Only those can show that a
    sender's clock is fast.
    """
    samples = readings.samples
    if asset.is_after_all(int(samples.times.min())):
        differing = conflicts(readings)
        changed = merge(readings if replace or not differing.any() else readings.without(differing))
        written, added = Written(changed, differing, np.ones(len(samples), bool)), len(changed)
    else:
        stored = SampleReader(connection, asset.id, samples.values.shape[1]).at(samples.times)
        differing = conflicts(readings, stored)
        merged = merge(Readings(stored), readings if replace else readings.without(differing))
        written = Written(_differences(stored, merged), differing, stored.locate(samples) < 0)
        added = len(merged) - len(stored)
    if len(changed := written.changed):
        put_rows(connection, asset.id, asset.sample_revision + 1, changed)
        extend_batches(connection, asset.id, batch_spans(changed, {}))
        note_changed(connection, asset, ChangedTimes.of(changed.times), added)
        if asset.fast_tags is not None or changed.times[-1] > latest_on_time():
            fast_clocks.note(connection, asset, reported or Stamps.of(readings.blanked))
    return written


def put_rows(connection: Connection, asset_id: int, revision: int, changed: SampleSet) -> None:
    """Upserts each sample as one row with this revision, keyed by its time and batch id."""
    rows = zip(changed.times.tolist(), changed.batch_ids(), changed.values, strict=True)
    _PUT_SAMPLE.run(
        connection,
        [
            {
                "asset_id": asset_id,
                "time": time,
                "batch": batch,
                "revision": revision,
                "readings": values.astype("<f8", copy=False).tobytes(),
            }
            for time, batch, values in rows
        ],
    )


def note_changed(
    connection: Connection, asset: AssetState, times: ChangedTimes, added: int
) -> None:
    """Updates a locked asset's sample revision, count and newest times after a write.

    `added` is the number of new samples. Sensors whose labels reach `times` are marked for
    training.
    """
    last = max(asset.last_sample or 0, times.last_on_time or 0)
    newest = max(asset.last_ahead or 0, times.last)
    assets.change_counters(
        connection,
        asset.id,
        sample_revision=asset.sample_revision + 1,
        sample_count=asset.sample_count + added,
        last_sample=last or None,
        last_ahead=newest if newest > last else None,
    )
    make_due(connection, asset.id, times.first)


def make_due(connection: Connection, asset_id: int, changed_from: int) -> None:
    """Marks for training an asset's sensors that have labels at or after `changed_from`.

    Their stored estimates of upstream sensors become stale from that time on.
    """
    due = _MAKE_DUE.fetch(connection, {"asset": asset_id, "first": changed_from})
    upstream_estimates.mark_stale(connection, [row[0] for row in due], changed_from)


def batch_spans(changed: SampleSet, spans: BatchSpans) -> BatchSpans:
    """Widens each batch's (first, last) time in `spans` to cover these samples, and returns it.

    `spans` is changed in place.
    """
    if changed.batches is not None:
        for time, batch in zip(changed.times.tolist(), changed.batches, strict=True):
            if batch:
                first, last = spans.get(batch, (time, time))
                spans[batch] = min(first, time), max(last, time)
    return spans


def extend_batches(connection: Connection, asset_id: int, spans: BatchSpans) -> None:
    """Widens each batch's stored first and last time to cover its span, or adds the batch."""
    rows = [
        {"asset_id": asset_id, "batch": batch, "first_time": first, "last_time": last}
        for batch, (first, last) in spans.items()
    ]
    if rows:
        _PUT_BATCH.run(connection, rows)


def _differences(stored: SampleSet, merged: SampleSet) -> SampleSet:
    """Returns the samples of `merged` that are not in `stored`, or have other readings there."""
    kept = merged.locate(stored)
    old, new = stored.values, merged.values[kept]
    differs = np.ones(len(merged), bool)
    differs[kept] = ((old != new) & ~(np.isnan(old) & np.isnan(new))).any(axis=1)
    return merged[differs]


def _put_sample(dialect: str) -> Insert:
    """Builds the upsert of a sample's row, which replaces the readings and the revision."""
    statement = upsert(dialect, samples)
    return statement.on_conflict_do_update(
        index_elements=list(samples.primary_key),
        set_={"revision": statement.excluded.revision, "readings": statement.excluded.readings},
    )


def _put_batch(dialect: str) -> Insert:
    """Builds the upsert of a batch's row, which only ever widens the batch's time span."""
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
