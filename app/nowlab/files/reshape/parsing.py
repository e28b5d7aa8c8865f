"""The pass over a file's rows, which parses each column into compact arrays."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from nowlab.files import vocabulary as names
from nowlab.files.formats.grid import LINE, stripped
from nowlab.files.layout.roles import FileLayout
from nowlab.files.layout.selectors import code_key
from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.table import FileError, ReadOptions
from nowlab.files.times.sources import TimeSource, TimeSourceParser
from nowlab.files.times.timestamps import Timestamps
from nowlab.files.values.categorical import Categorical, CategoricalParser
from nowlab.files.values.missing_codes import mark_missing
from nowlab.files.values.numbers import NumberCells, NumberParser
from nowlab_models.core.arrays import Bools, Ints

_RAGGED = "more cells than the header has"


@dataclass(frozen=True)
class ParsedColumns:
    """The parsed columns, each with one entry for each data row."""

    lines: Ints
    chosen: Bools  # by the `where` option
    stamps: dict[TimeSource, Timestamps]
    numbers: dict[int, NumberParser]
    words: dict[int, Categorical]
    marks: set[str]  # the decimal marks that the file as a whole proves

    def readings(self, column: int, options: ReadOptions) -> NumberCells:
        """A column's numbers. Call it once a column: it resolves ambiguous cells in place."""
        cells = self.numbers[column].finish(options.decimal, self.marks, self.lines)
        if options.missing_values:
            mark_missing(cells, options.missing_values)
        return cells


def parse_columns(layout: FileLayout, notes: ReadNotes) -> ParsedColumns:
    time_sources = {
        time_source: TimeSourceParser(time_source, layout.grid.serial_shift)
        for time_source in layout.time_sources
    }
    numbers = {at: NumberParser() for at in layout.value_columns}
    words = {at: CategoricalParser() for at in _word_columns(layout)}
    parts = []
    for chunk in _data_chunks(layout, notes):
        parts.append(chunk[LINE].to_numpy())
        for time_source in time_sources.values():
            time_source.add(chunk)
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
        marks = (
            {"point"} if all(c.ambiguous_marks <= {"point"} for c in numbers.values()) else set()
        )
    finished = {at: column.finish() for at, column in words.items()}
    return ParsedColumns(
        lines,
        _chosen(layout, finished, len(lines), notes),
        {time_source: reader.stamps.finish(lines) for time_source, reader in time_sources.items()},
        numbers,
        finished,
        marks,
    )


def parse_words(
    layout: FileLayout, columns: list[int], rows: Bools | None = None
) -> dict[int, Categorical]:
    """Further columns as text, in a second pass that few files need. Other `rows` stay blank."""
    words, first = {at: CategoricalParser() for at in columns}, 0
    for chunk in _data_chunks(layout, ReadNotes()) if words else ():
        for at, column in words.items():
            cells = chunk[str(at)]
            if rows is not None:
                cells = cells.cast(pl.String).set(
                    pl.Series(~rows[first : first + len(chunk)]), None
                )
            column.add(cells)
        first += len(chunk)
    return {at: column.finish() for at, column in words.items()}


def _chosen(
    layout: FileLayout, words: dict[int, Categorical], count: int, notes: ReadNotes
) -> Bools:
    chosen = np.ones(count, np.bool_)
    for at, values in layout.where:
        cells = words[at]
        matches = np.array([code_key(label) in values for label in cells.labels])[cells.codes]
        if not (chosen & matches).any():
            there = (cells.labels[code] for code in np.unique(cells.codes[chosen])[:20] if code)
            raise FileError(
                f"No row matches where. {layout.titles[at]!r} has: {', '.join(there)}.", "where"
            )
        chosen &= matches
    notes.skipped["not chosen by where"] += int((~chosen).sum())
    if layout.result_state is not None:
        retracted = words[layout.result_state].texts() == "retracted"
        notes.skipped["retracted lab result"] += int((chosen & retracted).sum())
        chosen &= ~retracted
    return chosen


def _word_columns(layout: FileLayout) -> set[int]:
    textual = layout.body.mostly(layout.body.is_word)
    labels = (layout.batch, layout.sample_id, layout.qualifier, layout.sample_point, layout.tag)
    return (
        {at for at in (*labels, layout.unit, layout.source, layout.result_state) if at is not None}
        | {*layout.quality.values(), *layout.split_by, *(at for at, _ in layout.where)}
        | {at for at in layout.value_columns if textual[at] or layout.titles[at] in names.REMARK}
    )


def _data_chunks(layout: FileLayout, notes: ReadNotes) -> Iterator[pl.DataFrame]:
    chunks = (_data_rows(whole, layout, notes) for whole in layout.grid.chunks())
    return (chunk for chunk in chunks if not chunk.is_empty())


def _data_rows(chunk: pl.DataFrame, layout: FileLayout, notes: ReadNotes) -> pl.DataFrame:
    """Drop titles, blank rows, repeated headers, totals and rows with too many cells."""
    if chunk[LINE][0] < layout.body.lines[0]:
        chunk = chunk.filter(pl.col(LINE) >= layout.body.lines[0])
    first = stripped(chunk["0"])
    if first.has_nulls():
        others = (
            pl.any_horizontal(pl.exclude("0", LINE).is_not_null()) if chunk.width > 2 else False
        )
        chunk = chunk.filter(first.is_not_null() | chunk.with_columns(x=others)["x"])
    checks = {_RAGGED: _has_extra_cells, "a repeated header": _repeats_header, "a total": _is_total}
    for why, check in checks.items():
        unwanted = check(chunk, layout)
        if unwanted is not None and unwanted.any():
            notes.skipped[why] += int(unwanted.sum())
            chunk = chunk.filter(~unwanted)
    return chunk


def _has_extra_cells(chunk: pl.DataFrame, layout: FileLayout) -> pl.Series | None:
    """Rows longer than the header, in which a stray separator has shifted the values."""
    if layout.header.row is None or not layout.grid.cells_in_line:
        return None
    named = max((at + 1 for at, title in enumerate(layout.titles) if title), default=0)
    width = max(layout.grid.cells_in_line[layout.header.row], named)
    spare = [stripped(cells).is_not_null() for cells in chunk.get_columns()[width:-1]]
    over = pl.select(pl.any_horizontal(spare)).to_series()
    if 2 * over.sum() > len(over):
        raise FileError(
            f"Line {chunk[LINE].filter(over)[0]} and most others have {_RAGGED}. If commas are "
            "both the separator and the decimal mark, export the file with semicolons."
        )
    return over


def _repeats_header(chunk: pl.DataFrame, layout: FileLayout) -> pl.Series | None:
    written = layout.header.written
    at = layout.time_sources[0].column if layout.time_sources else 0
    if not written[at] or chunk[str(at)].dtype != pl.String:
        return None
    again = stripped(chunk[str(at)]).eq_missing(written[at])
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
    """Summary rows such as "Total". With a time column they are dropped later, as untimed."""
    if layout.time_sources or chunk["0"].dtype != pl.String:
        return None
    words = chunk["0"].filter(~chunk["0"].str.contains("[0-9]")).unique()
    totals = words.filter(pl.Series([word in names.SUMMARY for word in words], dtype=pl.Boolean))
    return chunk["0"].is_in(totals.implode()).fill_null(False)
