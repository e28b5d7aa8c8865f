"""Converts between pandas and Polars frames. Their own converters would need pyarrow."""

import sys
from collections import Counter
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import InvalidError

Frame: TypeAlias = Any  # of pandas or of Polars; pandas is optional, so it cannot be named here


def is_pandas(frame: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(frame, pandas.DataFrame)


def as_polars(frame: Frame) -> pl.DataFrame:
    """Converts a pandas or Polars frame to a Polars DataFrame.

    A pandas index becomes the first columns, unless it only numbers the rows.
    """
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.clone() if isinstance(frame, pl.DataFrame) else frame.collect()
    if getattr(frame, "ndim", 2) == 1 and hasattr(getattr(frame, "index", None), "tz"):
        frame = frame.to_frame()  # a pandas series by time, such as the lab's results
    if not is_pandas(frame):
        raise TypeError(f"Give a pandas or Polars DataFrame, not this {type(frame).__name__}.")
    titles = list(map(_title, frame.columns))
    if repeated := [title for title, count in Counter(titles).items() if count > 1]:
        raise InvalidError(f"Two columns are called {repeated[0]!r}. Rename one.")
    columns = {title: frame.iloc[:, at] for at, title in enumerate(titles)}
    levels: dict[str, Any] = {}
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        if level.name is not None:
            names = [_title(level.name)]
        elif level.dtype.kind in "iuf":
            continue
        else:
            names = ["time", "timestamp"] if level.dtype.kind == "M" else ["index"]
        if free := [name for name in names if name not in columns and name not in levels]:
            levels[free[0]] = level.to_series()
    return pl.DataFrame({title: _series(cells) for title, cells in (levels | columns).items()})


def as_pandas(frame: pl.DataFrame) -> Frame:
    """Converts a Polars frame to a pandas DataFrame, and keeps the times' zones."""
    import pandas as pd  # late, since it is optional

    def cells(column: pl.Series) -> Any:
        """Returns a column's values for pandas: a NumPy array, or a series for zoned times."""
        if isinstance(column.dtype, pl.Datetime) and (zone := column.dtype.time_zone):
            return pd.Series(column.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(zone)
        return column.to_numpy(writable=True)

    return pd.DataFrame({column.name: cells(column) for column in frame})


def column_called(frame: pl.DataFrame, title: str | None) -> str | None:
    """Returns the frame's own spelling of a column's title, or None if it has no such column."""
    return next((name for name in frame.columns if title and tag_key(name) == tag_key(title)), None)


def _title(name: object) -> str:
    """Returns a pandas column label as text, with a MultiIndex's levels joined by spaces."""
    return " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)


def _series(cells: Any) -> pl.Series:
    """Converts a pandas series to Polars, with null for each kind of missing value."""
    if cells.dtype.name.startswith("Sparse"):
        cells = cells.sparse.to_dense()
    if cells.dtype.name.startswith("period"):
        cells = cells.dt.to_timestamp()
    if cells.dtype.kind == "M" and not cells.dtype.name.startswith(("date32", "date64")):
        return _times(cells)
    if cells.dtype.kind == "f":
        return _numbers(cells)
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iub":
        return pl.Series(cells.to_numpy())
    if cells.dtype.kind == "m":
        return pl.Series(cells.to_numpy("timedelta64[us]"))
    blanks = cells.isna().tolist()
    if (scans := _scans(cells, blanks)) is not None:
        return scans
    texts = [None if blank else str(cell) for cell, blank in zip(cells, blanks, strict=True)]
    column = pl.Series(texts, dtype=pl.String)
    return column.cast(pl.Int64) if cells.dtype.kind == "i" else column


def _scans(cells: Any, blanks: list[bool]) -> pl.Series | None:
    """Converts a pandas column of spectral scans, a list or array per cell, to Polars lists.

    Cells marked in `blanks` become null. Returns None if the column holds anything else.
    """
    filled = [cell for cell, blank in zip(cells, blanks, strict=True) if not blank]
    if not filled or not all(isinstance(cell, list | tuple | np.ndarray) for cell in filled):
        return None
    try:
        scans = iter([pl.Series(np.asarray(cell, float).ravel()) for cell in filled])
    except (TypeError, ValueError):
        return None
    return pl.Series(
        [None if blank else next(scans) for blank in blanks], dtype=pl.List(pl.Float64)
    )


def _numbers(cells: Any) -> pl.Series:
    """Converts a pandas column of floats, with null for NaN, and to integers if all are whole."""
    kind = np.float32 if cells.dtype.itemsize <= 4 else np.float64
    column = pl.Series(cells.to_numpy(kind, na_value=np.nan), nan_to_null=True)
    # One blank turns pandas' whole numbers into floats, and the batch 7 must not become 7.0.
    whole = ((column == column.floor()) & (column.abs() < 2**53)).all()
    return column.cast(pl.Int64) if whole else column


def _times(cells: Any) -> pl.Series:
    """Converts a pandas column of times to Polars. A named zone stays; an offset becomes UTC."""
    if (zone := cells.dt.tz) is None:
        return pl.Series(cells.to_numpy("datetime64[us]"))
    instants = pl.Series(cells.dt.tz_convert(None).to_numpy("datetime64[us]"))
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # a bare offset has none
    return instants.dt.convert_time_zone(name or "UTC")
