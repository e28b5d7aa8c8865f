"""Columns of text, kept as codes because plant files repeat the same few words."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nowlab.files.formats.grid import tidy
from nowlab_models.core.arrays import Texts

Codes = NDArray[np.int32]


@dataclass(frozen=True)
class Categorical:
    codes: Codes
    labels: list[str]  # labels[0] is "", for blank cells

    def texts(self) -> Texts:
        return np.array(self.labels, dtype=object)[self.codes]


class CategoricalParser:
    """Reads a column chunk by chunk."""

    def __init__(self) -> None:
        self._labels = {"": 0}
        self._codes: list[Codes] = []

    def add(self, cells: pl.Series) -> None:
        text = tidy(cells).fill_null("")
        distinct = text.unique(maintain_order=True)
        codes = [self._labels.setdefault(label, len(self._labels)) for label in distinct]
        coded = text.replace_strict(distinct, codes, return_dtype=pl.Int32)
        self._codes.append(coded.to_numpy())

    def finish(self) -> Categorical:
        return Categorical(np.concatenate(self._codes, dtype=np.int32), list(self._labels))
