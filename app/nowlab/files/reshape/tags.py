"""Turns the value columns of a wide or long file into one table of tags."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from nowlab.conversion.tag_names import tag_key
from nowlab.files import vocabulary as names
from nowlab.files.layout.roles import attach_companion_columns
from nowlab.files.reshape.align import align, is_staggered
from nowlab.files.reshape.categories import CategoryReader
from nowlab.files.reshape.duplicates import resolve_duplicates
from nowlab.files.reshape.evidence import take_plain_roles, warn_of_doubtful_tags, warn_of_unused
from nowlab.files.reshape.parsing import ParsedFile
from nowlab.files.reshape.quality import apply_flags
from nowlab.files.reshape.row_labels import labels_by_table
from nowlab.files.reshape.row_times import RowTimes
from nowlab.files.reshape.series import TimeSeries
from nowlab.files.reshape.splitting import split_rows
from nowlab.files.table import FileError, Table
from nowlab.files.values.numbers import BLANK, BOOLEAN, WORD, NumberCells
from nowlab.files.values.units import to_one_unit
from nowlab_models.core.arrays import Ints

_LOGGING_STOPPED = ("$RT_OFF$", "$RT_DIS$", "$RT_ERR$")  # WinCC's marks, written as tags


def read_tags(file: ParsedFile, clock: RowTimes) -> Table:
    """Turns a parsed file's value columns into one table of tags over time."""
    layout, categories, found = file.layout, CategoryReader(file), []
    columns = _value_columns(file, categories)
    for source, labels in labels_by_table(clock).items():
        places = set(layout.tables[source])
        own = {name: cells for name, cells in columns.items() if cells.column in places}
        with _left_out_unless_wanted(file, [cells.column for cells in own.values()]):
            found += split_rows(clock, source, own, labels) if own else []
    warn_of_unused(file, found)
    warn_of_doubtful_tags(file, columns.values())
    stops = np.sort([time for one in found if one.tag in _LOGGING_STOPPED for time in one.times])
    found = _long_file_tags(file, categories, found) if layout.columns("tag") else found
    coded = [one.only(n) for one in found for n, cells in one.columns.items() if cells.is_category]
    numeric = [one for one in (_in_one_unit(file, one) for one in found) if one.columns]
    titles = [name for one in coded for name in one.columns]
    if not (numeric or any(t in names.GRADE or file.is_wanted(t) for t in titles)):
        raise FileError("No column holds numbers.")
    return categories.added_to(_table(file, numeric, stops) if numeric else None, coded, stops)


@contextmanager
def _left_out_unless_wanted(file: ParsedFile, columns: list[int]) -> Iterator[None]:
    """Leaves these columns out if reading them fails and the caller expects only other ones."""
    try:
        yield
    except FileError as error:
        wanted = {at for at in file.numbers if file.layout.keys[at] in file.layout.expected}
        if not wanted or wanted & set(columns):
            raise
        for at in columns:
            file.leave_out(at, str(error))


def _value_columns(file: ParsedFile, categories: CategoryReader) -> dict[str, NumberCells]:
    """Returns the value columns' cells by name, with quality and qualifiers applied."""
    layout, values, found = file.layout, file.layout.columns("value"), {}
    long = bool(layout.columns("tag"))
    for at in (at for at in values if long or not categories.is_named(at)):
        with _left_out_unless_wanted(file, [at]):
            cells = replace(file.readings(at), column=at, unit=layout.header.units[at])
            asked = long or at in layout.given or file.is_wanted(layout.titles[at])
            if asked or _holds_numbers(file, cells):
                found[at] = cells
            else:
                layout.roles[at] = "unused"
    file.read_words(at for at in values if at not in found and file.numbers[at].has_words)
    take_plain_roles(file)
    found |= {} if long else categories.columns(values)
    attach_companion_columns(layout, "qualifier", "unit", "series")
    by_key, named = dict[str, NumberCells](), {}
    for at, cells in sorted(found.items()):
        name = layout.titles[at] or layout.names[at]
        with _left_out_unless_wanted(file, [at]):
            apply_flags(file, cells)
            if (first := by_key.setdefault(tag_key(name), cells)) is not cells:
                if np.array_equal(first.values, cells.values, equal_nan=True):
                    file.leave_out(at, f"It repeats {name!r}.")
                    continue
                if file.is_wanted(name):
                    raise FileError(f"Two columns called {name!r} differ. Rename one.")
                name = f"{name} (column {at + 1})"
            units = [cells.units, *file.read_words(layout.columns_of(at, "unit"))]
            named[name] = replace(cells, units=next(filter(None, units), None))
    return named


