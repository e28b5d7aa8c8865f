"""Makes some of an asset's samples read as wanted, whatever rows and blocks they lie in."""

import numpy as np
from sqlalchemy import Connection, bindparam, delete, select

from nowlab_models.core.arrays import Bools
from nowlab_storage.clock import LATEST, latest_on_time
from nowlab_storage.db.tables import batches, samples
from nowlab_storage.historian import assets, expiry, fast_clocks, removal, sample_writer
from nowlab_storage.historian.expiry import Span
from nowlab_storage.historian.sample_reader import SENT_SAMPLES, SampleReader
from nowlab_storage.historian.sample_set import SampleSet, same_cells
from nowlab_storage.historian.sample_writer import ChangedTimes

_DROP_ROW = delete(samples).where(
    samples.c.asset_id == bindparam("asset"),
    samples.c.time == bindparam("at"),
    samples.c.batch == bindparam("of"),
)


def overwrite(
    connection: Connection, asset_id: int, wanted: SampleSet, stays: Bools, counted: int
) -> None:
    """Stores the samples of `wanted` where the mask `stays` is true, and deletes its other ones.

    The asset must be locked. Only samples that differ from the stored ones are written. `counted`
    is how many of these samples the asset's sample count includes so far.
    """
    asset = assets.get(connection, asset_id)
    assert asset is not None
    revision, piece = asset.sample_revision + 1, Span(int(wanted.times[0]), int(wanted.times[-1]))
    stored = SampleReader(connection, asset_id, wanted.values.shape[1]).around(wanted.times)
    found = stored.locate(wanted) >= 0
    right = found & same_cells(stored.values_at(wanted), wanted.values).all(axis=1)
    if len(wrong := wanted[stays & ~right]):
        sample_writer.put_rows(connection, asset_id, revision, wrong)
    if len(unwanted := wanted[found & ~stays]):
        sent = SampleReader(connection, asset_id, 0).sent_since(0, *piece, limit=1)
        if len(sent):
            rows = [{"asset": asset_id, "at": at, "of": of} for at, of in unwanted.identities()]
            connection.execute(_DROP_ROW, rows)
            SENT_SAMPLES.cut(connection, asset_id, piece, only=unwanted)
        expiry.cut_blocks(connection, asset_id, piece, only=unwanted)
    if len(kept := wanted[stays]):
        sample_writer.extend_batches(connection, asset_id, sample_writer.batch_spans(kept, {}))
        sample_writer.note_changed(connection, asset, ChangedTimes.of(kept.times), 0)
    if len(ahead := wrong.within(latest_on_time() + 1, LATEST)):
        fast_clocks.note(connection, asset, fast_clocks.Stamps.of(ahead))
    shrunk = sorted(set(wanted[~stays].batch_ids()) - {""})
    own = batches.c.asset_id == asset_id, batches.c.batch.in_(shrunk)
    spans = connection.execute(select(batches).where(*own)).all()
    connection.execute(delete(batches).where(*own))
    count = asset.sample_count + int(np.sum(stays)) - counted
    removal.recount(connection, assets.get(connection, asset_id) or asset, piece, spans, count)
    assets.change_counters(connection, asset_id, sample_revision=revision, bulk_revision=revision)
