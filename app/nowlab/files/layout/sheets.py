"""Picks the sheet of a workbook to read, or joins its sheets into one table."""

from collections.abc import Set

import polars as pl

from nowlab.conversion.tag_names import tag_key
from nowlab.files.formats.grid import LINE, Grid, in_memory
from nowlab.files.formats.workbook import ALL_SHEETS
from nowlab.files.layout.file_layout import FileLayout
from nowlab.files.layout.roles import find_layout
from nowlab.files.table import FileError, ReadOptions


def sheet_layout(sheets: dict[str, Grid], options: ReadOptions, expected: Set[str]) -> FileLayout:
    """Picks the only sheet with the expected tags, or else the only one with times and numbers."""
    layouts, errors = {}, []
    for name, grid in sheets.items():
        try:
            layouts[name] = find_layout(grid, options, expected)
        except FileError as error:
            errors.append(error)
    if not layouts:
        raise errors[0] if errors else FileError("The workbook is empty.")
    scores = {name: _sheet_rank(layout, expected) for name, layout in layouts.items()}
    if options.sheet == ALL_SHEETS:
        timed = max(scores.values())[0]
        tables = {name: layouts[name] for name in layouts if scores[name][0] == timed}
        left = [name for name in sheets if name not in tables]
        return find_layout(_stack_sheets(tables, left), options, expected)
    best = [name for name in layouts if scores[name] == max(scores.values())]
    if len(best) > 1:
        raise FileError(
            f"Several sheets hold data. Set sheet to {ALL_SHEETS} for all, "
            f"or to one of: {', '.join(best)}.",
            "sheet",
        )
    return layouts[best[0]]


def _sheet_rank(layout: FileLayout, expected: Set[str]) -> tuple[bool, bool]:
    """Ranks a sheet: first by having times and numbers, then by having an expected tag."""
    tags = layout.body.cells[:, layout.columns("tag")].ravel().tolist() or layout.titles
    dated_numbers = bool(layout.time_sources) and bool(layout.body.is_number.any())
    return dated_numbers, not expected.isdisjoint(map(tag_key, tags))


def _stack_sheets(tables: dict[str, FileLayout], left: list[str]) -> Grid:
    """Puts the other sheets' data rows below the first sheet, matched by name and unit."""
    (first_name, first), *others = tables.items()
    places, parts = _grid_names(first), list(first.grid.chunks())
    for name, layout in others:
        own = _grid_names(layout)
        scales = [{source.scale for source in one.time_sources} for one in (first, layout)]
        if own.keys() != places.keys() or scales[0] != scales[1]:
            raise FileError(
                f"The sheets {first_name!r} and {name!r} differ in columns, units or time format. "
                "Set sheet to one of them at a time.",
                "sheet",
            )
        rows = pl.concat(layout.grid.chunks()).filter(pl.col(LINE) >= layout.body.lines[0])
        parts.append(rows.select(pl.col(own[key]).alias(places[key]) for key in places))
    note = f"The sheets {', '.join(tables)} of a workbook. Line numbers run on through them."
    note += f" No table was found in: {', '.join(left)}." if left else ""
    return in_memory(pl.concat(parts, how="diagonal"), note, first.grid.serial_shift)


def _grid_names(layout: FileLayout) -> dict[tuple[str, str, int], str]:
    """Maps each column's title, unit and count of earlier namesakes to its name in the grid."""
    return {
        (key, layout.header.units[at], layout.keys[:at].count(key)): str(at)
        for at, key in enumerate(layout.keys)
        if key or layout.body.used[at]
    }
