"""Takes back what an import or a removal did to samples, a piece at a time.

A cell goes back to what was found there, unless it has been changed since. If a later import or
removal has touched it, that one inherits what was found, so they can be undone in any order.
"""

from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, Exists, exists, func, or_, select

from nowlab_models.core.arrays import Bools, Floats
from nowlab_storage.db.tables import blocks, hidden_blocks, imports, prior_blocks
from nowlab_storage.historian import block_store, import_log
from nowlab_storage.historian.block_store import BLOCKS_A_TRANSACTION, REPEATED
from nowlab_storage.historian.expiry import Span
from nowlab_storage.historian.import_log import LoggedImport
from nowlab_storage.historian.overwriting import overwrite
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import Readings, SampleSet, merge, same_cells

ROWS_A_PIECE = 8000

_GIVEN = blocks, hidden_blocks
_TABLES = (*_GIVEN, prior_blocks)


class UndonePiece(NamedTuple):
    span: Span
    withdrawn: list[int]  # the slots in which a reading went, or was replaced
    kept: int  # readings that stay as they are, since something later gave them
    last: bool


class _Trace(NamedTuple):
    """The readings of some samples after and before one import or removal."""

    after: Floats  # (n, slots)
    before: Floats
    was_blank: Bools  # (n,): it found a sample that had no reading

    @staticmethod
    def at(samples: SampleSet, given: SampleSet, prior: SampleSet) -> "_Trace":
        """Returns what an import stored and what it replaced, with one row for each of `samples`.

        `given` has the readings that the import stored, and `prior` the old values that it found.
        """
        before = prior.values_at(samples)
        was_blank = (prior.locate(samples) >= 0) & np.isnan(before).all(axis=1)
        return _Trace(given.values_at(samples), before, was_blank)

    @property
    def changed(self) -> Bools:
        """Returns a mask of the cells in which the import added, replaced or removed a reading."""
        return np.asarray(~np.isnan(self.after) | np.isfinite(self.before))


def undo_piece(connection: Connection, logged: LoggedImport, width: int) -> UndonePiece | None:
    """Undoes the earliest remaining part of an import. Returns None if none is left.

    A cell gets its old value back only if no later import or removal has touched it, and it still
    holds what this import left. A sample that loses its last reading is deleted, unless it was
    there before as a blank one. The asset must be locked.
    """
    if (span := _next_span(connection, logged.id)) is None:
        return None
    given, prior = _stored_and_prior_readings(connection, logged.id, span, width)
    samples = merge(Readings(given), Readings(prior))
    end = int(samples.times[:ROWS_A_PIECE][-1])
    span, samples = Span(span.start, end), samples.within(span.start, end)
    own = _Trace.at(samples, given, prior)
    stored = SampleReader(connection, logged.asset_id, width).around(samples.times)
    present, found = stored.values_at(samples), stored.locate(samples) >= 0
    for table in _TABLES:
        block_store.cut(connection, table, table.c.import_id == logged.id, span)
    untouched, joins = own.changed, import_log.later_joins(connection, logged)
    concerned = or_(*_has_blocks(span), imports.c.id.in_(joins))
    for later in import_log.later_ids(connection, logged, concerned):
        untouched &= ~_pass_priors_to_later_import(connection, later, samples, own, untouched)
        for source, target in joins.get(later, ()):
            _extend_to_renamed_slots(connection, later, (source, target), samples, own, untouched)
    restored = untouched & same_cells(present, own.after)
    wanted = samples.with_values(np.where(restored, own.before, present))
    stays = wanted.has_reading(range(width)) | (found & ~restored.any(axis=1))
    stays |= own.was_blank & (found | np.isnan(own.after).all(axis=1))
    overwrite(connection, logged.asset_id, wanted, stays, int(found.sum()))
    withdrawn = np.flatnonzero((restored & ~np.isnan(present)).any(axis=0)).tolist()
    kept = int((own.changed & ~restored & ~np.isnan(present)).sum())
    return UndonePiece(span, withdrawn, kept, _next_span(connection, logged.id) is None)


def slots_to_restore(connection: Connection, import_id: int, width: int) -> set[int]:
    """Finds the tag columns in which undoing an import or a removal would put a reading back."""
    slots: set[int] = set()
    own = select(*prior_blocks.c["first_time", "last_time"]).filter_by(import_id=import_id)
    for first, last in connection.execute(own).all():
        prior = block_store.read(connection, [prior_blocks], import_id, (first, last), width)
        slots.update(np.flatnonzero(np.isfinite(prior.values).any(axis=0)).tolist())
    return slots


