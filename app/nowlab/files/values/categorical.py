"""Text columns stored as integer codes, since plant files repeat the same few words."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nowlab.files.formats.grid import stripped
from nowlab_models.core.arrays import Texts

Codes = NDArray[np.int32]


@dataclass(frozen=True)
class Categorical:
    """A dictionary-encoded column: row i holds `labels[codes[i]]`."""

    codes: Codes
    labels: list[str]  # labels[0] is "", for blank cells

    def texts(self) -> Texts:
        return np.array(self.labels, dtype=object)[self.codes]


class CategoricalParser:
    """Builds a Categorical from a column's chunks."""

    def __init__(self) -> None:
        self._labels = {"": 0}
        self._codes: list[Codes] = []

    def add(self, cells: pl.Series) -> None:
        text = stripped(cells).fill_null("")
        distinct = text.unique(maintain_order=True)
        codes = [self._labels.setdefault(label, len(self._labels)) for label in distinct]
        coded = text.replace_strict(distinct, codes, return_dtype=pl.Int32)
        self._codes.append(coded.to_numpy())

    def finish(self) -> Categorical:
        return Categorical(np.concatenate(self._codes, dtype=np.int32), list(self._labels))
