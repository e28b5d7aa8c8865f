"""Defines the grid of uninterpreted cells that every file format is opened as."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

LINE = "line"
FIRST_ROWS = 300  # the layout is detected from these
CHUNK_CELLS = 1_500_000


@dataclass(frozen=True)
class Grid:
    """Holds a file's cells, in frames with the columns "0", "1", ... and LINE, the line number."""

    first_rows: pl.DataFrame  # all as text
    chunks: Callable[[], Iterator[pl.DataFrame]]  # all rows; text, or numbers if stored so
    description: str
    point_is_decimal: bool = False  # whether the format itself settles what 1.234 means
    cells_in_line: Sequence[int] = ()  # for each of the first rows, where rows can differ in length
    serial_shift: int = 0  # days to add to a spreadsheet serial, to count it from 1900
    named: bool = False  # whether the format itself says that the first row is no data
    had_lists: bool = False  # whether a column of lists was spread over several
    unread: Sequence[int] = ()  # columns of a type that is neither text, number nor date


def text_schema(width: int) -> pl.Schema:
    return pl.Schema({str(column): pl.String() for column in range(width)})


def stripped(cells: pl.Series) -> pl.Series:
    """Returns the cells as text without outer spaces, and null for empty ones."""
    text = cells.cast(pl.String).str.strip_chars()
    return text.set(text == "", None)


def in_memory(cells: pl.DataFrame, description: str, serial_shift: int) -> Grid:
    """Wraps a frame of strings as a `Grid` with this `serial_shift`, numbering its rows from 1."""
    cells = cells.with_columns(pl.int_range(1, pl.len() + 1).alias(LINE))

    def chunks() -> Iterator[pl.DataFrame]:
        return cells.iter_slices(CHUNK_CELLS // cells.width)

    return Grid(cells.head(FIRST_ROWS), chunks, description, serial_shift=serial_shift)


def transposed(grid: Grid) -> Grid:
    """Swaps rows and columns. The whole grid must fit in its `first_rows`."""
    cells = grid.first_rows.drop(LINE).transpose(
        column_names=text_schema(grid.first_rows.height).names()
    )
    note = f"{grid.description} Each column is a sample, so line numbers count columns."
    return replace(
        in_memory(cells, note, grid.serial_shift), point_is_decimal=grid.point_is_decimal
    )
