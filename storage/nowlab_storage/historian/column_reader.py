"""Reads one sensor's share of a shared asset's samples."""

from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection

from nowlab_storage.historian.sample_reader import SampleReader, SharedReads
from nowlab_storage.historian.sample_set import SampleSet, concatenate

FIRST_PAGE, LARGEST_PAGE = 16, 8192  # rows


class ColumnReader(SampleReader):
    """Reads only `columns` of an asset's samples, for one of the sensors that share the asset.

    Ranges leave out the samples that have none of `inputs`, which are positions within `columns`.
    Tags of one asset may be recorded at different times, and a sample of other tags alone must not
    look like an outage of this sensor's.
    """

    def __init__(
        self,
        connection: Connection,
        asset_id: int,
        columns: Sequence[int],
        inputs: Sequence[int],
        shared: SharedReads | None = None,
    ) -> None:
        super().__init__(connection, asset_id, max(columns) + 1, shared)
        self._columns = columns
        self._inputs = inputs

    def first(self, start: int, end: int, limit: int) -> SampleSet:
        """Returns the first `limit` samples of a range that have a reading of any input."""
        return concatenate(self._pages(start, end, limit, forward=True))[:limit]

    def last(self, start: int, end: int, limit: int) -> SampleSet:
        """Returns the last `limit` samples of a range that have a reading of any input."""
        found = concatenate(self._pages(start, end, limit, forward=False)[::-1])
        return found[max(len(found) - limit, 0) :]

    def _pages(self, start: int, end: int, limit: int, forward: bool) -> list[SampleSet]:
        """Reads pages from one end of a range, keeping the samples with a reading of any input.

        Reading stops at `limit` such samples, or at the range's other end.
        """
        read = super().first if forward else super().last
        pages: list[SampleSet] = []
        size = max(limit + 1, FIRST_PAGE)
        while True:
            page = read(start, end, size)
            if len(page) < size:
                return [*pages, page[page.has_reading(self._inputs)]]
            edge = int(page.times[-1 if forward else 0])
            whole = page.times != edge  # other batches may have further samples at that time
            if whole.any():
                pages.append(page[whole & page.has_reading(self._inputs)])
                start, end = (edge, end) if forward else (start, edge)
            if sum(map(len, pages)) >= limit and pages:
                return pages
            size = 4 * size if size < LARGEST_PAGE or not whole.any() else size

    def _narrowed(self, stored: SampleSet) -> SampleSet:
        """Returns the samples with only this reader's `columns`."""
        return SampleSet(stored.times, np.take(stored.values, self._columns, 1), stored.batches)
