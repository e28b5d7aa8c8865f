"""Reads an asset's samples: those that were sent and those imported, in the order of storing."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from sqlalchemy import Connection, bindparam, select

from nowlab_models.core.arrays import Ints
from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.db.columns import LazyColumns
from nowlab_storage.db.prepared import Prepared
from nowlab_storage.db.tables import batches, blocks, imports, sample_blocks, samples
from nowlab_storage.historian.block_store import KeptBlocks
from nowlab_storage.historian.packed_reader import PackedReader
from nowlab_storage.historian.packed_tables import PackedTable
from nowlab_storage.historian.sample_set import Readings, SampleSet, batch_array, merge, widened

Layer = tuple[int, Readings]  # with the revision that stored it

_SHARED_READS = 16  # several times what one window takes; it bounds their memory
_BLOCK_INDEX = Prepared(
    select(blocks.c.id, imports.c.revision, blocks.c.first_time, blocks.c.last_time)
    .join_from(imports, blocks)
    .where(
        imports.c.asset_id == bindparam("asset"),
        imports.c.revision.is_not(None),
        blocks.c.last_time >= bindparam("start"),
    )
)
_BLOCK = select(blocks.c.times, blocks.c.readings, blocks.c.batches).where(
    blocks.c.id == bindparam("block")
)


class SentSampleTable(PackedTable):
    """The table of samples that were sent live, not imported."""

    def marks(self, columns: LazyColumns) -> Ints:
        """Returns the asset's sample revision at which each row was written."""
        return columns.get("revision")


SENT_SAMPLES = SentSampleTable(samples, sample_blocks, {"readings": "<f8"})


class SharedReads:
    """A cache of query results that the readers of an asset's sensors share in one request."""

    def __init__(self) -> None:
        self._found: dict[Hashable, Any] = {}

    def get(self, query: Hashable, run: Callable[[], Any]) -> Any:
        """Returns the cached result of `query`, or calls `run` and caches that if there is room."""
        if query in self._found:
            return self._found[query]
        found = run()
        if len(self._found) < _SHARED_READS:
            self._found[query] = found
        return found


