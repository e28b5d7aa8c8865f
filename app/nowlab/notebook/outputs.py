"""Gives answers back in the caller's kind of frame, with its rows, index and form of time."""

import numpy as np
import polars as pl

from nowlab.conversion.frames import Frame, as_pandas, column_called, is_pandas
from nowlab.services.ingest.file_selection import FileData
from nowlab_models.core.arrays import Ints
from nowlab_models.reasons import Code

_ROW = "row"


def by_row(
    given: Frame,
    frame: pl.DataFrame,
    load: FileData,
    answers: pl.DataFrame,
    zone: str,
    start: int | None = None,
) -> Frame:
    """Aligns the per-sample `answers` with the caller's rows, from the time `start` on if given.

    `given` is the caller's frame, and `frame` the same in Polars. `answers` belong to the last
    `len(answers)` of `load.rows`. A row that got no answer has the status `bad`. If the reader
    merged several rows into each sample, as in a long frame, there is one row for each sample.
    """
    table = load.table
    if table.lines is None:
        return like(given, in_own_zone(answers, frame, zone, table.time_column))
    in_order = np.array_equal(table.lines, np.arange(len(frame)) + 1)
    distinct = (np.diff(table.times) > 0).all()
    if start is None and in_order and distinct and len(answers) == len(frame):  # nothing to align
        return on_index(given, in_own_zone(answers, frame, zone, table.time_column), slice(None))
    rows = pl.DataFrame({_ROW: table.lines - 1, "time": instants(table.times)})
    if table.batches is not None:
        rows = rows.with_columns(batch=pl.Series(table.batches.tolist(), dtype=pl.String))
    # Rows that repeat a sample share its answer, also if `duplicates` has blanked them.
    keys = rows.columns[1:]
    answered = rows[load.rows[len(load.rows) - len(answers) :]].select(keys)
    unique = answers.with_columns(answered).unique(keys, keep="last")
    blank = np.isnan(load.values(np.arange(len(rows)))).all(axis=1)
    why = pl.Series(np.where(blank, Code.NO_INPUTS.value, Code.REJECTED.value))
    found = rows.join(unique, keys, "left", maintain_order="left")
    if "reasons" in found.columns:
        found = found.with_columns(pl.col("reasons").fill_null(why))
    if start is None:
        every = pl.select(pl.int_range(len(frame), dtype=pl.Int64).alias(_ROW))
        found = every.join(found, _ROW, "left", maintain_order="left")
        found = found.with_columns(pl.col("reasons").fill_null(Code.REJECTED.value))
    else:
        found = found.filter(table.times >= start).sort(_ROW)
    shown = found.select(answers.columns).with_columns(pl.col("status").fill_null("bad"))
    return on_index(
        given, in_own_zone(shown, frame, zone, table.time_column), found[_ROW].to_numpy()
    )


def on_index(given: Frame, answers: pl.DataFrame, rows: Ints | slice) -> Frame:
    """Returns the answers as pandas or Polars, as `given` is. With pandas, they get its index.

    `rows` selects the rows of `given` that the answers belong to.
    """
    output = like(given, answers)
    if is_pandas(given):
        index = given.index[rows]
        # A name that both the index and a column had would be ambiguous to pandas.
        output.index = index.set_names([None if n in answers.columns else n for n in index.names])
    return output


def like(given: Frame, frame: pl.DataFrame) -> Frame:
    """Returns `frame` converted to pandas if `given` is a pandas frame, and else unchanged."""
    return as_pandas(frame) if is_pandas(given) else frame


def instants(micros: Ints) -> pl.Series:
    """Converts microseconds since 1970 to a Polars series of UTC datetimes."""
    return pl.Series(micros).cast(pl.Datetime("us", "UTC"))


def in_own_zone(
    answers: pl.DataFrame, frame: pl.DataFrame, zone: str, time_column: str | None = None
) -> pl.DataFrame:
    """Returns the answers with `time` in the same zone and unit as the times in `frame`.

    So the two compare and join. `zone` applies if the frame's times have no zone, or are no
    datetimes.
    """
    column = column_called(frame, time_column)
    kinds = frame.dtypes if column is None else [frame.schema[column]]
    own = next((kind for kind in kinds if isinstance(kind, pl.Datetime)), None)
    times = pl.col("time").dt.convert_time_zone(own.time_zone or zone if own else zone)
    if own is not None:
        times = times if own.time_zone else times.dt.replace_time_zone(None)
        times = times.dt.cast_time_unit(own.time_unit)
    return answers.with_columns(times)
