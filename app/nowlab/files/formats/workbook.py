"""Opens an Excel workbook as one grid for each sheet."""

import io
import re
import zipfile
from functools import partial
from pathlib import Path

import fastexcel
import polars as pl

from nowlab.conversion.tag_names import tag_key
from nowlab.files.formats import limits
from nowlab.files.formats.grid import Grid, in_memory
from nowlab.files.formats.workbook_size import check_workbook_size
from nowlab.files.table import FileError

ALL_SHEETS = "*"  # no sheet's name may hold this sign
_DAYS_TO_1904 = 1462


def open_sheets(path: Path, wanted: str | None) -> dict[str, Grid]:
    """Returns the sheet asked for, or else every visible sheet that has cells."""
    try:
        content = path.read_bytes()
        check_workbook_size(content)
        return _sheets(content, None if wanted == ALL_SHEETS else wanted)
    except BaseException as error:
        # zipfile, zlib, expat and fastexcel each have errors of their own, and a panic in
        # fastexcel is of a class that cannot be imported.
        damaged = isinstance(error, Exception) or type(error).__name__ == "PanicException"
        if isinstance(error, FileError) or not damaged:
            raise
        raise FileError("The workbook is damaged or incomplete. Save it again.") from error


def _sheets(content: bytes, wanted: str | None) -> dict[str, Grid]:
    """Loads the `wanted` sheet of a workbook, or else all visible ones, as grids by name."""
    book = fastexcel.read_excel(content)  # given a path, it would go by the name
    names = [
        name for name in book.sheet_names if wanted is None or tag_key(name) == tag_key(wanted)
    ]
    if not names:
        raise FileError(
            f"There is no sheet {wanted!r}. Set sheet to one of: {', '.join(book.sheet_names)}.",
            "sheet",
        )
    grids, shift = {}, _serial_shift(content)
    for name in names:
        load = partial(book.load_sheet, name, header_row=None, skip_rows=0)
        sheet = load(dtypes="string")
        limits.check(sheet.width, limits.COLUMNS, "columns")
        if sheet.width and (wanted or sheet.visible == "visible"):
            floats, stored = load(dtypes="float").to_polars(), load(dtypes="boolean").to_polars()
            cells = _exact_cells(sheet.to_polars(), floats, stored)
            grids[name] = in_memory(cells, f"Sheet {name!r} of a workbook.", shift)
    return grids


def _serial_shift(content: bytes) -> int:
    """Returns the days to add to dates stored as plain numbers in a workbook of the 1904 system."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        part = next(name for name in archive.namelist() if name.lower() == "xl/workbook.xml")
        from_1904 = re.search(rb"""\sdate1904\s*=\s*["'](?:1|true)""", archive.read(part))
    return _DAYS_TO_1904 if from_1904 else 0


def _exact_cells(texts: pl.DataFrame, floats: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Returns cells as text, with stored fractions at full precision and in exponent form.

    fastexcel's own text keeps nine decimals. The exponent tells the number 1.234 from the
    typed text "1.234", which may mean 1234. `stored` is null for typed text.
    """
    columns = []
    for at, (text, number, flag) in enumerate(zip(texts, floats, stored, strict=True)):
        fraction = (flag.is_not_null() & (number != number.floor())).fill_null(False)
        exact = number.cast(pl.String).str.replace(r"^([^e]+)$", "${1}e0")
        columns.append(exact.zip_with(fraction, text).alias(str(at)))
    return pl.DataFrame(columns)
