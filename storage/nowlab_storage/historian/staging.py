"""Imports: written in short transactions that readers ignore, then published in one."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, Table, delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from nowlab_models.core.arrays import Floats, Ints
from nowlab_storage.clock import LATEST, SECOND, latest_on_time, now
from nowlab_storage.db.database import Database, StorageUnavailableError
from nowlab_storage.db.tables import blocks, imports, prior_blocks
from nowlab_storage.historian import assets, block_store, fast_clocks, history_changes
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.block_store import BLOCKS_A_TRANSACTION, REPEATED, BlockFields
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import Readings, SampleSet, concatenate, merge
from nowlab_storage.historian.sample_writer import (
    BatchSpans,
    ChangedTimes,
    batch_spans,
    extend_batches,
    note_changed,
)

ABANDONED_AFTER = 6 * 3600 * SECOND
EXAMPLES = 3  # of the readings that it replaces


class AssetDeletedError(Exception):
    """The asset was deleted while samples were staged for it, and took them with it."""


class ReplacedReading(NamedTuple):
    time: int
    slot: int
    old: float
    new: float


class StagedImport:
    """An import of samples that is written in stages, and is invisible until it is published.

    It holds only the cells that differ from what is stored, so a repeated import adds nothing. The
    old values of those cells are kept too, for an undo.
    """

    def __init__(
        self, database: Database, asset: AssetState, dry_run: bool = False, replace: bool = True
    ) -> None:
        """Begins an import. A `dry_run` counts the changes and writes nothing.

        Without `replace`, writing stops at the first stored reading that the import would change,
        and from there on it only counts.
        """
        self._database = database
        self._before = asset
        self._dry_run = dry_run
        self._replace = replace
        self._id: int | None = None
        self._priors: list[BlockFields] = []  # not written until something changes
        self._new: list[SampleSet] = []  # times and batch ids only
        self._width = 0
        self._spans: BatchSpans = {}
        self._ahead: list[SampleSet] = []
        self._range: ChangedTimes | None = None
        self.added = 0
        self.updated = 0
        self.replaced = 0  # readings
        self.examples: list[ReplacedReading] = []  # the first of those
        self.last_replaced = 0  # the time of the last such reading
        self.replaced_slots: set[int] = set()

    @property
    def asset_id(self) -> int:
        return self._before.id

    @property
    def changes_samples(self) -> bool:
        """Tells whether the chunks added so far add or change any sample."""
        return self._range is not None

    def begin(self, connection: Connection) -> int:
        """Returns the import's id, and first creates its row if it has none yet."""
        if self._id is None:
            self._id = start_import(connection, self.asset_id)
        return self._id

    def add(self, chunk: SampleSet) -> None:
        """Writes a chunk's new and changed readings, unseen by readers, and counts the changes.

        The chunk must be later than all chunks before. NaN is a blank cell, which changes nothing.
        """
        changed, new = self._differences(merge(Readings(chunk, ~np.isnan(chunk.values))))
        if not len(changed):
            return
        self.added += len(new)
        self.updated += len(changed) - len(new)
        self._new.append(SampleSet(new.times, np.empty((len(new), 0)), new.batches))
        batch_spans(changed, self._spans)
        if changed.times[-1] > latest_on_time():
            self._ahead.append(changed.within(latest_on_time(), LATEST))
        times = ChangedTimes.of(changed.times)
        self._range = self._range.followed_by(times) if self._range else times
        if self._should_write:
            try:
                self._write(changed)
            except IntegrityError as error:  # the only constraints are the foreign keys
                raise AssetDeletedError from error

    @property
    def has_begun(self) -> bool:
        """Tells whether the import has written anything, and so is worth a long lock wait."""
        return self._id is not None

    def overtaken(self, asset: AssetState) -> bool:
        """Tells whether the asset has had another import or a deletion since this one began.

        This import holds only its differences from the samples of that time, so it is then invalid.
        """
        return asset.bulk_revision != self._before.bulk_revision

    def is_stale(self, connection: Connection, asset: AssetState) -> bool:
        """Tells whether a write since this import began conflicts with it, so that it must restart.

        That is so if a sample sent meanwhile has a reading in a cell that this import has staged.
        """
        if self.overtaken(asset):
            return True
        unchanged = asset.sample_revision == self._before.sample_revision
        if unchanged or self._range is None or self._id is None:
            return False
        reader = SampleReader(connection, asset.id, self._width)
        sent = reader.sent_since(self._before.sample_revision, *self._range[:2])
        for span in _dense_spans(sent.times):
            staged = block_store.read(connection, [blocks], self._id, span, self._width)
            if (~np.isnan(staged.values + sent.values_at(staged))).any():
                return True
        return False

    def publish(self, connection: Connection, asset: AssetState, even_empty: bool = False) -> None:
        """Makes the staged samples visible, and marks the asset's sensors for training.

        It runs in the caller's transaction, with the asset locked. An import that changes no sample
        is recorded only with `even_empty`.
        """
        if self._range is None and not even_empty:
            return
        import_id, revision = self.begin(connection), asset.sample_revision + self.changes_samples
        block_store.add(connection, prior_blocks, import_id, self._priors)
        connection.execute(update(imports).filter_by(id=import_id).values(revision=revision))
        if self._range is None:
            return
        self.added -= self._count_sent_meanwhile(connection, asset, self._range[:2])
        extend_batches(connection, asset.id, self._spans)
        note_changed(connection, asset, self._range, self.added)
        if self._ahead:
            fast_clocks.note(connection, asset, fast_clocks.Stamps.of(concatenate(self._ahead)))
        assets.change_counters(connection, asset.id, bulk_revision=revision)
        # Also past the last label: new rows can help a model that is waiting for more samples.
        history_changes.note_for_asset(connection, asset.id, self._range.first)

    def discard(self) -> None:
        """Deletes the staged samples, unless they are published.

        What the database refuses now is left to `discard_abandoned`.
        """
        if self._id is not None:
            with suppress(StorageUnavailableError):
                _discard(self._database, self._id)

    @property
    def _should_write(self) -> bool:
        """Tells whether to go on writing: not in a dry run, nor after a forbidden replacement."""
        return not self._dry_run and (self._replace or not self.replaced)

    def _differences(self, chunk: SampleSet) -> tuple[SampleSet, SampleSet]:
        """Compares a chunk with the stored samples. Returns its changed samples, and its new ones.

        The changed samples include the new. Cells equal to the stored ones are set to NaN in
        `chunk` itself, and the old values are noted for an undo.
        """
        self._width = chunk.values.shape[1]
        stored = self._stored_at(chunk.times, self._width)
        at = stored.locate(chunk)
        known = at >= 0
        if known.any():
            given, old = chunk[known], stored.values[at[known]]
            chunk.values[known] = np.where(given.values == old, np.nan, given.values)
            self._keep_prior_values(given, old)
        return chunk[np.flatnonzero(~np.isnan(chunk.values).all(axis=1))], chunk[~known]

    def _keep_prior_values(self, given: SampleSet, old: Floats) -> None:
        """Counts the readings that `given` would replace, and keeps prior values for an undo."""
        differs, repeated = np.abs(given.values - old) > 0, given.values == old
        if len(rows := np.flatnonzero(differs.any(axis=1))):
            self.examples += [
                ReplacedReading(
                    int(given.times[row]), slot, old[row, slot], given.values[row, slot]
                )
                for row in rows[:EXAMPLES]
                for slot in np.flatnonzero(differs[row])[:EXAMPLES].tolist()
            ][: EXAMPLES - len(self.examples)]
            self.replaced += int(differs.sum())
            self.last_replaced = int(given.times[rows[-1]])
            self.replaced_slots.update(np.flatnonzero(differs.any(axis=0)).tolist())
        if self._should_write:
            prior = given.with_values(np.where(differs, old, np.where(repeated, REPEATED, np.nan)))
            # A blank row says that there was a sample with no reading.
            telling = (differs | repeated).any(axis=1) | np.isnan(old).all(axis=1)
            self._priors += block_store.packed(prior_blocks, prior[telling])

    def _stored_at(self, times: Ints, width: int) -> SampleSet:
        """Reads the stored samples that have these times."""
        # A sparse file may span far more stored samples than it has rows, so read in pages.
        found = [Readings(SampleSet.empty(width))]
        page_size = len(times) + 4096
        with self._database.read() as connection:
            reader = SampleReader(connection, self._before.id, width)
            while len(times):
                page = reader.first(int(times[0]), int(times[-1]), page_size)
                found.append(Readings(page[np.isin(page.times, times)]))
                if len(page) < page_size:
                    break
                found.append(Readings(reader.at(np.intersect1d(times, page.times[-1:]))))
                times = times[times > page.times[-1]]
        return merge(*found)

    def _write(self, changed: SampleSet) -> None:
        """Writes changed samples as unpublished blocks, then the old values pending for an undo."""
        self._add_blocks(blocks, block_store.packed(blocks, changed))
        self._add_blocks(prior_blocks, self._priors)
        self._priors = []

    def _add_blocks(self, table: Table, rows: list[BlockFields]) -> None:
        """Inserts this import's blocks into `table`, BLOCKS_A_TRANSACTION to each transaction."""
        for start in range(0, len(rows), BLOCKS_A_TRANSACTION):
            with self._database.write(patient=self.has_begun) as connection:
                group = rows[start : start + BLOCKS_A_TRANSACTION]
                block_store.add(connection, table, self.begin(connection), group)

    def _count_sent_meanwhile(
        self, connection: Connection, asset: AssetState, span: tuple[int, int]
    ) -> int:
        """Counts this import's new samples that were also sent live since it began.

        The asset's sample count has them already, so they must not be added again.
        """
        if asset.sample_revision == self._before.sample_revision:
            return 0
        sent = SampleReader(connection, asset.id, 0).sent_since(self._before.sample_revision, *span)
        return sum(int((new.locate(sent) >= 0).sum()) for new in self._new) if len(sent) else 0


