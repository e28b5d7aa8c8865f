"""Gives each column a role, by the options, its title and the file's first rows."""

import re
from collections.abc import Sequence, Set

import numpy as np

from nowlab.conversion.spreadsheets import as_typed
from nowlab.conversion.tag_names import tag_key
from nowlab.files import vocabulary as names
from nowlab.files.formats.grid import FIRST_ROWS, Grid, transposed
from nowlab.files.layout.file_layout import FileLayout
from nowlab.files.layout.first_rows import FirstRows
from nowlab.files.layout.header import NO_NAMES, find_header
from nowlab.files.layout.time_columns import find_time_sources
from nowlab.files.layout.time_roles import assign_time_sources, find_end
from nowlab.files.table import EXPORTED_RESULTS, FileError, ReadOptions
from nowlab.files.vocabulary import NamePatterns, without_brackets

# Guessing would go wrong in nowlab's own export of results, whose ids are often times.
_EXPORTED = {"id", "time", "arrived", "batch", "value", "qualifier", "state", "superseded"}


def find_layout(grid: Grid, options: ReadOptions, expected: Set[str]) -> FileLayout:
    """Finds a file's header, and gives each column its role, such as time, value or quality."""
    if grid.first_rows.is_empty():
        raise FileError("The file is empty.")
    if len(grid.cells_in_line) > 1 and max(grid.cells_in_line) == 1:
        raise FileError("The file has one column. Separate columns by commas, semicolons or tabs.")
    first_rows = FirstRows.of(grid)
    if _dates_run_across(first_rows):
        grid = transposed(grid)
        first_rows = FirstRows.of(grid)
    header = find_header(first_rows, expected, grid.named)
    titles = [_expected_tag_in(as_typed(name), expected) for name in header.names]
    layout = FileLayout(grid, header, first_rows[header.start :], titles, options, expected)
    if set(titles) >= _EXPORTED:
        known = {*_EXPORTED, "end", "source"} - {"state", "superseded"}
        layout.roles = {at: titles[at] if titles[at] in known else "unused" for at in layout.free}
        layout.given, layout.exported = dict.fromkeys(layout.roles, "roles"), True
    layout.take_given_roles()
    if layout.exported:
        titles[titles.index("value")] = EXPORTED_RESULTS
    sources = find_time_sources(layout)
    end = find_end(layout, sources)
    _assign_row_id_roles(layout, dated=bool(sources))
    _assign_value_roles(layout)
    assign_time_sources(layout, sources, end)
    return layout


def _dates_run_across(first_rows: FirstRows) -> bool:
    """Tells whether this is a short lab report with one column for each sample."""
    if len(first_rows.lines) >= FIRST_ROWS or first_rows.is_date.sum(axis=0).max() > 3:
        return False
    above_numbers = first_rows.is_date & first_rows.is_number.any(axis=0)
    return bool(above_numbers.sum(axis=1).max() >= 3)


def _expected_tag_in(title: str, expected: Set[str]) -> str:
    """Returns the expected tag in a title such as "TI1 [°C]" or "TI1 ValueY", else the title."""
    bare = _bare(title)
    return bare if tag_key(title) not in expected and tag_key(bare) in expected else title


def _bare(title: str) -> str:
    return re.sub(r"(?i)[ ._]valuey?$", "", without_brackets(title))


def _best_column_for(
    layout: FileLayout, role: str, kind: NamePatterns, among: Sequence[int]
) -> int | None:
    """Returns the column that has this role, or else the free one whose title fits it best."""
    ranks = {at: rank for at in among if (rank := kind.rank(layout.titles[at])) is not None}
    fitting = sorted((at for at in ranks if at not in layout.roles), key=ranks.__getitem__)
    return next(iter(layout.columns(role) + fitting), None)


