"""Lab results as columns, which are quick to compare, slice and store."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.data import LabResult

SIDES = {"": 0.0, "<": -1.0, ">": 1.0}


@dataclass(frozen=True)
class Labels:
    """Lab results, stored as a key and a row of numbers for each."""

    keys: Ints
    table: Floats  # (n, 6): drawn, known, value, side, confirmed, span

    @classmethod
    def of(cls, results: Sequence[LabResult]) -> "Labels":
        """Packs the lab results into arrays, in the given order."""
        rows = [
            (r.drawn, r.known, r.value, SIDES[r.qualifier], r.confirmed, r.span) for r in results
        ]
        keys = np.array([result.key for result in results], dtype=np.int64)
        return cls(keys, np.array(rows, dtype=float).reshape(-1, 6))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, which: slice | Ints | Bools) -> "Labels":
        return Labels(self.keys[which], self.table[which])

    def __add__(self, later: "Labels") -> "Labels":
        """Returns these results with the `later` ones appended."""
        return Labels(np.r_[self.keys, later.keys], np.vstack([self.table, later.table]))

    @property
    def drawn(self) -> Floats:
        """Returns when each lab sample was taken."""
        return self.table[:, 0]

    @property
    def known(self) -> Floats:
        """Returns when each result became known."""
        return self.table[:, 1]

    @property
    def values(self) -> Floats:
        return self.table[:, 2]

    @property
    def sides(self) -> Floats:
        """Returns -1 where the true value lies below the reported one, 1 where above, else 0."""
        return self.table[:, 3]

    @property
    def confirmed(self) -> Bools:
        """Marks the results that a person has confirmed as right."""
        return self.table[:, 4] > 0

    @property
    def spans(self) -> Floats:
        """Returns how long before `drawn` each composite began, or 0 for a spot sample."""
        return self.table[:, 5]

    def unchanged_in(self, other: "Labels") -> Bools:
        """Marks the results that `other` has too, with the same content."""
        if not len(other):
            return np.zeros(len(self), dtype=bool)
        order = np.argsort(other.keys)
        found = order[np.minimum(other.keys[order].searchsorted(self.keys), len(other) - 1)]
        same = (other.table[found] == self.table).all(axis=1)
        return np.asarray((other.keys[found] == self.keys) & same)

    def is_prefix_of(self, other: "Labels") -> bool:
        """Says whether `other` starts with exactly these results, in keys and content."""
        head = other[: len(self)]
        return np.array_equal(self.keys, head.keys) and np.array_equal(self.table, head.table)