def _next_span(connection: Connection, import_id: int) -> Span | None:
    """Returns the earliest time span of an import that is still to undo, or None if none is.

    The span has at most about BLOCKS_A_TRANSACTION blocks in each table.
    """
    starts, ends = [], []
    limits: list[int] = []
    for table in _TABLES:
        own = table.c.import_id == import_id
        first = select(table.c.last_time).where(own).order_by(table.c.last_time)
        if lasts := connection.scalars(first.limit(BLOCKS_A_TRANSACTION)).all():
            starts.append(connection.scalar(select(func.min(table.c.first_time)).where(own)))
            ends.append(lasts[-1])
            limits += lasts[BLOCKS_A_TRANSACTION - 1 :]
    return Span(min(starts), min(limits, default=max(ends))) if starts else None


def _stored_and_prior_readings(
    connection: Connection, import_id: int, span: Span, width: int
) -> tuple[SampleSet, SampleSet]:
    """Returns the readings that an import stored in a span, and the old values that it found."""
    given = block_store.read(connection, _GIVEN, import_id, span, width)
    return given, block_store.read(connection, [prior_blocks], import_id, span, width)


def _has_blocks(span: Span) -> list[Exists]:
    """Returns, for each block table, an SQL condition that an import has a block in the span."""
    return [
        exists().where(table.c.import_id == imports.c.id, block_store.overlapping(table, span))
        for table in _TABLES
    ]


def _extend_to_renamed_slots(
    connection: Connection,
    rename: int,
    join: tuple[int, int],
    samples: SampleSet,
    own: _Trace,
    free: Bools,
) -> None:
    """Extends an undo to the readings that a later tag rename copied to another column.

    `rename` is its import id, and `join` the source and target slot. `own` traces the import being
    undone, and `free` marks the cells that no later import has touched. Both are changed in place.
    """
    (source, target), span = join, Span(int(samples.times[0]), int(samples.times[-1]))
    prior = block_store.read(connection, [prior_blocks], rename, span, free.shape[1])
    found = prior.values_at(samples)[:, target]
    gone = free[:, source] & np.isnan(own.before[:, source])
    copied = free[:, source] & ~free[:, target] & (found != REPEATED)
    own.after[copied, target], free[copied, target] = own.after[copied, source], True
    own.before[copied, target] = np.where(gone, found, own.before[:, source])[copied]
    for table in _TABLES:  # the rename now had nothing to copy there
        of_rename = table.c.import_id == rename
        for _, part in block_store.cut(connection, table, of_rename, span, only=samples[gone]):
            part.values[:, target : target + 1] = np.nan
            kept = part[part.has_reading(range(part.values.shape[1]))]
            block_store.put(connection, table, rename, kept)


def _pass_priors_to_later_import(
    connection: Connection, heir: int, samples: SampleSet, own: _Trace, free: Bools
) -> Bools:
    """Passes the old values of an import being undone to a later import of the same cells.

    Undoing that later import, the `heir`, then restores what was there before either. `own` is the
    import being undone, and `free` marks its cells that no import in between has touched. Returns a
    mask of all cells that the heir changed or repeated, which this undo must leave alone.
    """
    span = Span(int(samples.times[0]), int(samples.times[-1]))
    given, prior = _stored_and_prior_readings(connection, heir, span, samples.values.shape[1])
    theirs = _Trace.at(samples, given, prior)
    repeated = free & (theirs.before == REPEATED) & ~np.isnan(own.after)
    inherited = repeated | (free & theirs.changed & same_cells(theirs.before, own.after))
    if (rows := inherited.any(axis=1)).any():
        before = samples.with_values(np.where(inherited, own.before, theirs.before))
        telling = rows & (before.has_reading(range(free.shape[1])) | own.was_blank)
        of_heir = prior_blocks.c.import_id == heir
        block_store.cut(connection, prior_blocks, of_heir, span, only=samples[rows])
        block_store.put(connection, prior_blocks, heir, before[telling])
        taken = samples.with_values(np.where(repeated, own.after, np.nan))
        block_store.put(connection, blocks, heir, taken[repeated.any(axis=1)])
    return np.asarray(theirs.changed | (theirs.before == REPEATED))
