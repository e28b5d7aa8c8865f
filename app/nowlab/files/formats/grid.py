"""A file's cells before they have any meaning: what every format is turned into."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

LINE = "line"
HEAD_ROWS = 300  # the layout is judged from these
CHUNK_CELLS = 1_500_000


@dataclass(frozen=True)
class Grid:
    """Frames have the columns "0", "1", ... and then LINE, the line's number in the file."""

    head: pl.DataFrame  # the first rows, all as text
    chunks: Callable[[], Iterator[pl.DataFrame]]  # all rows; text, or numbers if stored so
    description: str
    point_is_decimal: bool = False  # whether the format itself settles what 1.234 means
    cells_in_line: Sequence[int] = ()  # for each head row, where rows can differ in length


def text_schema(width: int) -> pl.Schema:
    return pl.Schema({str(column): pl.String() for column in range(width)})


def tidy(cells: pl.Series) -> pl.Series:
    """Cells as text without outer spaces; null where nothing is left."""
    text = cells.cast(pl.String).str.strip_chars()
    return text.set(text == "", None)


def transposed(grid: Grid) -> Grid:
    """A grid that fits in its head, with rows and columns swapped."""
    cells = grid.head.drop(LINE).transpose(column_names=text_schema(grid.head.height).names())
    cells = cells.with_columns(pl.int_range(1, pl.len() + 1).alias(LINE))
    note = f"{grid.description} Each column is a sample, so line numbers count columns."
    return Grid(cells.head(HEAD_ROWS), lambda: iter([cells]), note, grid.point_is_decimal)
