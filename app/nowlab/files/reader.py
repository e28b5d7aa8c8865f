"""The entry point for reading plant files.

A file is opened as a grid of cells (`formats`), and its header and column roles are detected
(`layout`). Its cells are then parsed (`times`, `values`) and arranged as a table (`reshape`).
"""

from collections.abc import Sequence, Set
from dataclasses import replace
from datetime import timedelta

import polars as pl

from nowlab.conversion.tag_names import tag_key
from nowlab.files.formats.delimited import open_text
from nowlab.files.formats.lists import spread_text_lists
from nowlab.files.formats.parquet import open_parquet
from nowlab.files.formats.typed import typed_grid
from nowlab.files.formats.workbook import open_sheets
from nowlab.files.layout.roles import FileLayout, find_layout
from nowlab.files.layout.selectors import NO_SPLIT, column_of, terms
from nowlab.files.layout.sheets import sheet_layout
from nowlab.files.reshape.long import read_long
from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.reshape.parsing import parse_columns
from nowlab.files.reshape.quality import require_good_codes
from nowlab.files.reshape.row_times import undated
from nowlab.files.reshape.wide import WideReader
from nowlab.files.spectra import with_spectra
from nowlab.files.table import (
    COLUMN_OPTIONS,
    FileError,
    FileOrFrame,
    ReadOptions,
    Table,
    WantedCategories,
)
from nowlab.files.values.missing_codes import likely_codes

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"%PDF": "a PDF document",
}
_LIBRARY_ERRORS = (OSError, UnicodeError, pl.exceptions.PolarsError, pl.exceptions.PanicException)


def read_table(
    path: FileOrFrame,
    options: ReadOptions,
    expected: Sequence[str] = (),
    by_batch: bool = False,
    categories: WantedCategories | None = None,
) -> Table:
    """Read a CSV, TSV, XLSX or Parquet file or a Polars frame, or raise FileError.

    `expected` names the tags that the caller knows. They help to find the header, and trouble
    in any other column then leaves that column out (see `Table.left_out`) and refuses nothing.
    With `by_batch`, batch ids may stand in for dates: the caller can date lab results by them.
    Only the `categories` that are asked for become columns.
    """
    keys = {tag_key(name) for name in expected} - {""}
    try:
        wanted = categories or WantedCategories()
        layout = _layout(path, options, keys | wanted.named)
        return with_spectra(_read(layout, options, keys, wanted, by_batch), layout.grid.had_lists)
    except _LIBRARY_ERRORS as error:
        raise _unreadable(error) from error


def fitted_options(path: FileOrFrame, options: ReadOptions) -> ReadOptions:
    """Options that several files share, without the parts about columns that this one lacks."""
    if not (options.where or options.split_by or options.good_quality):
        return options
    good = options.good_quality or ""
    plain = {"where": None, "split_by": None, "good_quality": None if "=" in good else good or None}
    try:
        layout = _layout(path, options.model_copy(update=plain), set())
    except _LIBRARY_ERRORS as error:
        raise _unreadable(error) from error
    fitted = {
        name: ";".join(
            term
            for term in terms(getattr(options, name))
            if term == NO_SPLIT or layout.has(tag_key(column_of(term)))
        )
        or None
        for name in COLUMN_OPTIONS
    }
    if plain["good_quality"] and layout.quality:
        fitted["good_quality"] = good
    return options.model_copy(update=fitted)


def find_column(table: Table, name: str) -> int | None:
    """The position of a column, whatever its letter case or outer spaces."""
    keys = [tag_key(column) for column in table.columns]
    return keys.index(tag_key(name)) if tag_key(name) in keys else None


def _unreadable(error: BaseException) -> FileError:
    reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    first_line = reason.partition("\n")[0]
    return FileError(f"The file cannot be read: {first_line[:200]}")


def _layout(path: FileOrFrame, options: ReadOptions, expected: Set[str]) -> FileLayout:
    if isinstance(path, pl.DataFrame):
        return find_layout(typed_grid(path.lazy(), "A frame."), options, expected)
    with path.open("rb") as file:
        start = file.read(4)
    for signature, kind in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise FileError(f"The file is {kind}. Save it as plain CSV or XLSX.")
    if start == b"PK\x03\x04":
        return sheet_layout(open_sheets(path, options.sheet), options, expected)
    grid = (
        open_parquet(path)
        if start == b"PAR1"
        else spread_text_lists(open_text(path, options.encoding))
    )
    return find_layout(grid, options, expected)


def _read(
    layout: FileLayout,
    options: ReadOptions,
    expected: Set[str],
    wanted: WantedCategories,
    by_batch: bool,
) -> Table:
    dated = layout.groups[0].time_source is not None
    timed = dated or (options.period is not None and layout.tag is None)
    if not (timed or by_batch):
        raise undated(layout)
    notes = ReadNotes([layout.grid.description, f"Data start on line {layout.body.lines[0]}."])
    parsed = parse_columns(layout, notes)
    if options.good_quality:
        require_good_codes(layout, parsed, options.good_quality)
    if layout.tag is None:
        table = WideReader(layout, parsed, options, expected, wanted, notes).table()
    else:
        table = read_long(layout, parsed, options, expected, wanted, notes)
    if (options.decimal or "".join(parsed.marks)) == "comma":
        notes.understood.append("Numbers have decimal commas.")
    for sentence in likely_codes(table):
        notes.warn(sentence)
    return replace(
        table,
        skipped=dict(+notes.skipped),
        left_out=notes.left_out,
        understood=tuple(dict.fromkeys(notes.understood)),
        warnings=tuple(dict.fromkeys(notes.warnings)),
        not_samples=notes.not_samples if timed else dict.fromkeys(table.columns, undated(layout)),
        zone_question=notes.zone_question,
        dated=dated,
        time_column=layout.time_column,
        date_order=notes.date_order,
        windows_certain=bool(options.end_column),
        result_shift=(options.result_shift or timedelta(0)) // timedelta(microseconds=1),
    )
