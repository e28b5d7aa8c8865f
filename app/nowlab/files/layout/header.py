"""Finds where the data start, and which rows above them give names and units."""

import re
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass

import numpy as np

from nowlab.conversion.tag_names import tag_key
from nowlab.files import vocabulary as names
from nowlab.files.layout.first_rows import FirstRows
from nowlab.files.table import FileError
from nowlab.files.vocabulary import unit_in, without_brackets
from nowlab_models.core.arrays import Bools

Row = list[str]
_HEADER_ROWS = 30
NO_NAMES = "The columns have no names. Add a first row that names them."


@dataclass(frozen=True)
class Header:
    names: Row  # "" where a column has none
    units: Row
    written: Row  # the row of names as it stands in the file
    row: int | None  # the index of that row among the first rows
    start: int  # the first row of data


def find_header(first_rows: FirstRows, expected: Set[str], named: bool) -> Header:
    """Finds the column names, their units and the first row of data.

    `expected` holds the `tag_key` of each tag that the caller knows. With `named`, the first row
    is known to be no data, even if it holds only numbers.
    """
    is_data = _data_rows(first_rows)
    is_data[0] &= not named
    top, start = _header_span(first_rows, is_data)
    numbered = _names_are_numbers(first_rows, top, start)
    top, start = (start, start + 1) if numbered else (top, start)
    body = first_rows[start:]
    filled = [row for row in range(top, start) if first_rows.filled[row].any()][-_HEADER_ROWS:]
    rows: dict[int, Row] = {
        row: [" ".join(c.split("\n")) for c in first_rows.cells[row]] for row in filled
    }
    if not rows:
        blank = [""] * first_rows.cells.shape[1]
        return Header(blank, blank, blank, None, start)
    dated = body.mostly(body.is_date | body.is_time_of_day)
    used, valued = body.used, body.used & ~dated
    chosen = max(
        rows,
        key=lambda r: (*_header_row_score(rows[r], first_rows.is_word[r], valued, expected), r),
    )
    # Rows of numbers above the first time are data whose time is unreadable.
    while (
        start - 1 > chosen
        and first_rows.is_number[start - 1].sum() >= first_rows.is_word[start - 1].sum()
    ):
        start -= 1
    above = [cells for row, cells in rows.items() if row < chosen]
    below = [cells for row, cells in rows.items() if chosen < row < start]
    worded = first_rows.is_word[chosen].any()
    if len(rows) == 1 and not (named or numbered or worded or dated.any()):
        raise FileError(NO_NAMES)
    titles = list(rows[chosen])
    for at in (at for at, name in enumerate(rows[chosen]) if not name and used[at]):
        titles[at] = _fallback_name(at, rows[chosen], below + above[-1:], dated)
    _make_titles_distinct(titles, above, below, valued, expected)
    below += [cells for cells in above if cells[0] in names.UNIT]
    return Header(titles, _units(rows[chosen], below, valued), rows[chosen], chosen, start)


def _data_rows(first_rows: FirstRows) -> Bools:
    """Marks the rows that have a date or, in a file with no dates, mostly numbers."""
    numbers, words = first_rows.is_number.sum(axis=1), first_rows.is_word.sum(axis=1)
    dates = first_rows.is_date.sum(axis=0)
    if dates.any() and 3 * dates.max() >= (numbers > 0).sum():
        time_sources = 3 * dates >= dates.max()
        return np.asarray(first_rows.is_date[:, time_sources].any(axis=1))
    typical = np.median(numbers[numbers > 0]) if numbers.any() else 1
    return np.asarray((2 * numbers > typical) & ((numbers >= words) | (numbers >= typical)))


def _header_span(first_rows: FirstRows, is_data: Bools) -> tuple[int, int]:
    """Returns where the header and the data start, past export details that look like data."""
    spans: list[tuple[int, int]] = []
    lengths: list[int] = []
    top, in_data = 0, False
    for row in np.flatnonzero(first_rows.filled.any(axis=1)).tolist():
        if is_data[row] and not in_data:
            spans.append((top, row))
            lengths.append(0)
        if is_data[row]:
            lengths[-1] += int(first_rows.is_number[row].any())
            top = row + 1
        in_data = bool(is_data[row]) or (in_data and not first_rows.is_word[row].any())
    if not spans:
        raise FileError("The file has no rows of data.")
    words = first_rows.is_word.sum(axis=1)
    widths = [int(words[top:start].max(initial=0)) for top, start in spans]
    for span, length, width in zip(spans, lengths, widths, strict=True):
        if length >= 3 and (width > 1 or length == max(lengths)):
            return span
    return spans[max(range(len(spans)), key=lambda at: (widths[at], lengths[at] > 0, -at))]


