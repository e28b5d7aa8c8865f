"""Defines the time series of parsed columns, and converts one to a table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nowlab.files.table import Table
from nowlab.files.values.numbers import ABOVE, BELOW, NUMBER, WORD, NumberCells
from nowlab_models.core.arrays import Ints
from nowlab_models.data import Qualifier


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """Holds columns that share times. `rows` indexes `columns` and `labels` in time order."""

    times: Ints  # in order, one for each of `rows`
    rows: Ints
    columns: dict[str, NumberCells]
    labels: Mapping[str, Any]  # the fields of `Table` that have an entry for each row
    tag: str  # "" in a wide file
    split: Mapping[int, str]  # what its rows hold in each series column

    @cached_property
    def sharing_a_time(self) -> Ints:
        """Returns the positions in `times` of those that occur more than once."""
        repeats = np.flatnonzero(np.diff(self.times) == 0)
        return np.union1d(repeats, repeats + 1)

    def only(self, name: str, without: tuple[int, ...] = ()) -> "TimeSeries":
        """Returns one column, without its cells of these kinds."""
        cells = self.columns[name]
        keep = ~np.isin(cells.kinds[self.rows], without)
        return replace(self, times=self.times[keep], rows=self.rows[keep], columns={name: cells})

    def table(self) -> Table:
        """Converts the series to a table, and notes its censored values and bad readings."""
        values = np.empty((len(self.rows), len(self.columns)), order="F")  # it is used by column
        censored, bad = {}, {}
        for at, (name, unordered) in enumerate(self.columns.items()):
            readings = unordered[self.rows].with_booleans_resolved()
            values[:, at] = np.where(readings.kinds == NUMBER, readings.values, np.nan)
            if limits := _limits(readings):
                censored[name] = limits
            if states := int((readings.kinds == WORD).sum()):
                bad[name] = states
        labels = {field: cells[self.rows] for field, cells in self.labels.items()}
        labels["units"] = {name: cells.unit for name, cells in self.columns.items() if cells.unit}
        names = tuple(self.columns)
        return Table(self.times, names, values, censored=censored, bad_readings=bad, **labels)


def _limits(readings: NumberCells) -> dict[int, tuple[Qualifier, float]]:
    return {
        row: ("<" if readings.kinds[row] == BELOW else ">", float(readings.values[row]))
        for row in np.flatnonzero((readings.kinds == BELOW) | (readings.kinds == ABOVE)).tolist()
    }
