"""Reads a plant file into a table.

A file is opened as a grid of cells (`formats`), and its header and column roles are detected
(`layout`). Its cells are then parsed (`times`, `values`) and arranged as a table (`reshape`).
"""

from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import polars as pl

from nowlab.conversion.tag_names import tag_key
from nowlab.files.formats.delimited import open_text
from nowlab.files.formats.lists import spread_text_lists
from nowlab.files.formats.parquet import open_parquet
from nowlab.files.formats.typed import typed_grid
from nowlab.files.formats.workbook import open_sheets
from nowlab.files.layout.file_layout import FileLayout
from nowlab.files.layout.roles import find_layout
from nowlab.files.layout.sheets import sheet_layout
from nowlab.files.reshape.parsing import ParsedFile
from nowlab.files.reshape.quality import require_good_codes
from nowlab.files.reshape.row_times import RowTimes, undated
from nowlab.files.reshape.tags import read_tags
from nowlab.files.spectra import with_spectra
from nowlab.files.table import (
    COLUMN_OPTIONS,
    NONE,
    FileError,
    FileOrFrame,
    ReadOptions,
    Table,
    WantedCategories,
    terms,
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
    """Reads a CSV, TSV, XLSX or Parquet file or a Polars frame, or raises FileError.

    `expected` names the tags that the caller knows. They help to find the header, and trouble
    in any other column then leaves that column out (see `Table.left_out`) and refuses nothing.
    With `by_batch`, batch ids may stand in for dates: the caller can date lab results by them.
    Only the `categories` that are asked for become columns.
    """
    keys = {tag_key(name) for name in expected} - {""}
    wanted = categories or WantedCategories()
    with _as_file_errors():
        layout = _layout(path, options, keys | wanted.named)
        if (refusal := undated(layout)) and not by_batch:
            raise refusal
        return with_spectra(_read(ParsedFile(layout, wanted), refusal), layout.grid.had_lists)


def fitted_options(path: FileOrFrame, options: ReadOptions) -> ReadOptions:
    """Returns the options without those that name columns which this file lacks."""
    given = {name: terms(text) for name in COLUMN_OPTIONS if (text := getattr(options, name))}
    if not given:
        return options
    codes = options.good_quality if "=" not in (options.good_quality or "") else None
    with _as_file_errors():
        plain = options.model_copy(update=dict.fromkeys(given) | {"good_quality": codes})
        layout = _layout(path, plain, set())
    known = {NONE, codes} if layout.columns("quality") else {NONE}
    fitted = {
        name: ";".join(t for t in own if t in known or layout.called(t.partition("=")[0])) or None
        for name, own in given.items()
    }
    return options.model_copy(update=fitted)


def find_column(table: Table, name: str) -> int | None:
    """Returns the position of a column, whatever its letter case or outer spaces."""
    keys = [tag_key(column) for column in table.columns]
    return keys.index(tag_key(name)) if tag_key(name) in keys else None


@contextmanager
def _as_file_errors() -> Iterator[None]:
    """Re-raises the file libraries' errors from the block as a FileError."""
    try:
        yield
    except _LIBRARY_ERRORS as error:
        reason = str(getattr(error, "strerror", None) or error).partition("\n")[0]
        raise FileError(f"The file cannot be read: {reason[:200]}") from error


def _layout(path: FileOrFrame, options: ReadOptions, expected: Set[str]) -> FileLayout:
    """Opens a file in the format that its first bytes show, and finds its columns' roles."""
    if isinstance(path, pl.DataFrame):
        return find_layout(typed_grid(path.lazy(), "A frame."), options, expected)
    with path.open("rb") as file:
        start = file.read(4)
    for signature, kind in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise FileError(f"The file is {kind}. Save it as plain CSV or XLSX.")
    if start == b"PK\x03\x04":
        return sheet_layout(open_sheets(path, options.sheet), options, expected)
    if start == b"PAR1":
        return find_layout(open_parquet(path), options, expected)
    return find_layout(spread_text_lists(open_text(path, options.encoding)), options, expected)


def _read(file: ParsedFile, refusal: FileError | None) -> Table:
    """Builds the table and its report. Any `refusal` bars all columns from use as samples."""
    layout, options, clock = file.layout, file.options, RowTimes(file)
    if options.good_quality:
        require_good_codes(file, options.good_quality)
    table = read_tags(file, clock)
    if (options.decimal or "".join(file.marks)) == "comma":
        file.understood.append("Numbers have decimal commas.")
    roles = layout.report()
    for name in (layout.names[at] for at in sorted(layout.guessed - set(layout.given))):
        advice = f"If that is wrong, set roles to {name}=unused or the like."
        file.warn(f"The role of {name!r} is a guess: {roles[name]}. {advice}")
    for sentence in likely_codes(table):
        file.warn(sentence)
    source, *others = layout.tables
    plain = source and not (source.calendar or layout.window or others)
    guessed = [layout.names[at] for at in layout.columns("source") if at not in layout.given]
    return replace(
        table,
        guessed_source=next(iter(guessed), None),
        roles=roles,
        skipped=dict(+file.skipped),
        left_out=file.left_out,
        understood=tuple(dict.fromkeys(file.understood)),
        warnings=tuple(dict.fromkeys(file.warnings)),
        not_samples=dict.fromkeys(table.columns, refusal) if refusal else file.not_samples,
        zone_question=file.zone_question,
        dated=bool(source or clock.elapsed),
        time_column=source.name if source and plain else None,
        elapsed=clock.elapsed,
        date_order=clock.date_order,
        windows_certain=not layout.exported and any(map(layout.given.get, layout.columns("end"))),
        result_shift=(options.result_shift or timedelta(0)) // timedelta(microseconds=1),
    )
