"""Lays out a file's samples with one column for each of an asset's tags."""

from collections.abc import Iterator, Sequence

import numpy as np

from nowlab.conversion.tag_names import tag_key
from nowlab.services.ingest.file_selection import FileData
from nowlab_models.core.arrays import Ints
from nowlab_storage.historian.sample_set import SampleSet

CHUNK_CELLS = 500_000


def sample_chunks(load: FileData, tags: Sequence[str], rows: int = 0) -> Iterator[SampleSet]:
    """Yields all of a file's samples in time order, about `rows` at a time."""
    times, start = load.table.times[load.rows], 0
    while start < len(times):
        last = times[min(start + (rows or CHUNK_CELLS // len(tags)), len(times)) - 1]
        end = int(times.searchsorted(last, "right"))  # rows of one time stay together
        yield samples_of(load, tags, load.rows[start:end])
        start = end


def samples_of(load: FileData, tags: Sequence[str], rows: Ints) -> SampleSet:
    """Returns these rows of a file as samples, with one column for each of `tags`."""
    values = np.full((len(rows), len(tags)), np.nan)
    values[:, slots_of(load, tags)] = load.values(rows)
    values[np.isinf(values)] = np.nan
    batches = load.table.batches
    return SampleSet(load.table.times[rows], values, None if batches is None else batches[rows])


def slots_of(load: FileData, tags: Sequence[str]) -> list[int]:
    """Returns the index among `tags` of each of the file's columns."""
    slot_of = {tag_key(tag): slot for slot, tag in enumerate(tags)}
    return [slot_of[tag_key(name)] for name in load.columns]