class SampleReader:
    """Reads an asset's samples, merging those that were sent live with those imported.

    A reader is short-lived: it remembers which blocks it found, so it misses a later import.
    """

    def __init__(
        self, connection: Connection, asset_id: int, width: int, shared: SharedReads | None = None
    ) -> None:
        """Opens an asset's samples, with the first `width` slots of each.

        Readers that have the same `shared` run an identical query only once.
        """
        self._connection = connection
        self._shared = shared
        self.asset_id = asset_id
        self._width = width
        self._index = np.empty((0, 4), np.int64)
        self._indexed_from = LATEST
        self._kept = KeptBlocks[SampleSet]()
        self._sent = PackedReader(connection, SENT_SAMPLES, asset_id)

    def first(self, start: int, end: int, limit: int) -> SampleSet:
        """Returns the first `limit` samples with start <= time <= end."""
        rows = self._rows(start, end, limit)
        if len(rows) == limit > 0:
            end = int(rows.times[-1])
        found = self._blocks(start, end)
        layers = self._enough(found[np.argsort(found[:, 2])], start, end, limit, direction=1)
        return self._merged(rows, layers)[:limit]

    def last(self, start: int, end: int, limit: int) -> SampleSet:
        """Returns the last `limit` samples with start <= time <= end."""
        rows = self._rows(start, end, limit, backward=True)
        if len(rows) == limit > 0:
            start = int(rows.times[0])
        found = self._blocks(start, end)
        layers = self._enough(found[np.argsort(-found[:, 3])], start, end, limit, direction=-1)
        merged = self._merged(rows, layers)
        return merged[max(len(merged) - limit, 0) :]

    def at(self, times: Ints) -> SampleSet:
        """Returns the samples at these times, of whatever batch."""
        if not len(times):
            return self._narrowed(SampleSet.empty(self._width))
        times = np.unique(times)
        if len(times) == 1:
            return SampleReader.first(self, int(times[0]), int(times[0]), LATEST)
        rows, layers = self._sent.at(times), []
        for block, revision, first, last in self._blocks(int(times[0]), int(times[-1])).tolist():
            if times.searchsorted(first) < times.searchsorted(last, "right"):
                stored = self._block(block)
                layers.append(_block_layer(revision, stored[np.isin(stored.times, times)]))
        return self._merged(rows, layers)

    def around(self, times: Ints) -> SampleSet:
        """Returns the samples at many sorted times, and perhaps others between them.

        It reads the whole range, which is faster than `at`, unless the range has over twice as many
        samples as `times`.
        """
        limit = 2 * len(times) + 1
        found = self.first(int(times[0]), int(times[-1]), limit)
        return found if len(found) < limit else self.at(times)

    def spread(
        self, places: int = 32, rows: int = 16, span: tuple[int, int] = (EARLIEST, LATEST)
    ) -> SampleSet:
        """Returns `rows` consecutive samples from each of `places` evenly spaced times in a span.

        The span's first sample and its last `rows` samples are included too.
        """
        oldest, newest = self.first(*span, 1), self.last(*span, rows)
        if not len(oldest):
            return oldest
        starts = np.linspace(oldest.times[0], newest.times[-1], places, False, dtype=np.int64)
        pages = [self.first(start, LATEST, rows) for start in starts.tolist()]
        return merge(*map(Readings, [oldest, *pages, newest]))

    def sent_since(self, revision: int, start: int, end: int, limit: int = LATEST) -> SampleSet:
        """Returns the samples in a range that were sent, not imported, after a revision."""
        return self._merged(self._rows(start, end, limit, since=revision), [])

    def batch_ids(self, start: int, end: int) -> list[str]:
        """Lists the ids of the batches whose last sample lies in a time range, in that order."""
        ids = select(batches.c.batch).where(
            batches.c.asset_id == self.asset_id, batches.c.last_time.between(start, end)
        )
        return list(self._connection.scalars(ids.order_by(batches.c.last_time, batches.c.batch)))

    def batch_span(self, batch_id: str) -> tuple[int, int] | None:
        """Returns the times of a batch's first and last sample, or None for an unknown batch."""
        span = select(batches.c.first_time, batches.c.last_time).where(
            batches.c.asset_id == self.asset_id, batches.c.batch == batch_id
        )
        row = self._connection.execute(span).first()
        return None if row is None else (row.first_time, row.last_time)

    def batch(self, batch_id: str, limit: int) -> SampleSet:
        """Returns a batch's samples, from among the first `limit` samples of its time span."""
        span = self.batch_span(batch_id)
        if span is None:
            return self._narrowed(SampleSet.empty(self._width))
        found = self.first(*span, limit)
        return found[np.array(found.batch_ids(), object) == batch_id]

    def _rows(
        self, start: int, end: int, limit: int, backward: bool = False, since: int | None = None
    ) -> LazyColumns:
        """Reads the first `limit` rows of a range that were sent live, or `backward` the last.

        Packed rows count too. With `since`, only rows of a later revision do.
        """
        query = start, end, limit, backward, since
        rows: LazyColumns = self._once((self.asset_id, *query), lambda: self._sent.take(*query))
        return rows

    def _once(self, query: Hashable, run: Callable[[], Any]) -> Any:
        """Returns the result of `run`, from the shared cache if `query` has been run already."""
        return run() if self._shared is None else self._shared.get(query, run)

    def _blocks(self, start: int, end: int) -> Ints:
        """Returns (id, revision, first time, last time) of each imported block in a time range.

        Only published imports count. The index of blocks is cached on the reader.
        """
        if start < self._indexed_from:
            # A second look further back is rarely the last, so it takes the whole index.
            self._indexed_from = start if self._indexed_from == LATEST else EARLIEST
            wanted = {"asset": self.asset_id, "start": self._indexed_from}
            found = self._once(
                (*wanted.items(),), lambda: _BLOCK_INDEX.fetch(self._connection, wanted)
            )
            self._index = np.array(found, np.int64).reshape(-1, 4)
        touching: Ints = self._index[(self._index[:, 3] >= start) & (self._index[:, 2] <= end)]
        return touching

    def _enough(self, index: Ints, start: int, end: int, limit: int, direction: int) -> list[Layer]:
        """Loads just enough imported blocks, in the order of `index`, to give `limit` samples.

        Returns each block's revision and its readings from `start` to `end`. `index` has rows as
        from `_blocks`, and `direction` is 1 to read forward in time, or -1 to read backward.
        Loading stops when `limit` distinct times come before the next block.
        """
        layers: list[Layer] = []
        loaded = 0
        for entry in index:
            block, revision, first, last = entry.tolist()
            if loaded >= limit:
                edge = first if direction > 0 else last
                times = np.concatenate([layer.samples.times for _, layer in layers])
                if len(np.unique(times[times * direction < edge * direction])) >= limit:
                    break
            stored = self._block(block).within(start, end)
            if len(stored) > limit > 0:  # so that a short read costs the same in a long block
                cut = int(stored.times[limit - 1 if direction > 0 else -limit])
                stored = stored.within(start, cut) if direction > 0 else stored.within(cut, end)
            layers.append(_block_layer(revision, stored))
            loaded += len(stored)
        return layers

    def _block(self, block: int) -> SampleSet:
        """Returns an imported block's samples, from the reader's cache if they are there."""
        return self._kept.get(block, self._load_block)

    def _load_block(self, block: int) -> SampleSet:
        """Reads and decodes an imported block. A block that has been deleted gives no samples."""
        row = self._once(block, lambda: self._connection.execute(_BLOCK, {"block": block}).first())
        if row is None:  # retention took it since the index was read
            return self._narrowed(SampleSet.empty(self._width))
        times = np.frombuffer(row.times, "<i8")
        values = np.frombuffer(row.readings, "<f8").reshape(len(times), -1)
        return self._narrowed(
            SampleSet(times, widened(values, self._width), batch_array(row.batches or ()))
        )

    def _narrowed(self, stored: SampleSet) -> SampleSet:
        """Returns the samples unchanged. A subclass overrides this to keep only some columns."""
        return stored

    def _merged(self, rows: LazyColumns, imported: Iterable[Layer]) -> SampleSet:
        """Merges sent rows and imported blocks in order of revision, so the last write wins."""
        sent, revisions = _unpack(rows, self._width)
        sent = self._narrowed(sent)
        ordered: list[Readings] = []
        previous = 0
        for revision, layer in sorted(imported, key=_storing_order):
            if revision > previous and len(sent):
                ordered.append(Readings(sent[(revisions > previous) & (revisions <= revision)]))
            ordered.append(layer)
            previous = revision
        return merge(*ordered, Readings(sent[revisions > previous]))


def _storing_order(layer: Layer) -> tuple[int, list[int]]:
    """Returns the sort key of an imported block: its revision, then its first sample's time."""
    return layer[0], layer[1].samples.times[:1].tolist()


def _block_layer(revision: int, stored: SampleSet) -> Layer:
    """Pairs a revision with an imported block's readings, in which NaN counts as not sent.

    So a blank cell erases nothing in a merge.
    """
    return revision, Readings(stored, ~np.isnan(stored.values))


def _unpack(rows: LazyColumns, width: int) -> tuple[SampleSet, Ints]:
    """Turns stored rows into samples of `width` slots. Returns those, and each row's revision."""
    if not len(rows):
        return SampleSet.empty(width), np.empty(0, np.int64)
    values = widened(rows.get("readings"), width) if width else np.empty((len(rows), 0))
    batch_ids = batch_array(rows.get("batch").tolist())
    return SampleSet(rows.times, values, batch_ids), rows.get("revision")
