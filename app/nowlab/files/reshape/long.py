"""Files with one row for each reading: tag, time, value and perhaps quality."""

from collections.abc import Set
from dataclasses import replace

import numpy as np

from nowlab.conversion.tag_names import tag_key
from nowlab.files import vocabulary as names
from nowlab.files.layout.roles import FileLayout
from nowlab.files.reshape.align import align
from nowlab.files.reshape.categories import CategoryReader, looks_like_category
from nowlab.files.reshape.duplicates import settle
from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.reshape.parsing import ParsedColumns, parse_words
from nowlab.files.reshape.quality import apply_flags
from nowlab.files.reshape.series import TimeSeries
from nowlab.files.reshape.splitting import Splitter
from nowlab.files.table import FileError, ReadOptions, Table, WantedCategories
from nowlab.files.values.categorical import Categorical
from nowlab.files.values.numbers import BLANK, BOOLEAN, WORD, NumberCells
from nowlab.files.values.units import to_one_unit

_LOGGING_STOPPED = ("$RT_OFF$", "$RT_DIS$", "$RT_ERR$")  # WinCC's marks, written as tags


def read_long(
    layout: FileLayout,
    parsed: ParsedColumns,
    options: ReadOptions,
    expected: Set[str],
    wanted: WantedCategories,
    notes: ReadNotes,
) -> Table:
    assert layout.tag is not None
    (group,), (column,) = layout.groups, layout.value_columns
    readings = parsed.readings(column, options)
    if layout.unit is not None and readings.units is None:
        readings = replace(readings, units=parsed.words[layout.unit])
    numeric = readings.measured | (readings.kinds == BOOLEAN)
    tags, categories = (
        parsed.words[layout.tag].by_key(),
        CategoryReader(layout, parsed, options, notes),
    )
    words, worded = _category_words(layout, parsed, tags, readings, wanted)
    cells = words and categories.cells(words, column)
    apply_flags(readings, column, layout, parsed, options, notes)
    splitter = Splitter(layout, parsed, options, expected | wanted.named, notes)
    coded: list[TimeSeries] = []
    series, units, stops = [], {}, [np.empty(0, np.int64)]
    for tag, one in splitter.series(group, {"": readings}, tags):
        (name,) = one.columns
        if not tag or (tag.startswith("$RT_") and tag.endswith("$")):
            notes.skipped["a logger's own mark" if tag else "no tag name"] += len(one.rows)
            stops += [one.times] if tag in _LOGGING_STOPPED else []
        elif cells and tag in worded:
            logged = replace(one, columns={name: cells})
            coded.append(logged.only(name, np.flatnonzero(cells.kinds[one.rows] != BLANK)))
        elif tag_key(name) in expected or numeric[one.rows].any():
            series.append(one)
            units[name] = to_one_unit(name, readings, one.rows, "", notes.warn)
        else:
            notes.skipped["a tag without numbers"] += len(one.rows)
    if not series and not coded:
        raise FileError("No tag has a number.")
    notes.understood.append(f"Each row is one reading, in {layout.titles[column]!r}, of a tag.")
    series, whole = settle(series, False, parsed.lines, options.duplicates, notes)
    stopped = np.sort(np.concatenate(stops))
    table = align(series, expected, notes, stopped) if series else None
    table = categories.added_to(table, coded, stopped)
    return replace(
        table,
        units={name: units[name] for name in table.columns if units.get(name)},
        own_clock={**table.own_clock, **whole},
    )


def _category_words(
    layout: FileLayout,
    parsed: ParsedColumns,
    tags: Categorical,
    readings: NumberCells,
    wanted: WantedCategories,
) -> tuple[Categorical | None, set[str]]:
    """The tags that are categories, after the value column as text in their rows."""
    if not (wanted.named or wanted.search):
        return None, set()
    # Some historians keep text in a column of its own, and leave the number blank.
    apart = [at for at in layout.spare_columns if layout.titles[at] in names.TEXT_VALUE][:1]
    named, possible = set(), {}
    for tag, rows in tags.groups(np.flatnonzero(parsed.chosen)).items():
        key, own = tag_key(tag), readings[rows]
        textual = (own.kinds == WORD).any() or (apart and (own.kinds == BLANK).any())
        numbers = own.measured.any()
        if key in wanted.named or (
            not numbers and any(n.endswith(f" {key}") for n in wanted.named)
        ):
            named.add(tag)
        elif not (wanted.may_be(key) and textual and (not numbers or tag in names.GRADE)):
            continue
        possible[tag] = rows
    if not possible:
        return None, set()
    chosen = np.zeros(len(parsed.lines), np.bool_)
    chosen[np.concatenate(list(possible.values()))] = True
    words, *others = parse_words(layout, [*layout.value_columns, *apart], chosen).values()
    for other in others:
        codes = np.where(readings.kinds == BLANK, other.codes + len(words.labels), words.codes)
        words = Categorical(codes.astype(np.int32), words.labels + other.labels)
    return words, named | {
        tag for tag, rows in possible.items() if looks_like_category(tag, words, rows)
    }
