"""Handles numbers such as -9999 that stand for a missing value."""

import re

import numpy as np

from nowlab.files.table import FileError, Table
from nowlab.files.values.numbers import WORD, NumberCells
from nowlab_models.core.arrays import Floats

# Round negative numbers, runs of nines and the ends of integer and float ranges.
_CODE = re.compile(r"-[1-9]0{2,}|-9{2,}|-?9{3,}(\.\d+)?|-?3276[78]|65535|-?[\d.]+e\+[3-9]\d+")


def mark_missing(cells: NumberCells, option: str | None) -> None:
    """Marks the numbers of the `missing_values` option as bad readings, in place."""
    if not option:
        return
    try:
        codes = [float(code) for code in option.split(",")]
    except ValueError:
        message = f"Set missing_values to numbers, such as -9999,-999.25, and not to {option!r}."
        raise FileError(message, "missing_values") from None
    cells.kinds[cells.measured & np.isin(cells.values, codes)] = WORD


def likely_codes(table: Table) -> list[str]:
    """Returns a warning for each number such as -9999 that lies far from the rest of its column."""
    found: dict[str, list[str]] = {}
    lows, highs = (end.reduce(table.values, initial=np.nan) for end in (np.fmin, np.fmax))
    for at, name in enumerate(table.numeric_columns):
        for value in (lows[at], highs[at]):
            if _CODE.fullmatch(f"{value:.15g}") and _is_outlier(value, table.values[:, at]):
                found.setdefault(f"{value:.15g}", []).append(repr(name))
    return [
        f"{code} lies far from the other values of {', '.join(columns[:10])}. "
        f"If it stands for no value, set missing_values to {code}."
        for code, columns in found.items()
    ]


def _is_outlier(value: float, column: Floats) -> bool:
    """Tells whether a value is further from the rest than their range, or the only negative."""
    rest = column[np.isfinite(column) & (column != value)]
    return bool(
        rest.size and (np.abs(rest - value).min() > np.ptp(rest) or value < 0 <= rest.min())
    )