def start_import(connection: Connection, asset_id: int) -> int:
    """Inserts the row of a new, unpublished import, and returns the import's id."""
    started = insert(imports).values(asset_id=asset_id, started_at=now())
    return int(connection.execute(started.returning(imports.c.id)).scalar_one())


def _dense_spans(times: Ints) -> list[tuple[int, int]]:
    """Groups sorted times into (first, last) spans, splitting at each gap of over a day."""
    parts = np.split(times, np.flatnonzero(np.diff(times) > 86_400 * SECOND) + 1)
    return [(int(part[0]), int(part[-1])) for part in parts if len(part)]


def discard_abandoned(database: Database) -> None:
    """Deletes the imports still unpublished after ABANDONED_AFTER, and unused unnamed assets.

    A process that was killed in mid-import leaves those behind.
    """
    unpublished = select(imports.c.id).where(
        imports.c.revision.is_(None), imports.c.started_at < now() - ABANDONED_AFTER
    )
    with database.read() as connection:
        abandoned = list(connection.scalars(unpublished))
    for import_id in abandoned:
        _discard(database, import_id)
    with database.write() as connection:
        assets.remove_unused(connection)


def _discard(database: Database, import_id: int) -> None:
    """Deletes an import with its blocks, unless the import has been published."""
    # A commit can succeed and still raise, when its answer is lost; then the import must stay.
    unpublished = (imports.c.id == import_id) & imports.c.revision.is_(None)
    with database.read() as connection:
        if connection.scalar(select(imports.c.id).where(unpublished)) is None:
            return
    for table in (blocks, prior_blocks):
        block_store.clear(database, table, unpublished)
    with database.write() as connection:
        connection.execute(delete(imports).where(unpublished))
