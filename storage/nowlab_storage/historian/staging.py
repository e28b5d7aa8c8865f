"""Imports: written in short transactions that readers ignore, then published in one."""

from contextlib import suppress

import numpy as np
from sqlalchemy import Connection, delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from nowlab_models.core.arrays import Ints
from nowlab_storage.clock import LATEST, SECOND, latest_on_time, now
from nowlab_storage.db.database import Database, StorageUnavailableError
from nowlab_storage.db.tables import blocks, imports
from nowlab_storage.historian import assets, fast_clocks, history_changes
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import Readings, SampleSet, concatenate, merge
from nowlab_storage.historian.sample_writer import (
    BatchSpans,
    ChangedTimes,
    batch_spans,
    extend_batches,
    note_changed,
)

BLOCK_CELLS = 16_384
BLOCKS_A_TRANSACTION = 16
ABANDONED_AFTER = 6 * 3600 * SECOND


class AssetDeletedError(Exception):
    """The asset was deleted while samples were staged for it, and took them with it."""


class StagedImport:
    """Holds only the cells that differ from what is stored, so a repeated import adds nothing."""

    def __init__(self, database: Database, asset: AssetState, dry_run: bool = False) -> None:
        self._database = database
        self._before = asset
        self._dry_run = dry_run
        self._id: int | None = None
        self._new: list[SampleSet] = []  # times and batch ids only
        self._spans: BatchSpans = {}
        self._ahead: list[SampleSet] = []
        self._range: ChangedTimes | None = None
        self.added = 0
        self.updated = 0
        self.replaced: tuple[int, int] | None = None  # time and slot of a reading that it changes
        self.last_replaced = 0  # the time of the last such reading
        self.replaced_slots: set[int] = set()

    @property
    def asset_id(self) -> int:
        return self._before.id

    def begin(self, connection: Connection) -> None:
        """Put it on record, which the first samples would otherwise do."""
        started = insert(imports).values(asset_id=self.asset_id, started_at=now())
        self._id = connection.scalar(started.returning(imports.c.id))

    def add(self, chunk: SampleSet) -> None:
        """Stage samples that are later than all those staged before. NaN is a blank cell."""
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
        if not self._dry_run:
            try:
                self._write(changed)
            except IntegrityError as error:  # the only constraints are the foreign keys
                raise AssetDeletedError from error

    @property
    def has_begun(self) -> bool:
        """Whether anything is written. From then on it is worth a long wait for a lock."""
        return self._id is not None

    def overtaken(self, asset: AssetState) -> bool:
        """Whether another import was published meanwhile, which spoils the comparison."""
        return asset.bulk_revision != self._before.bulk_revision

    def publish(self, connection: Connection, asset: AssetState) -> None:
        """Make it visible, in the caller's transaction, with the asset locked."""
        if self._range is None:
            return
        self.added -= self._sent_meanwhile(connection, asset, self._range[:2])
        revision = asset.sample_revision + 1
        connection.execute(
            update(imports).where(imports.c.id == self._id).values(revision=revision)
        )
        extend_batches(connection, asset.id, self._spans)
        note_changed(connection, asset, self._range, self.added)
        if self._ahead:
            fast_clocks.note(connection, asset, fast_clocks.Stamps.of(concatenate(self._ahead)))
        assets.change_counters(connection, asset.id, bulk_revision=revision)
        # Also past the last label: new rows can help a model that is waiting for more samples.
        history_changes.note_for_asset(connection, asset.id, self._range.first)

    def discard(self) -> None:
        """Unless it is published. What the database refuses now is left to `discard_abandoned`."""
        if self._id is not None:
            with suppress(StorageUnavailableError):
                _discard(self._database, self._id)

    def _differences(self, chunk: SampleSet) -> tuple[SampleSet, SampleSet]:
        stored = self._stored_at(chunk.times, chunk.values.shape[1])
        at = stored.locate(chunk)
        known = at >= 0
        if known.any():
            cells = chunk.values[known]
            old = stored.values[at[known]]
            chunk.values[known] = np.where(cells == old, np.nan, cells)
            rows, slots = np.nonzero(np.abs(cells - old) > 0)
            if len(rows):
                times = chunk.times[known]
                self.replaced = self.replaced or (int(times[rows[0]]), int(slots[0]))
                self.last_replaced = int(times[rows[-1]])
                self.replaced_slots.update(np.unique(slots).tolist())
        return chunk[np.flatnonzero(~np.isnan(chunk.values).all(axis=1))], chunk[~known]

    def _stored_at(self, times: Ints, width: int) -> SampleSet:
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
        size = max(BLOCK_CELLS // changed.values.shape[1], 16)
        pieces = [changed[start : start + size] for start in range(0, len(changed), size)]
        for start in range(0, len(pieces), BLOCKS_A_TRANSACTION):
            with self._database.write(patient=self.has_begun) as connection:
                if self._id is None:
                    self.begin(connection)
                group = pieces[start : start + BLOCKS_A_TRANSACTION]
                rows = [{"import_id": self._id, **block_fields(piece)} for piece in group]
                connection.execute(insert(blocks), rows)

    def _sent_meanwhile(
        self, connection: Connection, asset: AssetState, span: tuple[int, int]
    ) -> int:
        """How many of the new samples a gateway has also sent, and so counted, since staging."""
        if asset.sample_revision == self._before.sample_revision:
            return 0
        sent = SampleReader(connection, asset.id, 0).sent_since(self._before.sample_revision, *span)
        return sum(int((new.locate(sent) >= 0).sum()) for new in self._new) if len(sent) else 0


def block_fields(piece: SampleSet) -> dict[str, object]:
    return {
        "first_time": int(piece.times[0]),
        "last_time": int(piece.times[-1]),
        "batches": None if piece.batches is None else piece.batch_ids(),
        "times": piece.times.astype("<i8", copy=False).tobytes(),
        "readings": piece.values.astype("<f8", copy=False).tobytes(),
    }


def discard_abandoned(database: Database) -> None:
    """Free what a process that was killed in mid-import left behind."""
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
    # A commit can succeed and still raise, when its answer is lost; then the import must stay.
    unpublished = (imports.c.id == import_id) & imports.c.revision.is_(None)
    some = select(blocks.c.id).join(imports).where(unpublished).limit(BLOCKS_A_TRANSACTION)
    while True:
        with database.write() as connection:
            if not connection.execute(delete(blocks).where(blocks.c.id.in_(some))).rowcount:
                connection.execute(delete(imports).where(unpublished))
                return
