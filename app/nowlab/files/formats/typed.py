"""Reads tables whose columns have types, such as Parquet files and frames, a slice at a time."""

from collections.abc import Iterator

import polars as pl

from nowlab.files.formats import limits
from nowlab.files.formats.grid import CHUNK_CELLS, FIRST_ROWS, LINE, Grid, text_schema
from nowlab.files.formats.lists import spread_typed_lists
from nowlab.files.table import FileError


def typed_grid(scan: pl.LazyFrame, description: str) -> Grid:
    """Returns a frame as a grid, with the column names as line 0 and the rows numbered from 1."""
    given, scan = scan, spread_typed_lists(scan)
    schema = scan.collect_schema()
    limits.check(len(schema), limits.COLUMNS, "columns")
    if not schema:
        raise FileError("The file is empty.")
    height = scan.select(pl.len()).collect().item()
    limits.check(height * len(schema), limits.CELLS, "cells")
    cells = [_cells(at, kind).alias(str(at)) for at, kind in enumerate(schema.dtypes())]

    def rows(start: int, count: int) -> pl.DataFrame:
        frame = scan.slice(start, count).select(cells).collect()
        # A long text that is stored once may stand in every row.
        texts = (
            column.str.len_bytes().cast(pl.Int64) for column in frame if column.dtype == pl.String
        )
        size = sum(int(lengths.sum()) for lengths in texts)
        limits.check(size, limits.PARQUET_TEXT_BYTES, "bytes of text in a run of rows")
        return frame.with_columns(pl.int_range(pl.len()).alias(LINE) + start + 1)

    def chunks() -> Iterator[pl.DataFrame]:
        step = 2 * CHUNK_CELLS // len(schema)
        whole = len(head) == height <= step
        return (head if whole else rows(start, step) for start in range(0, height, step))

    head = rows(0, FIRST_ROWS)
    names = pl.DataFrame([schema.names()], schema=text_schema(len(schema)), orient="row")
    first_rows = [names.with_columns(pl.lit(0, pl.Int64).alias(LINE)), head]
    return Grid(
        pl.concat(first_rows, how="vertical_relaxed"),
        chunks,
        description,
        point_is_decimal=True,
        named=True,
        had_lists=scan is not given,
        unread=[at for at, kind in enumerate(schema.dtypes()) if _is_unreadable(kind)],
    )


def _is_unreadable(kind: pl.DataType) -> bool:
    return kind.is_nested() or kind in (pl.Binary, pl.Duration, pl.Object)


def _cells(position: int, kind: pl.DataType) -> pl.Expr:
    column = pl.nth(position)
    if kind == pl.Float64:
        return column
    if isinstance(kind, pl.Datetime) and kind.time_zone:
        return column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).cast(pl.String) + "Z"
    if _is_unreadable(kind):
        return pl.repeat(None, pl.len(), dtype=pl.String)
    return column.cast(pl.String)  # also Float32, whose 0.1 is then 0.1 and not 0.10000000149
