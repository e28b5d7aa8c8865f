"""Finds where the data start, and which rows above them give names and units."""

import re
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass

import numpy as np

from nowlab.files import vocabulary as names
from nowlab.files.layout.first_rows import FirstRows
from nowlab.files.table import FileError
from nowlab.files.vocabulary import unit_in, without_brackets
from nowlab.tag_names import tag_key
from nowlab_models.core.arrays import Bools

Row = list[str]
_HEADER_ROWS = 30


@dataclass(frozen=True)
class Header:
    names: Row  # "" where a column has none
    units: Row
    written: Row  # the row of names as it stands in the file
    row: int | None  # the index of that row among the first rows
    start: int  # the first row of data


def find_header(first_rows: FirstRows, expected: Set[str]) -> Header:
    """Find the column names, their units and the first row of data.

    `expected` holds the `tag_key` of each tag that the caller knows.
    """
    is_data = _data_rows(first_rows)
    top, start = _header_span(first_rows, is_data)
    body = first_rows[start:]
    filled = [row for row in range(top, start) if first_rows.filled[row].any()][-_HEADER_ROWS:]
    rows: dict[int, Row] = {
        row: [" ".join(c.split("\n")) for c in first_rows.cells[row]] for row in filled
    }
    if not rows:
        blank = [""] * first_rows.cells.shape[1]
        return Header(blank, blank, blank, None, start)
    dated = body.mostly(body.is_date | body.is_time_of_day)
    valued = body.used & ~dated
    chosen = max(rows, key=lambda r: (*_score(rows[r], first_rows.is_word[r], valued, expected), r))
    # Rows of numbers above the first time are data whose time is unreadable.
    while (
        start - 1 > chosen
        and first_rows.is_number[start - 1].sum() >= first_rows.is_word[start - 1].sum()
    ):
        start -= 1
    above = [cells for row, cells in rows.items() if row < chosen]
    below = [cells for row, cells in rows.items() if chosen < row < start]
    if not above and not below and not first_rows.is_word[chosen].any() and not dated.any():
        raise FileError("The file has no column names. Add a first row that names the columns.")
    titles = _titles(rows[chosen], above, below, dated, body.used)
    return Header(titles, _units(rows[chosen], below, valued), rows[chosen], chosen, start)


def _data_rows(first_rows: FirstRows) -> Bools:
    """Rows with a date in the main date column; without one, rows that are mostly numbers."""
    numbers, words = first_rows.is_number.sum(axis=1), first_rows.is_word.sum(axis=1)
    dates = first_rows.is_date.sum(axis=0)
    if dates.any() and 3 * dates.max() >= (numbers > 0).sum():
        time_sources = 3 * dates >= dates.max()
        return np.asarray(first_rows.is_date[:, time_sources].any(axis=1))
    typical = np.median(numbers[numbers > 0]) if numbers.any() else 1
    return np.asarray((2 * numbers > typical) & ((numbers >= words) | (numbers >= typical)))


def _header_span(first_rows: FirstRows, is_data: Bools) -> tuple[int, int]:
    """The first row of the header, and the first row of data.

    Export details above the header can look like data, so a short run of data is passed over.
    """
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


def _score(row: Row, is_word: Bools, valued: Bools, expected: Set[str]) -> tuple[int, ...]:
    """How much a row looks like tag names, rather than a title, descriptions or units."""
    cells = [cell for cell, wanted in zip(row, valued, strict=True) if wanted and cell]
    names_a_time = any(cell in names.TIME or cell in names.DRAWN for cell in row)
    return (
        len({tag_key(cell) for cell in row} & expected),
        names_a_time or not cells or bool((is_word & valued).any()),
        not _is_units(cells) or (names_a_time and all(len(cell) == 1 for cell in cells)),
        len(set(cells)),
        names_a_time,
        sum(bool(re.fullmatch(r"\S*[0-9_.]\S*", cell)) for cell in cells),
        -sum(" " in cell for cell in cells),
    )


def _is_units(cells: Row) -> bool:
    return 2 * sum(_is_unit(cell) for cell in cells) > len(cells)


def _is_unit(cell: str) -> bool:
    return bool(cell) and (cell == "-" or unit_in(cell) == cell.strip("()[] "))


def _units(written: Row, below: list[Row], valued: Bools) -> Row:
    units = [unit_in(cell) if without_brackets(cell) != cell else "" for cell in written]
    for row in below:
        cells = [cell for cell, wanted in zip(row, valued, strict=True) if wanted and cell]
        all_units = _is_units(cells) or row[0] in names.UNIT
        found = [cell.strip("()[] -") if all_units else unit_in(cell) for cell in row]
        units = [new or old for new, old in zip(found, units, strict=True)]
    return units


def _titles(written: Row, above: list[Row], below: list[Row], dated: Bools, used: Bools) -> Row:
    """Complete blank and repeated names from the other header rows."""
    counts = Counter(map(tag_key, written))
    titles = list(written)
    for column in np.flatnonzero(used).tolist():
        name = written[column]
        if not name:
            titles[column] = _fallback_name(column, written, below + above[-1:], dated)
        elif counts[tag_key(name)] > 1 and not dated[column] and name not in names.QUALITY:
            groups = (_merged_cell(row, column) for row in reversed(above))
            group = next(filter(None, groups), "")
            titles[column] = group if group and name in names.VALUE else f"{group} {name}".strip()
    return titles


def _fallback_name(column: int, written: Row, others: list[Row], dated: Bools) -> str:
    """A name from another header row or the left neighbour, for a column that has none."""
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
    return f"{_merged_cell(written, column)} {without_brackets(cell)}".strip()


def _merged_cell(row: Row, column: int) -> str:
    """The nearest filled cell at or left of this column, which is how a merged cell reads."""
    return next((cell for cell in row[column::-1] if cell), "")
