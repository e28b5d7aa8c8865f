"""The common output of all formats: rows and columns of cells, not yet interpreted."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

LINE = "line"
FIRST_ROWS = 300  # the layout is detected from these
CHUNK_CELLS = 1_500_000


@dataclass(frozen=True)
class Grid:
    """A file's cells, in frames with the columns "0", "1", ... and LINE, the line number."""

    first_rows: pl.DataFrame  # all as text
    chunks: Callable[[], Iterator[pl.DataFrame]]  # all rows; text, or numbers if stored so
    description: str
    point_is_decimal: bool = False  # whether the format itself settles what 1.234 means
    cells_in_line: Sequence[int] = ()  # for each of the first rows, where rows can differ in length


def text_schema(width: int) -> pl.Schema:
    return pl.Schema({str(column): pl.String() for column in range(width)})


def stripped(cells: pl.Series) -> pl.Series:
    """Cells as text without outer spaces; null where nothing is left."""
    text = cells.cast(pl.String).str.strip_chars()
    return text.set(text == "", None)


def transposed(grid: Grid) -> Grid:
    """Swap rows and columns. The whole grid must fit in its `first_rows`."""
    cells = grid.first_rows.drop(LINE).transpose(
        column_names=text_schema(grid.first_rows.height).names()
    )
    cells = cells.with_columns(pl.int_range(1, pl.len() + 1).alias(LINE))
    note = f"{grid.description} Each column is a sample, so line numbers count columns."
    return Grid(cells.head(FIRST_ROWS), lambda: iter([cells]), note, grid.point_is_decimal)