def _holds_numbers(file: ParsedFile, cells: NumberCells) -> bool:
    """Tells whether a column is numeric, even if mostly bad, and not one of remarks or ids."""
    if not (count := cells.measured.sum()):
        return bool((cells.kinds == BOOLEAN).any() and not (cells.kinds == WORD).any())
    words = file.words.get(cells.column)
    return words is None or bool(count >= len(np.unique(words.codes[cells.kinds == WORD])))


def _long_file_tags(
    file: ParsedFile, categories: CategoryReader, all_series: list[TimeSeries]
) -> list[TimeSeries]:
    """Returns a long file's tags of numbers or categories. Reports skipped rows and typos."""
    kept, coded = [], categories.tags(all_series)
    for one in all_series:
        (name,) = one.columns
        if not one.tag or re.fullmatch(r"\$RT_.*\$", one.tag):
            file.skipped["a logger's own mark" if one.tag else "no tag name"] += len(one.rows)
        elif one in coded:
            kept.append(replace(one, columns={name: coded[one]}).only(name, (BLANK,)))
        elif file.is_wanted(name) or one.only(name, (BLANK, WORD)).rows.size:
            kept.append(one)
        else:
            file.skipped["a tag without numbers"] += len(one.rows)
    plain = {one: names.unaccented(tag_key(one.tag)) for one in kept}
    digits = {one: re.findall(r"\d+", plain[one]) for one in kept}  # TI101 is no slip for TI102
    for rare in [one for one in kept if len(one.rows) <= 3][:20]:
        usual = (one for one in kept if len(one.rows) >= 2 * len(rare.rows) and one.tag != rare.tag)
        alike = {plain[one]: one.tag for one in usual if digits[one] == digits[rare]}
        for other in map(alike.get, get_close_matches(plain[rare], alike, 1, 0.75)):
            file.warn(f"{rare.tag!r} is a tag of its own. If it means {other!r}, mend the file.")
    return kept


def _in_one_unit(file: ParsedFile, series: TimeSeries) -> TimeSeries:
    """Returns the series with only its numeric columns, each converted to a single unit."""
    columns = {}
    for name, cells in series.columns.items():
        with _left_out_unless_wanted(file, [cells.column]):
            if not cells.is_category:
                columns[name] = to_one_unit(name, cells, series.rows, file.warn)
    return replace(series, columns=columns)


def _table(file: ParsedFile, all_series: list[TimeSeries], stops: Ints) -> Table:
    """Merges numeric series into a table, aligning them if their times differ (see `align`)."""
    layout, first = file.layout, all_series[0]
    one_clock = not first.tag and all(
        np.array_equal(one.rows, first.rows) and np.array_equal(one.times, first.times)
        for one in all_series
    )
    merged = replace(first, columns={n: c for one in all_series for n, c in one.columns.items()})
    staggered = one_clock and is_staggered(merged)
    if one_clock and not staggered:
        (merged,), whole = resolve_duplicates(file, [merged], by_batch=True)
        worded = [at for at in layout.columns("unused") if at in file.words]
        texts = {layout.names[at]: file.words[at].texts()[merged.rows] for at in worded}
        return replace(merged.table(), texts=texts, own_clock=whole)
    # Between its own scans, a tag's cells hold a filler such as #N/A.
    without = (BLANK, WORD) if staggered else () if first.tag else (BLANK,)
    apart = [one.only(name, without) for one in all_series for name in one.columns]
    apart, whole = resolve_duplicates(file, apart, by_batch=False)
    table = align(file, apart, stops, hold=not staggered)
    return replace(table, own_clock={**table.own_clock, **whole})
