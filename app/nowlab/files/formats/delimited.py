"""Reads CSV and other delimited text in pieces of bounded size.

Polars parses each piece, and the `csv` module takes over where it cannot. Neither does alone: with
only `csv`, an 84 MB file takes 3.8 s to read instead of 1.0 s, while Polars rejects a stray quote
(`5" pipe`), splits a quoted cell that follows a space, and gives no line numbers.
"""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import charset_normalizer
import polars as pl

from nowlab.files.formats import limits
from nowlab.files.formats.grid import CHUNK_CELLS, FIRST_ROWS, LINE, Grid, text_schema
from nowlab.files.table import FileError

# Commas come last, because they also occur inside numbers and names.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
# A few tag names are too little text to tell all known code pages apart. In a tie, the first wins.
_ENCODINGS = "ascii utf_8 utf_16 utf_16_le utf_16_be utf_32 cp1252 cp1251 cp932 gb18030 cp949 cp950"
_MOST_CHAOS = 1.0  # the default, 0.2, rejects valid UTF-8 whose names have many accents
_SAMPLE_BYTES = 1 << 20
_PIECE_CHARACTERS = 1 << 22
_LINES_IN_A_CELL = 100


def open_text(path: Path, encoding: str | None) -> Grid:
    """Opens a CSV or TSV file as a grid of text cells, detecting its encoding and separator."""
    encoding = encoding or _encoding_of(path)
    with _open(path, encoding) as file:
        sample = next(_pieces(file, _SAMPLE_BYTES), "")
    separator = _separator_of(sample)
    records = list(islice(_parse_with_csv(sample, separator, 1), FIRST_ROWS))
    counts = [len(cells) for _, cells in records]
    limits.check(max(counts, default=0), limits.COLUMNS, "columns")
    width = max(counts, default=0) + 1  # the spare column shows rows that run over
    return Grid(
        first_rows=_frame(records, width),
        chunks=lambda: _chunks(path, encoding, separator, width),
        description=f"Text in {encoding}, separated by {_SEPARATORS[separator]}.",
        point_is_decimal=separator == ",",
        cells_in_line=counts,
    )


def _encoding_of(path: Path) -> str:
    """Guesses a file's text encoding from its first bytes, preferring UTF-8."""
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES) + file.readline(limits.LINE_CHARACTERS)
        sample += file.read(len(sample) % 2 if b"\0" in sample else 0)  # whole UTF-16 units
    names = _ENCODINGS.split()
    matches = charset_normalizer.from_bytes(sample, cp_isolation=names, threshold=_MOST_CHAOS)
    chaos = {name: match.chaos for match in matches for name in match.could_be_from_charset}
    fitting = [name for name in names if name in chaos]
    best = min(fitting, key=lambda name: (name != "utf_8", chaos[name]), default=None)
    if best is None:
        raise FileError(
            "The file is not CSV, XLSX or Parquet, or its text encoding is unusual. "
            "If it is text, set encoding, such as cp1250.",
            "encoding",
        )
    return "utf_8" if best == "ascii" else best


def _open(path: Path, encoding: str) -> TextIO:
    try:
        return path.open(encoding=encoding, errors="replace")
    except (LookupError, ValueError) as error:
        raise FileError(
            f"{encoding!r} is not a text encoding. Set encoding to one such as cp1252.", "encoding"
        ) from error


def _pieces(file: TextIO, size: int) -> Iterator[str]:
    """Yields runs of whole lines, none of which ends inside a quoted cell."""
    while piece := file.read(size):
        piece += _rest_of_line(file)
        inside_quotes = '"' in piece and piece.count('"') % 2
        rest: list[str] = []
        while inside_quotes and len(rest) < _LINES_IN_A_CELL:
            rest.append(_rest_of_line(file))
            inside_quotes = rest[-1].count('"') % 2 == 0
        yield (piece + "".join(rest)).replace("\0", "").replace("\ufeff", "")


def _rest_of_line(file: TextIO) -> str:
    line = file.readline(limits.LINE_CHARACTERS + 1)
    limits.check(len(line), limits.LINE_CHARACTERS, "characters in one line")
    return line


def _separator_of(sample: str) -> str:
    """Returns the separator that occurs equally often on the most lines, or the first in a tie."""
    lines = sample.split("\n", FIRST_ROWS)[:FIRST_ROWS]
    even = {}
    for separator in _SEPARATORS:
        unquoted = ("".join(line.split('"')[::2]) for line in lines)
        counts = Counter(line.count(separator) for line in unquoted)
        del counts[0]
        even[separator] = max(counts.values(), default=0)
    best = max(even.values())
    return next((mark for mark in even if even[mark] > 0.6 * best), ",")


def _chunks(path: Path, encoding: str, separator: str, width: int) -> Iterator[pl.DataFrame]:
    """Yields a text file's rows as frames of strings, each row with its line number."""
    # Each column of a piece costs a few calls, however short it is, so wide files take longer ones.
    line, size = 1, _PIECE_CHARACTERS * min(1 + width // 30, 4)
    with _open(path, encoding) as file:
        for piece in _pieces(file, size):
            lines = piece.count("\n") + (not piece.endswith("\n"))
            limits.check((line + lines - 1) * (width - 1), limits.CELLS, "cells")
            # Many short lines under a wide header would fill a huge frame.
            small = lines * width <= max(4 * CHUNK_CELLS, size)
            frame = _parse_with_polars(piece, separator, width) if small else None
            if frame is not None and frame.height == lines:
                yield frame.with_columns(pl.int_range(line, line + lines).alias(LINE))
            else:
                records = _parse_with_csv(piece, separator, line)
                while some := list(islice(records, CHUNK_CELLS // (4 * width))):
                    yield _frame(some, width)
            line += lines


def _parse_with_polars(piece: str, separator: str, width: int) -> pl.DataFrame | None:
    """Returns the piece's cells as text, or None if its quoting is too loose for Polars."""
    if '"' in piece and f'{separator} "' in piece:
        return None
    try:
        return pl.read_csv(
            piece.encode(errors="replace"),
            has_header=False,
            separator=separator,
            schema=text_schema(width),
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )
    except pl.exceptions.PolarsError:
        return None


def _parse_with_csv(piece: str, separator: str, first: int) -> Iterator[tuple[int, list[str]]]:
    """Yields (line number, cells) for each row of a text that begins on line `first`."""
    lines = io.StringIO(piece).readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            if reader.line_num > start + 1:  # a stray quote must not swallow the rows below it
                span = lines[start : reader.line_num]
                next(csv.reader(span, delimiter=separator, skipinitialspace=True, strict=True))
            yield first + start, cells
            start = reader.line_num
    except csv.Error as error:
        raise FileError(
            f"Line {first + start} has a quote that is never closed, or a cell that is too long."
        ) from error


def _frame(records: list[tuple[int, list[str]]], width: int) -> pl.DataFrame:
    rows = [(cells + [""] * width)[:width] for _, cells in records]
    frame = pl.DataFrame(rows, schema=text_schema(width), orient="row")
    lines = pl.Series(LINE, [line for line, _ in records], pl.Int64)
    return frame.select(pl.all().replace("", None)).with_columns(lines)
