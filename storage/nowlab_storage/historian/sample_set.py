"""Samples in memory, and the rule by which later readings merge into earlier ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints, Texts
from nowlab_models.data import Rows
from nowlab_storage.clock import SECOND


@dataclass(frozen=True)
class SampleSet:
    """Samples in memory: a time, a row of readings and perhaps a batch id for each.

    A slot is one tag's column. A missing reading is NaN.
    """

    times: Ints  # (n,)
    values: Floats  # (n, slots)
    batches: Texts | None = None

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Ints | Bools) -> "SampleSet":
        batches = None if self.batches is None else self.batches[rows]
        return SampleSet(self.times[rows], self.values[rows], batches)

    @staticmethod
    def empty(width: int) -> "SampleSet":
        return SampleSet(np.empty(0, np.int64), np.empty((0, width)))

    @property
    def ascends(self) -> bool:
        """Tells whether each time is later than the one before."""
        return len(self.times) < 2 or bool((self.times[1:] > self.times[:-1]).all())

    def batch_ids(self) -> list[str]:
        """Returns each sample's batch id, which is an empty string outside a batch."""
        return [""] * len(self) if self.batches is None else list(self.batches)

    def within(self, start: int, end: int) -> "SampleSet":
        """Returns the samples with start <= time <= end. The set must be sorted by time."""
        return self[self.times.searchsorted(start) : self.times.searchsorted(end, "right")]

    def locate(self, others: "SampleSet") -> Ints:
        """Returns, for each sample of `others`, this set's row of that time and batch id, or -1."""
        if not len(self):
            return np.full(len(others), -1)
        if self.batches is None and others.batches is None:
            at = np.minimum(self.times.searchsorted(others.times), len(self) - 1)
            return np.where(self.times[at] == others.times, at, -1)
        first = int(self.times.searchsorted(others.times.min())) if len(others) else 0
        index = {key: row for row, key in enumerate(self[first:].identities(), first)}
        return np.array([index.get(key, -1) for key in others.identities()], np.int64)

    def values_at(self, others: "SampleSet") -> Floats:
        """Returns this set's readings at each sample of `others`, or NaN where it has none."""
        at, values = self.locate(others), np.full((len(others), self.values.shape[1]), np.nan)
        values[at >= 0] = self.values[at[at >= 0]]
        return values

    def with_values(self, values: Floats) -> "SampleSet":
        """Returns a set with the same times and batch ids, and `values` as its readings."""
        return SampleSet(self.times, values, self.batches)

    def rows(self, slots: Sequence[int]) -> Rows:
        """Returns the columns `slots` as the `Rows` that models take, with times in seconds."""
        as_stored = list(slots) == list(range(self.values.shape[1]))
        values = self.values if as_stored else self.values.take(slots, axis=1)
        return Rows(self.times / SECOND, values, self.batches)

    def has_reading(self, slots: Sequence[int]) -> Bools:
        """Returns a mask of the samples that have a number in any of these slots."""
        return np.asarray(~np.isnan(self.values.take(slots, axis=1)).all(axis=1))

    def identities(self) -> list[tuple[int, str]]:
        """Returns each sample's time and batch id."""
        return list(zip(self.times.tolist(), self.batch_ids(), strict=True))


@dataclass(frozen=True)
class Readings:
    """Samples as they were sent: in any order, perhaps twice, perhaps with only some tags."""

    samples: SampleSet
    sent: Bools | None = None  # (n, slots); None when every cell was sent

    @property
    def cells(self) -> Bools:
        """Returns a mask of the cells that were sent, as (n, slots)."""
        return _sent(self)

    @property
    def blanked(self) -> SampleSet:
        """Returns the samples, with NaN in the cells that were not sent."""
        samples = self.samples
        if self.sent is None:
            return samples
        values = np.where(self.sent, samples.values, np.nan)
        return SampleSet(samples.times, values, samples.batches)

    def __getitem__(self, rows: slice | Ints | Bools) -> "Readings":
        return Readings(self.samples[rows], None if self.sent is None else self.sent[rows])

    def without(self, cells: Bools) -> "Readings":
        """Returns the same readings, with the marked cells counted as not sent."""
        return Readings(self.samples, self.cells & ~cells)

    def widened(self, width: int) -> "Readings":
        """Adds unsent columns up to `width`, for an asset that has gained tags meanwhile."""
        if self.samples.values.shape[1] == width:
            return self
        sent, old = _sent(self), self.samples
        samples = SampleSet(old.times, widened(old.values, width), old.batches)
        return Readings(samples, np.pad(sent, ((0, 0), (0, width - sent.shape[1]))))

    def filled(self, joins: Mapping[int, int]) -> "Readings":
        """Returns a copy in which each source slot's readings fill its target slot's blanks.

        `joins` maps each source slot to its target slot.
        """
        if not joins:
            return self
        samples, sent = self.blanked, self.cells.copy()
        values = samples.values.copy()
        for source, target in joins.items():
            blank = np.isnan(values[:, target]) & sent[:, source]
            values[blank, target], sent[blank, target] = values[blank, source], True
        return Readings(SampleSet(samples.times, values, samples.batches), sent)

    def columns(self, slots: Sequence[int]) -> "Readings":
        """Returns the readings of only these slots, in this order. A missing slot is not sent."""
        width = self.samples.values.shape[1]
        if not width:  # they only name times
            return self.widened(len(slots))
        whole = self.widened(max(width, max(slots) + 1))
        samples = SampleSet(
            self.samples.times, whole.samples.values.take(slots, axis=1), self.samples.batches
        )
        return Readings(samples, None if whole.sent is None else whole.sent.take(slots, axis=1))

    def followed_by(self, later: "Readings") -> "Readings":
        """Returns these rows with the `later` rows appended, without merging or sorting."""
        sent = np.concatenate([_sent(self), _sent(later)])
        return Readings(concatenate([self.samples, later.samples]), sent)


