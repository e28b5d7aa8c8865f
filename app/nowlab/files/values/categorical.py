"""Stores text columns as integer codes, since plant files repeat the same few words."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nowlab.conversion.spreadsheets import as_typed
from nowlab.conversion.tag_names import tag_key
from nowlab.files.formats.grid import stripped
from nowlab_models.core.arrays import Bools, Ints, Texts

Codes = NDArray[np.int32]


@dataclass(frozen=True)
class Categorical:
    """Holds a dictionary-encoded column: row i holds `labels[codes[i]]`."""

    codes: Codes
    labels: list[str]  # labels[0] is "", for blank cells

    def texts(self) -> Texts:
        return np.array(self.labels, dtype=object)[self.codes]

    def values(self, rows: Ints | Bools) -> list[str]:
        """Returns the different labels of these rows, without the blank."""
        return [self.labels[code] for code in np.unique(self.codes[rows]) if code]

    def where(self, flags: list[bool]) -> Bools:
        """Returns each row's flag, given one flag for each label."""
        return np.array(flags)[self.codes]

    @cached_property
    def has_text(self) -> bool:
        numbers = (re.fullmatch(r"[-+.,0-9]*(e[-+]?[0-9]+)?", one) for one in self.labels)
        return not (self.is_switch or all(numbers))

    @cached_property
    def is_switch(self) -> bool:
        return all(one.lower() in ("", "0", "1", "true", "false") for one in self.labels)

    def by_key(self) -> "Categorical":
        """Merges the labels that differ only in letter case, under their first spelling."""
        first: dict[str, int] = {}
        merged = [first.setdefault(tag_key(label), at) for at, label in enumerate(self.labels)]
        return Categorical(np.array(merged, np.int32)[self.codes], self.labels)

    def joined(self, other: "Categorical", separator: str) -> "Categorical":
        size = len(other.labels)
        pairs, codes = np.unique(
            self.codes.astype(np.int64) * size + other.codes, return_inverse=True
        )
        labels = [
            self.labels[pair // size] + separator + other.labels[pair % size] for pair in pairs
        ]
        return Categorical(codes.astype(np.int32) + np.int32(1), ["", *labels])

    def groups(self, rows: Ints) -> dict[str, Ints]:
        rows = rows[np.argsort(self.codes[rows], kind="stable")]
        groups = np.split(rows, np.flatnonzero(np.diff(self.codes[rows])) + 1)
        return {self.labels[self.codes[group[0]]]: group for group in groups if group.size}


class CategoricalParser:
    def __init__(self) -> None:
        self._labels = {"": 0}
        self._codes: list[Codes] = []

    def add(self, cells: pl.Series) -> None:
        if cells.null_count() == len(cells):
            self._codes.append(np.zeros(len(cells), np.int32))
            return
        text = stripped(cells).fill_null("")
        distinct = text.unique(maintain_order=True)
        codes = [self._labels.setdefault(label, len(self._labels)) for label in distinct]
        coded = text.replace_strict(distinct, codes, return_dtype=pl.Int32)
        self._codes.append(coded.to_numpy())

    def finish(self) -> Categorical:
        return Categorical(
            np.concatenate(self._codes, dtype=np.int32), list(map(as_typed, self._labels))
        )