def _assign_row_id_roles(layout: FileLayout, dated: bool) -> None:
    """Assigns the roles that identify a row: batch, id, series and elapsed time."""
    body, titles = layout.body, layout.titles
    other = [at for at in layout.free if layout.keys[at] not in layout.expected]
    textual = [at for at in other if not body.numbers(at).size]
    steps = {at: np.diff(body.numbers(at)) for at in other if body.numbers(at).size > 1}
    # Rows may share a time where words tell them apart.
    moves = {at: one[one != 0] if textual and one.any() else one for at, one in steps.items()}
    rising = [at for at, one in moves.items() if np.mean(one > 0) >= 0.8 and titles[at] != "T"]
    # Even steps beside a period add nothing, and a batch's age is an input.
    uneven = [at for at in rising if np.ptp(moves[at][moves[at] > 0]) > 0.1 * moves[at].max()]
    years = (body.numbers(at) for at in other if titles[at] in names.TIME_PARTS["year"])
    dated |= any((one > 1900).any() for one in years)  # so "Hour" is that of a day
    for role, kind, among in (
        ("batch", names.BATCH, other),
        ("id", names.SAMPLE_ID, [at for at in other if not (body.numbers(at) % 1).any()]),
        ("elapsed", names.ELAPSED, [] if dated else uneven if layout.options.period else rising),
    ):
        if (column := _best_column_for(layout, role, kind, among)) is not None:
            layout.roles[column] = role
    for at in layout.free:
        counter = titles[at] in ("", "#") or titles[at] in names.COUNTER
        counts = counter and at in steps and np.mean(abs(steps[at]) == 1) >= 0.9
        if counts or (at in rising and names.TIME.rank(titles[at]) == 0):
            layout.roles[at], layout.given[at] = "unused", ""
        elif at in textual and titles[at] in names.SAMPLE_POINT and not layout.options.split_by:
            layout.roles[at] = "series"


def _assign_value_roles(layout: FileLayout) -> None:
    """Assigns the value role, and the roles of quality, unit and source."""
    long = _assign_long_file_roles(layout)
    body, titles = layout.body, layout.titles
    if not long and layout.header.row is None and not layout.columns("value"):
        raise FileError(NO_NAMES)
    stems = stems_of(layout, layout.free + layout.columns("value"))
    other = [at for at in layout.free if layout.keys[at] not in layout.expected]
    rests = {at: (titles[at], split_title(titles[at], stems)[1]) for at in other}
    qualities = [at for at in other if any(part in names.QUALITY for part in rests[at])]
    textual = [at for at in other if not body.numbers(at).size]
    if (source := _best_column_for(layout, "source", names.SOURCE, textual)) is not None:
        layout.roles[source] = "source"
    for at in other:
        # A lone column of numbers called Quality is more likely the product's than the reading's.
        lone = qualities == [at] and titles[at] in names.PRODUCT_QUALITY and body.numbers(at).size
        if at in qualities and (long or layout.options.good_quality or not lone):
            layout.roles[at] = "quality"
        elif long and titles[at] in names.UNIT and not _names_plant_units(layout, at):
            layout.roles[at] = "unit"
        elif titles[at] in names.REMARK:
            layout.roles[at] = "unused"
    layout.roles |= dict.fromkeys(layout.free, "unused" if long else "value")
    attach_companion_columns(layout, "quality")


def _names_plant_units(layout: FileLayout, column: int) -> bool:
    """Tells whether a column called Unit names parts of the plant, and not units of measure."""
    tags, cells = layout.body.cells[:, [*layout.columns("tag"), column]].T
    several = len(set(zip(tags, cells, strict=True))) >= 2 * len(set(tags))
    return several and not names.are_units(cells)


def attach_companion_columns(layout: FileLayout, *roles: str) -> None:
    """Links each column of these roles, such as quality, to the value columns it applies to."""
    values, attached = layout.columns("value"), set[int]().union(*layout.beside.values())
    stems = stems_of(layout, values)
    for role in roles:
        columns = [at for at in layout.columns(role) if at not in attached]
        left, right = ([_neighbour(layout, at, step) for at in columns] for step in (-1, 1))
        for at, before, after in zip(columns, left, right, strict=True):
            owners = split_title(layout.titles[at], stems)[0]
            shared = role == "quality" and left[0] == left[-1] and not owners
            if len(values) < 2 or role == "series" or shared:
                owners = values
            elif role == "qualifier" and not owners and all(left) == all(right):
                name, value = layout.names[at], layout.names[(before or values)[0]]
                advice = f"Set roles to say so, as in {name}=qualifier of {value}."
                raise FileError(f"{name!r} holds signs, but of which column? {advice}", "roles")
            elif not owners and len(columns) == 1:
                layout.guessed.add(at)
            layout.attach(at, role, owners or (after if all(right) and not all(left) else before))


