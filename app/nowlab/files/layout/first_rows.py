"""Classifies each cell of a grid's first rows as a number, a date, a time or text."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from nowlab.files.formats.grid import LINE, Grid, stripped
from nowlab.files.times.timestamps import dates_and_times
from nowlab.files.values.numbers import BLANK, parse_roughly
from nowlab_models.core.arrays import Bools, Floats, Ints, Texts


@dataclass(frozen=True)
class FirstRows:
    """Holds the rows from which the layout is detected. All but `lines` are (rows, columns)."""

    lines: Ints
    cells: Texts  # "" where blank
    values: Floats
    filled: Bools
    is_number: Bools
    is_date: Bools
    is_time_of_day: Bools
    is_word: Bools

    @classmethod
    def of(cls, grid: Grid) -> "FirstRows":
        """Classifies each cell of a file's first rows as blank, number, date, time or word."""
        frame = grid.first_rows.drop(LINE)
        cells = stripped(pl.concat(frame.get_columns(), rechunk=True))
        readings = parse_roughly(cells)
        is_number = readings.measured
        is_date, is_time = dates_and_times(cells.set(pl.Series(is_number), None))
        is_word = (readings.kinds != BLANK) & ~(is_number | is_date | is_time)
        filled = cells.is_not_null().to_numpy()
        shape = (frame.width, frame.height)
        return cls(
            grid.first_rows[LINE].to_numpy(),
            cells.fill_null("").to_numpy().reshape(shape).T,
            readings.values.reshape(shape).T,
            *(kind.reshape(shape).T for kind in (filled, is_number, is_date, is_time, is_word)),
        )

    def __getitem__(self, rows: slice | Ints | Bools) -> "FirstRows":
        return FirstRows(*(array[rows] for array in vars(self).values()))

    @property
    def used(self) -> Bools:
        """Tells for each column whether it has any cell."""
        return np.asarray(self.filled.any(axis=0))

    def numbers(self, column: int) -> Floats:
        return self.values[self.is_number[:, column], column]

    def mostly(self, kind: Bools) -> Bools:
        """Tells for each column whether at least half of its filled cells are of this kind."""
        counts = kind.sum(axis=0)
        return np.asarray((counts > 0) & (2 * counts >= self.filled.sum(axis=0)))
