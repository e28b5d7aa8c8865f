"""Joins the histories of two tags, when a rename gives one the name of the other.

The readings to copy are staged unseen, and appear in the transaction that renames.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from nowlab.errors import ConflictError
from nowlab.services.asset import Asset
from nowlab.services.configuration.placement import sample_pages
from nowlab.services.configuration.renaming import Rename, planned_joins
from nowlab.services.ingest.file_samples import CHUNK_CELLS
from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.db.database import Database
from nowlab_storage.historian import assets, import_log, misdated, sample_writer
from nowlab_storage.historian.sample_set import Readings, SampleSet
from nowlab_storage.historian.staging import AssetDeletedError, StagedImport

Joins = Sequence[tuple[int, int]]  # from which slot to which, in order

_OVERTAKEN = "An import or a change came while the tag's history was copied. Send it again."


@dataclass(frozen=True)
class HistoryJoin:
    """The readings that renames must copy from one tag to another, staged but not yet visible."""

    joins: Joins = ()
    asset: Asset | None = None  # as it was when the copy began
    staged: StagedImport | None = None

    def publish(self, connection: Connection, locked: Asset, renames: Sequence[Rename]) -> None:
        """Makes the staged readings visible under the renamed tags, and copies any sent since.

        Call it in the renames' transaction. It raises if an import or a change of settings came
        after staging.
        """
        if not (joins := [one.join for one in renames if one.join]):
            return
        asset, staged = self.asset, self.staged
        state = assets.get(connection, locked.id) or locked.state
        if not (asset and staged and (asset.id, self.joins) == (locked.id, joins)):
            raise ConflictError(_OVERTAKEN, renames[0].field)
        if staged.overtaken(state):
            raise ConflictError(_OVERTAKEN, renames[0].field)
        recent = locked.reader(connection).sent_since(asset.state.sample_revision, EARLIEST, LATEST)
        staged.publish(connection, state, even_empty=True)
        import_log.note_joins(connection, staged.begin(connection), joins)
        if len(recent):
            state = assets.get(connection, locked.id) or state
            targets = np.isin(np.arange(locked.layout.width), [target for _, target in joins])
            joined = Readings(
                _fill_blanks_from_sources(recent, joins), np.tile(targets, (len(recent), 1))
            )
            sample_writer.store(connection, state, joined, replace=True)
        for source, target in joins:
            misdated.hand_over(connection, locked.id, locked.id, {source: target})


@contextmanager
def staged_join(
    database: Database, asset: Asset | None, texts: Sequence[str], allowed: Collection[str] | None
) -> Iterator[HistoryJoin]:
    """Prepares, unseen by readers, to merge the histories of tags that renames give one name.

    `texts` are the renames, as `old:new`. Years of samples cannot be copied in one commit. Whatever
    is not published inside the block is discarded.
    """
    if asset is None or not asset.open_to(allowed) or not (joins := planned_joins(asset, texts)):
        yield HistoryJoin()
        return
    staged, width = StagedImport(database, asset.state), max(target for _, target in joins) + 1
    try:
        for page in sample_pages(database, asset.reader, CHUNK_CELLS // asset.layout.width):
            gained = np.where(
                np.isnan(page.values), _fill_blanks_from_sources(page, joins).values, np.nan
            )
            for source, target in joins:  # an undo must know which readings the tag had already
                own = page.values[:, source] == page.values[:, target]
                gained[own, target] = page.values[own, target]
            copies = SampleSet(page.times, gained[:, :width], page.batches)
            if len(copies := copies[copies.has_reading(range(width))]):
                staged.add(copies)
        yield HistoryJoin(joins, asset, staged)
    except AssetDeletedError:
        raise ConflictError(_OVERTAKEN, "asset") from None
    finally:
        staged.discard()


def _fill_blanks_from_sources(samples: SampleSet, joins: Joins) -> SampleSet:
    """Returns the samples with each (source, target) pair's target column filled where blank."""
    readings = Readings(samples)
    for source, target in joins:
        readings = readings.filled({source: target})
    return readings.samples