def _neighbour(layout: FileLayout, at: int, step: int) -> list[int]:
    """Returns the adjoining value column to the left (`step` -1) or right (1), or else []."""
    while layout.roles.get(at) in ("quality", "qualifier", "unit"):
        at += step
    return [at] if layout.roles.get(at) == "value" else []


def stems_of(layout: FileLayout, columns: list[int]) -> dict[str, int]:
    """Maps each column's title, in short forms such as "ti1" for "TI1 avg", to the column."""
    keys = {tag_key(_bare(layout.titles[at])): at for at in columns}
    return {re.sub(r"[ ._](avg|average|mean)$", "", key): at for key, at in keys.items()} | keys


def split_title(title: str, stems: dict[str, int]) -> tuple[list[int], str]:
    """Returns the column whose name begins or ends a title such as "TI1 status", and the rest."""
    cuts = [cut.span() for cut in re.finditer(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])", title[:100])]
    halves = [(title[:start], title[stop:]) for start, stop in reversed(cuts)]
    for stem, rest in halves + [half[::-1] for half in reversed(halves)]:
        if stem and rest and tag_key(stem) in stems:
            return [stems[tag_key(stem)]], rest
    return [], title


def _assign_long_file_roles(layout: FileLayout) -> bool:
    """Assigns the tag and value roles if the file has one reading a row, and tells if it has."""
    body, titles, free = layout.body, layout.titles, layout.free
    numeric = [at for at in free if body.numbers(at).size and titles[at] not in names.QUALITY]
    value = _best_column_for(layout, "value", names.VALUE, numeric)
    value = _best_column_for(layout, "value", names.VALUE, free) if value is None else value
    given = layout.columns("tag")
    sure = given or [at for at in free if layout.expected & set(map(tag_key, body.cells[:, at]))]
    tag, listing = sure[0] if sure else _best_column_for(layout, "tag", names.TAG, free), sure
    if tag is None and len(numeric) == 1:
        listing = [at for at in free if _lists_tags(layout, at, layout.keys[numeric[0]] == "value")]
        tag = next(iter(listing), None)
    if tag is None:
        return False
    if value is None and len(numeric) == 1 and (listing or names.TAG.rank(titles[tag]) == 0):
        value = numeric[0]
    known = any(layout.keys[at] in layout.expected for at in numeric)
    unlikely = not given and (known or (body.numbers(tag) % 1).any())
    layout.roles |= dict.fromkeys(given, "series")  # of several values a row, or a second name
    if value is None or value == tag or unlikely or len(layout.columns("value")) > 1:
        return False
    layout.roles |= {tag: "tag", value: "value"}
    layout.guessed |= set() if sure or titles[tag] in names.TAG else {tag}
    return True


def _lists_tags(layout: FileLayout, column: int, needed: bool) -> bool:
    """Tells whether a column looks like tag names: the same few words, once at each time.

    With `needed` (the values have no name), any words will do but units, flags and remarks.
    """
    body, words = layout.body, layout.body.cells[:, column]
    kinds = (names.ASIDES, names.UNIT, names.QUALITY, names.QUALIFIER)
    if not body.is_word[:, column].all() or names.are_units(words):
        return False
    times = [tuple(row) for row in body.cells[:, body.mostly(body.is_date | body.is_time_of_day)]]
    repeating = 2 * max(len(set(times)), len(set(words))) <= len(words)
    once_a_time = len(set(zip(times, words, strict=True))) >= 0.9 * len(words)
    flags = all(word in names.GOOD or word in names.BAD for word in words)
    plain = not (flags or any(layout.titles[column] in kind for kind in kinds))
    return (repeating and once_a_time) or (needed and plain)
