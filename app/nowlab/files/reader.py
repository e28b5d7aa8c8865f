"""The entry point for reading plant files.

A file is opened as a grid of cells (`formats`), and its header and column roles are detected
(`layout`). Its cells are then parsed (`times`, `values`) and arranged as a table (`reshape`).
"""

from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path

import polars as pl

from nowlab.files.formats.delimited import open_text
from nowlab.files.formats.grid import Grid
from nowlab.files.formats.parquet import open_parquet
from nowlab.files.formats.workbook import open_sheets
from nowlab.files.layout.roles import FileLayout, find_layout
from nowlab.files.reshape.long import read_long
from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.reshape.parsing import parse_columns
from nowlab.files.reshape.wide import WideReader
from nowlab.files.table import FileError, ReadOptions, Table
from nowlab.tag_names import tag_key

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"%PDF": "a PDF document",
}
_LIBRARY_ERRORS = (OSError, UnicodeError, pl.exceptions.PolarsError, pl.exceptions.PanicException)


def read_table(path: Path, options: ReadOptions, expected: Sequence[str] = ()) -> Table:
    """Read a CSV, TSV, XLSX or Parquet file, or raise FileError.

    `expected` names the tags that the caller knows. They help to find the header, and trouble
    in any other column then leaves that column out (see `Table.left_out`) and refuses nothing.
    """
    keys = {tag_key(name) for name in expected} - {""}
    try:
        return _read(_layout(path, options, keys), options, keys)
    except _LIBRARY_ERRORS as error:
        raise _unreadable(error) from error


def find_column(table: Table, name: str) -> int | None:
    """The position of a column of numbers, whatever its letter case or outer spaces."""
    keys = [tag_key(column) for column in table.columns]
    return keys.index(tag_key(name)) if tag_key(name) in keys else None


def _unreadable(error: BaseException) -> FileError:
    reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    first_line = reason.partition("\n")[0]
    return FileError(f"The file cannot be read: {first_line[:200]}")


def _layout(path: Path, options: ReadOptions, expected: Set[str]) -> FileLayout:
    with path.open("rb") as file:
        start = file.read(4)
    for signature, kind in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise FileError(f"The file is {kind}. Save it as plain CSV or XLSX.")
    if start == b"PK\x03\x04":
        return _best_sheet(open_sheets(path, options.sheet), options, expected)
    grid = open_parquet(path) if start == b"PAR1" else open_text(path, options.encoding)
    return find_layout(grid, options, expected)


def _best_sheet(sheets: dict[str, Grid], options: ReadOptions, expected: Set[str]) -> FileLayout:
    """The only sheet with the expected tags, or else the only one with times and numbers."""
    layouts, errors = {}, []
    for name, grid in sheets.items():
        try:
            layouts[name] = find_layout(grid, options, expected)
        except FileError as error:
            errors.append(error)
    if not layouts:
        raise errors[0] if errors else FileError("The workbook is empty.")
    scores = {name: _score(layout, expected) for name, layout in layouts.items()}
    best = [name for name in layouts if scores[name] == max(scores.values())]
    if len(best) > 1:
        raise FileError(
            f"Several sheets hold data. Set sheet to one of: {', '.join(best)}.", "sheet"
        )
    return layouts[best[0]]


def _score(layout: FileLayout, expected: Set[str]) -> tuple[bool, bool]:
    """Ranks a sheet: first by having times and numbers, then by having an expected tag."""
    tags = layout.titles if layout.tag is None else layout.body.cells[:, layout.tag].tolist()
    dated_numbers = bool(layout.time_sources) and bool(layout.body.is_number.any())
    return dated_numbers, not expected.isdisjoint(map(tag_key, tags))


def _read(layout: FileLayout, options: ReadOptions, expected: Set[str]) -> Table:
    notes = ReadNotes([layout.grid.description, f"Data start on line {layout.body.lines[0]}."])
    parsed = parse_columns(layout, notes)
    if layout.tag is None:
        table = WideReader(layout, parsed, options, expected, notes).table()
    else:
        table = read_long(layout, parsed, options, expected, notes)
    if (options.decimal or "".join(parsed.marks)) == "comma":
        notes.understood.append("Numbers have decimal commas.")
    return replace(
        table,
        skipped=dict(notes.skipped),
        left_out=notes.left_out,
        understood=tuple(dict.fromkeys(notes.understood)),
    )