def batch_array(ids: Sequence[str]) -> Texts | None:
    """Returns batch ids as an array, or None if all of them are empty."""
    return np.array(ids, object) if any(ids) else None


def widened(values: Floats, width: int) -> Floats:
    """Returns readings with exactly `width` columns, cut off or padded with NaN.

    The padding stands for tags that were added after the readings were stored.
    """
    missing = width - values.shape[1]
    if missing <= 0:
        return values[:, :width]
    return np.pad(values, ((0, 0), (0, missing)), constant_values=np.nan)


def same_cells(first: Floats, second: Floats) -> Bools:
    """Returns a mask of the cells that are equal in both arrays, or NaN in both."""
    return np.asarray((first == second) | (np.isnan(first) & np.isnan(second)))


def merge(*layers: Readings) -> SampleSet:
    """Merges layers into one sample for each time and batch id. The last cell sent wins."""
    every = concatenate([layer.blanked for layer in layers])
    if every.ascends:
        return every
    sent = np.concatenate([_sent(layer) for layer in layers])
    first, group = _group(every)
    merged = every[first]
    repeats = np.ones(len(every), bool)
    repeats[first] = False
    rows, tags = np.nonzero(repeats[:, None] & sent)
    merged.values[group[rows], tags] = every.values[rows, tags]  # numpy keeps the last one
    return merged


def conflicts(readings: Readings, stored: SampleSet | None = None) -> Bools:
    """Returns a mask of the sent cells that differ from an earlier reading of their tag and time.

    The earlier reading is the first that is not NaN, in `stored` or in a row of `readings`.
    """
    samples = readings.blanked
    values, every = samples.values, samples if stored is None else concatenate([stored, samples])
    if every.ascends:
        return np.zeros(values.shape, bool)
    first, group = _group(every)
    size, sent_rows = len(every), np.arange(len(every) - len(samples), len(every))
    first_good = np.full((len(first), values.shape[1]), size - 1, np.int32)
    rows = np.arange(size, dtype=np.int32)[:, None]
    np.minimum.at(first_good, group, np.where(np.isnan(every.values), np.int32(size - 1), rows))
    earlier_row = first_good[group[sent_rows]]
    earlier = np.take_along_axis(every.values, earlier_row, axis=0)
    return np.asarray(readings.cells & (earlier_row < sent_rows[:, None]) & (earlier != values))


def _sent(layer: Readings) -> Bools:
    """Returns a mask of the cells that were sent, which is all true if `sent` is None."""
    return np.ones(layer.samples.values.shape, bool) if layer.sent is None else layer.sent


def concatenate(parts: Sequence[SampleSet]) -> SampleSet:
    batches = None
    if any(part.batches is not None for part in parts):
        batches = np.concatenate(
            [np.full(len(one), "", object) if one.batches is None else one.batches for one in parts]
        )
    times = np.concatenate([part.times for part in parts])
    return SampleSet(times, np.concatenate([part.values for part in parts]), batches)


def _group(every: SampleSet) -> tuple[Ints, Ints]:
    """Groups the rows that have the same time and batch id.

    Returns the first row of each group, in time order, and the number of each row's group.
    """
    keys = every.times
    if every.batches is not None:
        names, batch_rank = np.unique(every.batches, return_inverse=True)
        keys = np.unique(keys, return_inverse=True)[1] * len(names) + batch_rank
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    return first, group
