"""Rows of a table in memory, as one array for each column."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nowlab_models.core.arrays import Bools, Ints

Array = NDArray[Any]  # (n,), or (n, slots) for a binary column


class LazyColumns:
    """Table rows as one array per column. Each column is loaded on first use, and then cached."""

    def __init__(self, load: Callable[[str], Array]) -> None:
        self._load = load
        self._loaded: dict[str, Array] = {}

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Ints | Bools) -> "LazyColumns":
        """Returns the selected rows, without loading any column yet."""
        return LazyColumns(lambda name: self.get(name)[rows])

    @staticmethod
    def joined(parts: Sequence["LazyColumns"]) -> "LazyColumns":
        """Concatenates the rows of one or more parts, in the order given."""
        if len(parts) > 1:
            parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        return LazyColumns(lambda name: _stacked([part.get(name) for part in parts]))

    @property
    def times(self) -> Ints:
        return self.get("time")

    @property
    def ascends(self) -> bool:
        """Tells whether each time is later than the one before."""
        return len(times := self.times) < 2 or bool((times[1:] > times[:-1]).all())

    def get(self, name: str) -> Array:
        """Returns a column. A null is NaN among floats, 0 among integers and None among texts."""
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        return self._loaded[name]

    def has(self, name: str) -> Bools:
        """Returns a mask of the rows in which a nullable column of numbers is not null."""
        return self.get(presence(name))

    def within(self, start: int, end: int) -> "LazyColumns":
        """Returns the rows with start <= time <= end. The rows must be sorted by time."""
        first, last = self.times.searchsorted(start), self.times.searchsorted(end, "right")
        return self if last - first == len(self) else self[first:last]


def presence(name: str) -> str:
    """Returns the name of the boolean column that marks where the column `name` is not null."""
    return f"{name}?"


def blank(kind: np.dtype[Any], shape: int | tuple[int, int]) -> Array:
    """Returns an array of missing values: NaN for floats, and zeros for any other dtype.

    Such cells stand for the tags that were added after a row was stored.
    """
    return np.full(shape, np.nan, kind) if kind.kind == "f" else np.zeros(shape, kind)


def _stacked(arrays: list[Array]) -> Array:
    """Concatenates the parts of a column, padding narrower 2-D parts with blank cells."""
    if arrays[0].ndim == 2:
        width = max(one.shape[1] for one in arrays)
        arrays = [
            np.hstack([one, blank(one.dtype, (len(one), width - one.shape[1]))]) for one in arrays
        ]
    return np.concatenate(arrays)