def _names_are_numbers(first_rows: FirstRows, top: int, start: int) -> bool:
    """Tells whether what looks like the first row of data names the columns, as wavelengths do."""
    row, rest = first_rows[start : start + 1], first_rows[start + 1 :]
    named = first_rows.filled[top:start].sum(axis=1).max(initial=0) >= row.filled.sum() - 1 > 0
    if named or row.is_date.any() or not rest.is_number.any():
        return False
    numeric = rest.mostly(rest.is_number)
    numbers = row.values[0, row.is_number[0] & numeric]
    below = np.where(rest.is_number, rest.values, 0)[:, row.is_number[0] & numeric]
    in_order = len(numbers) > 2 and abs(np.sign(np.diff(numbers)).sum()) == len(numbers) - 1
    apart = in_order and (numbers > 2 * np.abs(below).max(axis=0)).all()
    return bool(apart or (row.is_word[0] & numeric).any())


def _header_row_score(
    row: Row, is_word: Bools, valued: Bools, expected: Set[str]
) -> tuple[int, ...]:
    """Scores how much a row looks like tag names. `valued` marks the columns that hold values."""
    cells = [cell for cell, wanted in zip(row, valued, strict=True) if wanted and cell]
    names_a_time = any(cell in names.TIME or cell in names.DRAWN for cell in row)
    return (
        len({tag_key(cell) for cell in row} & expected),
        names_a_time or not cells or bool((is_word & valued).any()),
        not _is_units(cells) or (names_a_time and all(len(cell) == 1 for cell in cells)),
        len({cell for cell in cells if names_a_time or not cell.isdigit()}),
        names_a_time,
        *_likeness_to_tags(cells),
    )


def _likeness_to_tags(cells: Row) -> tuple[int, int]:
    return (
        sum(bool(re.fullmatch(r"(?=.*[^0-9.])\S*[0-9_.]\S*", cell)) for cell in cells),
        -sum(" " in cell for cell in cells),
    )


def _is_units(cells: Row) -> bool:
    return 2 * sum(_is_unit(cell) for cell in cells) > len(cells)


def _is_unit(cell: str) -> bool:
    return bool(cell) and (cell == "-" or unit_in(cell) == cell.strip("()[] "))


def _units(written: Row, below: list[Row], valued: Bools) -> Row:
    """Returns each column's unit, from brackets in its title or from the header rows `below`."""
    units = [unit_in(cell) if without_brackets(cell) != cell else "" for cell in written]
    for row in below:
        cells = [cell for cell, wanted in zip(row, valued, strict=True) if wanted and cell]
        all_units = _is_units(cells) or row[0] in names.UNIT
        found = [cell.strip("()[] -") if all_units else unit_in(cell) for cell in row]
        units = [new or old for new, old in zip(found, units, strict=True)]
    return units


def _make_titles_distinct(
    titles: Row, above: list[Row], below: list[Row], valued: Bools, expected: Set[str]
) -> None:
    """Makes repeated titles distinct, in place, by adding the text of another header row."""
    counts = Counter(tag_key(titles[at]) for at in np.flatnonzero(valued))
    repeated = [
        at
        for at in np.flatnonzero(valued).tolist()
        if titles[at] and counts[tag_key(titles[at])] > 1 and titles[at] not in names.QUALITY
    ]
    own = [titles[at] for at in repeated]
    options = [([_merged_cell(row, at) for at in repeated], True) for row in reversed(above)]
    if expected.isdisjoint(map(tag_key, own)):
        options += [([row[at] for at in repeated], False) for row in below]

    def rank(option: tuple[Row, bool]) -> tuple[int, ...]:
        """Rates a header row by how many titles it makes distinct, then by its likeness to tags."""
        cells = option[0]
        return (
            len(set(zip(own, cells, strict=True))),
            not _is_units(cells),
            *_likeness_to_tags(cells),
        )

    cells, is_above = max(options, key=rank, default=([""] * len(own), True))
    for at, name, cell in zip(repeated, own, cells, strict=True):
        joined = f"{cell} {name}" if is_above else f"{name} {cell}"
        titles[at] = cell if cell and is_above and name in names.VALUE else joined.strip()


def _fallback_name(column: int, written: Row, others: list[Row], dated: Bools) -> str:
    """Names a column that has no name, by another header row or its left neighbour."""
    cell, row = next(((r[column], r) for r in others if r[column]), ("", []))
    left = written[column - 1] if column else ""
    if dated[column] or cell in names.QUALITY:
        return cell
    if left and dated[column - 1] and left not in names.TIME:
        return left  # PI DataLink writes a tag's name above its times
    if not cell or _is_unit(cell):
        return ""
    if row.count(cell) == 1:
        return cell
    # A merged name reaches neither across an empty column nor from a time column.
    edge = next((at + 1 for at in range(column, -1, -1) if dated[at] or not row[at]), 0)
    return f"{_merged_cell(written[edge:], column - edge)} {without_brackets(cell)}".strip()


def _merged_cell(row: Row, column: int) -> str:
    """Returns the nearest filled cell at or left of this column, as a merged cell reads."""
    return next((cell for cell in row[column::-1] if cell), "")
