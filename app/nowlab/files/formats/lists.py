"""Splits a column of lists of numbers, such as spectra, into one column for each position."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from nowlab.conversion.tag_names import numbered_channels
from nowlab.files.formats import limits
from nowlab.files.formats.grid import LINE, Grid

WRONG_LENGTH = "wrong length"  # stands in the first place of a list that is left out
_ITEM = r"[^\s,;\[\]{}]+"
_LIST = r"^\s*[\[{]\s*(?i:[-+.0-9]|nan|null|none)[^\[{]*[\]}]\s*$"


def spread_typed_lists(scan: pl.LazyFrame) -> pl.LazyFrame:
    """Splits each column of numeric lists, such as spectra, into one column for each position."""
    schema, columns = scan.collect_schema(), list[pl.Expr]()
    for at, (name, kind) in enumerate(schema.items()):
        column = pl.nth(at)
        if isinstance(kind, pl.List | pl.Array) and kind.inner.is_numeric():
            column = column.cast(pl.List(kind.inner))
            length = _usual_length(scan.select(column.list.len()).collect().to_series())
            names = numbered_channels(name, length) if length else ()
            if names and schema.keys().isdisjoint(names):
                columns += map(pl.Expr.alias, _position_columns(column, length), names)
                continue
        columns.append(column)
    limits.check(len(columns), limits.COLUMNS, "columns")
    return scan.select(columns) if len(columns) > len(schema) else scan


def spread_text_lists(grid: Grid) -> Grid:
    """Splits text cells such as `[0.1, 0.2]` into one column for each position."""
    first, lengths = grid.first_rows, {}
    shares = first.drop(LINE).select(pl.all().str.contains(_LIST).mean())
    for name in (share.name for share in shares if (share[0] or 0) >= 0.5):
        if length := _usual_length(first.select(_items(name).list.len()).to_series()):
            lengths[name] = length
    if not lengths:
        return grid
    added = sum(lengths.values()) - len(lengths)
    limits.check(first.width + added - 2, limits.COLUMNS, "columns")
    data = first.filter(pl.any_horizontal(pl.col(lengths).str.contains(_LIST)))[LINE][0]
    header = first.filter(pl.col(LINE) < data, pl.all_horizontal(pl.col(lengths).is_not_null()))
    if header.is_empty():
        return grid

    def spread(frame: pl.DataFrame) -> pl.DataFrame:
        """Splits the list columns of one chunk of rows, and numbers their titles."""
        limits.check(frame[LINE][-1] * (frame.width + added), limits.CELLS, "cells")
        columns, is_header = list[pl.Expr](), pl.col(LINE) == header[LINE][-1]
        for name in frame.columns[:-1]:
            if name not in lengths:
                columns.append(pl.col(name))
                continue
            titles = numbered_channels(header[name][-1].strip(), lengths[name])
            for title, place in zip(
                titles, _position_columns(pl.col(name), len(titles)), strict=True
            ):
                columns.append(pl.when(is_header).then(pl.lit(title)).otherwise(place))
        listed = frame.with_columns(map(_items, lengths))
        return listed.select(*(one.alias(str(at)) for at, one in enumerate(columns)), LINE)

    def chunks() -> Iterator[pl.DataFrame]:
        step = max(limits.CELLS // 30 // (first.width + added), 1)
        return (spread(part) for chunk in grid.chunks() for part in chunk.iter_slices(step))

    counts = [one + added for one in grid.cells_in_line]
    return replace(
        grid, first_rows=spread(first), chunks=chunks, cells_in_line=counts, had_lists=True
    )


def _items(name: str) -> pl.Expr:
    return pl.when(pl.col(name).str.contains(_LIST)).then(pl.col(name).str.extract_all(_ITEM))


def _usual_length(lengths: pl.Series) -> int:
    """Returns the commonest length, or 0 if no list has several items."""
    common = Counter(lengths.filter(lengths > 1).to_list()).most_common(1)
    limits.check(length := common[0][0] if common else 0, limits.COLUMNS, "numbers in a list")
    return length


def _position_columns(lists: pl.Expr, length: int) -> list[pl.Expr]:
    """Returns a column for each position. A list of another length gives no numbers."""
    fits = lists.list.len() == length
    first, *rest = (
        pl.when(fits).then(lists.list.get(at, null_on_oob=True)) for at in range(length)
    )
    wrong = ~fits & (lists.list.len() > 0)
    return [pl.when(wrong).then(pl.lit(WRONG_LENGTH)).otherwise(first.cast(pl.String)), *rest]
