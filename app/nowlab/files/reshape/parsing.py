"""The one pass over a file's rows, which turns text into compact arrays."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from nowlab.files import vocabulary as names
from nowlab.files.formats.grid import LINE, tidy
from nowlab.files.layout.roles import FileLayout
from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.table import FileError, ReadOptions
from nowlab.files.times.sources import TimeSource, TimeSourceParser
from nowlab.files.times.timestamps import Timestamps
from nowlab.files.values.categorical import Categorical, CategoricalParser
from nowlab.files.values.numbers import NumberCells, NumberParser
from nowlab_models.core.arrays import Ints

_RAGGED = "more cells than the header has"


@dataclass(frozen=True)
class ParsedColumns:
    lines: Ints
    stamps: dict[TimeSource, Timestamps]
    numbers: dict[int, NumberParser]
    words: dict[int, Categorical]
    marks: set[str]  # the decimal marks that the file as a whole proves

    def readings(self, column: int, options: ReadOptions) -> NumberCells:
        """A column's numbers. Ask once: doubtful cells are settled in place."""
        return self.numbers[column].finish(options.decimal, self.marks, self.lines)


def parse_columns(layout: FileLayout, notes: ReadNotes) -> ParsedColumns:
    clocks = {clock: TimeSourceParser(clock) for clock in layout.clocks}
    numbers = {at: NumberParser(one_unit=layout.tag is None) for at in layout.value_columns}
    words = {at: CategoricalParser() for at in _word_columns(layout)}
    parts = []
    for whole in layout.grid.chunks():
        chunk = _data_rows(whole, layout, notes)
        if chunk.is_empty():
            continue
        parts.append(chunk[LINE].to_numpy())
        for clock in clocks.values():
            clock.add(chunk)
        for at, number_column in numbers.items():
            number_column.add(chunk[str(at)])
        for at, word_column in words.items():
            word_column.add(chunk[str(at)])
    if not parts:
        raise FileError("The file has no rows of data.")
    lines = np.concatenate(parts)
    marks = {mark for column in numbers.values() for mark in column.marks}
    marks = marks or {mark for column in numbers.values() for mark in column.hints}
    if not marks and layout.grid.point_is_decimal:
        marks = {"point"} if all(c.doubted <= {"point"} for c in numbers.values()) else set()
    return ParsedColumns(
        lines,
        {clock: reader.stamps.finish(lines) for clock, reader in clocks.items()},
        numbers,
        {at: column.finish() for at, column in words.items()},
        marks,
    )


def _word_columns(layout: FileLayout) -> set[int]:
    wordy = layout.body.mostly(layout.body.is_word)
    labels = (layout.batch, layout.sample_id, layout.qualifier, layout.place, layout.tag)
    return (
        {at for at in (*labels, layout.unit) if at is not None}
        | set(layout.quality.values())
        | {at for at in layout.value_columns if wordy[at] or layout.titles[at] in names.REMARK}
    )


def _data_rows(chunk: pl.DataFrame, layout: FileLayout, notes: ReadNotes) -> pl.DataFrame:
    """A chunk without titles, blank rows, repeated headers, totals and rows that run over."""
    if chunk[LINE][0] < layout.body.lines[0]:
        chunk = chunk.filter(pl.col(LINE) >= layout.body.lines[0])
    first = tidy(chunk["0"])
    if first.has_nulls():
        others = (
            pl.any_horizontal(pl.exclude("0", LINE).is_not_null()) if chunk.width > 2 else False
        )
        chunk = chunk.filter(first.is_not_null() | chunk.with_columns(x=others)["x"])
    checks = {_RAGGED: _runs_over, "a repeated header": _repeats_header, "a total": _is_total}
    for why, check in checks.items():
        unwanted = check(chunk, layout)
        if unwanted is not None and unwanted.any():
            notes.skipped[why] += int(unwanted.sum())
            chunk = chunk.filter(~unwanted)
    return chunk


def _runs_over(chunk: pl.DataFrame, layout: FileLayout) -> pl.Series | None:
    """In such a row a separator has split a cell, so that values stand under the wrong names."""
    if layout.header.row is None or not layout.grid.cells_in_line:
        return None
    named = max((at + 1 for at, title in enumerate(layout.titles) if title), default=0)
    width = max(layout.grid.cells_in_line[layout.header.row], named)
    spare = [tidy(cells).is_not_null() for cells in chunk.get_columns()[width:-1]]
    over = pl.select(pl.any_horizontal(spare)).to_series()
    if 2 * over.sum() > len(over):
        raise FileError(
            f"Line {chunk[LINE].filter(over)[0]} and most others have {_RAGGED}. If commas are "
            "both the separator and the decimal mark, export the file with semicolons."
        )
    return over


def _repeats_header(chunk: pl.DataFrame, layout: FileLayout) -> pl.Series | None:
    written = layout.header.written
    at = layout.clocks[0].column if layout.clocks else 0
    if not written[at] or chunk[str(at)].dtype != pl.String:
        return None
    again = tidy(chunk[str(at)]).eq_missing(written[at])
    for *cells, line in chunk.filter(again).iter_rows():
        if [" ".join(str(cell or "").split()) for cell in cells] != [
            " ".join(name.split()) for name in written
        ]:
            raise FileError(
                f"Line {line} starts a second table with other columns. "
                "Save each table as a file of its own."
            )
    return again


def _is_total(chunk: pl.DataFrame, layout: FileLayout) -> pl.Series | None:
    """Where there is a clock, a total is known by having no time."""
    if layout.clocks or chunk["0"].dtype != pl.String:
        return None
    words = chunk["0"].filter(~chunk["0"].str.contains("[0-9]")).unique()
    totals = words.filter(pl.Series([word in names.SUMMARY for word in words], dtype=pl.Boolean))
    return chunk["0"].is_in(totals.implode()).fill_null(False)
