"""Finds the columns that hold dates and times, and puts the parts of one time together."""

import re
from dataclasses import replace

from nowlab.files import vocabulary as names
from nowlab.files.layout.file_layout import FileLayout
from nowlab.files.table import FileError
from nowlab.files.times.dates import parse_date
from nowlab.files.times.sources import MIDNIGHT, TimeSource
from nowlab.files.times.timestamps import scale_of

WHOLE_TIMES = ("time", "start", "end", "arrived")
_DOTTED_TIME = r"[0-9]{1,2}([.h][0-5][0-9]){1,2}"


def find_time_sources(layout: FileLayout) -> list[TimeSource]:
    """Returns the file's time sources from left to right, and marks their columns as unused."""
    body, titles = layout.body, layout.titles
    timed = layout.columns("elapsed", "year")  # by the caller's word
    columns = sorted(layout.columns(*WHOLE_TIMES) + ([] if timed else layout.free))
    dated = body.mostly(body.is_date)
    no_dates = not dated[columns].any()
    paired = {"start", "end"} <= set(map(edge_of, titles))
    sources = []
    for at in columns:
        title = titles[at]
        # Beside real dates only an exact title counts, so that "Run time" stays a tag.
        likely = no_dates and (title in names.ANY_TIME or (paired and edge_of(title)))
        if dated[at]:
            sources.append(TimeSource(title, at))
        elif likely or at in layout.given or names.TIME.rank(title) == 0:
            sources += _numeric_source(layout, at)
    sources += _calendar_source(layout) if layout.columns("year") or not (sources or timed) else []
    taken = {at for source in sources for at in source.columns}
    sources.sort(key=lambda source: source.name in names.ARRIVED)  # they get what is left
    sources = [_with_time_of_day(source, layout, taken) for source in sources]
    layout.roles = dict.fromkeys(taken, "unused") | layout.roles
    for at in set(layout.columns("time", "start", "arrived", *names.TIME_PARTS)) - taken:
        if layout.body.used[at]:
            problem = f"{titles[at]!r} holds no dates, nor completes any. A duration is elapsed."
            raise FileError(f"{problem} Set {layout.given[at]} anew.", layout.given[at])
    return sorted(sources, key=lambda source: source.column)


def edge_of(title: str) -> str | None:
    return "start" if title in names.START else "end" if title in names.END else None


def _numeric_source(layout: FileLayout, column: int) -> list[TimeSource]:
    """Returns a numeric column as a time source if it holds times, such as 20240131, or else []."""
    cells = layout.body.cells[layout.body.is_number[:, column], column]
    if len(cells) and all(len(cell) in (8, 10, 12, 14) and parse_date(cell[:8]) for cell in cells):
        return [TimeSource(layout.titles[column], column)]
    scale = scale_of(layout.body.numbers(column))
    return [TimeSource(layout.titles[column], column, scale)] if scale else []


def _date_part_column(layout: FileLayout, role: str, among: list[int]) -> list[int]:
    """Returns the column for a date or time part such as "year", as a list of one or none."""
    titled = [at for at in among if layout.titles[at] in names.TIME_PARTS[role]]
    whole = [at for at in titled if not (layout.body.numbers(at) % 1).any()]
    return (layout.columns(role) or whole)[:1]


def _calendar_source(layout: FileLayout) -> list[TimeSource]:
    """Returns the time source made of separate year, month and day columns, or else []."""
    found = [
        at
        for role in ("year", "month", "day")
        for at in _date_part_column(layout, role, layout.free)
    ]
    name = ", ".join(layout.titles[at] for at in found)
    return [TimeSource(name, found[0], calendar=tuple(found))] if len(found) == 3 else []


def _with_time_of_day(source: TimeSource, layout: FileLayout, taken: set[int]) -> TimeSource:
    """If the source holds only dates, adds the columns that hold the time of day."""
    titles, roles, at = layout.titles, layout.roles, source.column
    if has_time_of_day(source, layout):
        return source
    own = roles.get(at) or edge_of(source.name)
    columns = [c for c in layout.columns(*WHOLE_TIMES, "hour") + layout.free if c not in taken]
    kinds = [names.TIME_OF_DAY, names.DRAWN, names.START, names.END]
    kinds += [names.TIME_PARTS["hour"]] if source.calendar else []
    given = [c for c in columns if roles.get(c) in ("time", "hour", own or "start")]
    columns = [c for c in columns if c not in roles]
    if own in ("start", "end"):
        columns = [c for c in columns if edge_of(titles[c]) in (own, None)]
    beside = [c for c in (max(source.columns) + 1, at - 1) if c in columns]
    titled = [c for kind in kinds for c in columns if titles[c] in kind]
    for column in given + beside + titled:
        if form := _time_form(layout, column):
            parts = [(column, form)]
            for role in ("minute", "second", "millisecond")[0 if form == "hour" else 2 :]:
                near = [c for c in columns if abs(c - parts[-1][0]) == 1 and c not in taken]
                parts += [(c, role) for c in _date_part_column(layout, role, near)]
            taken.update(dict(parts))
            return replace(source, clock=tuple(parts))
    return source


def has_time_of_day(source: TimeSource, layout: FileLayout) -> bool:
    """Tells whether a time source gives times of day, and not only dates."""
    dates = layout.body.cells[layout.body.is_date[:, source.column], source.column]
    written = any(":" in re.sub(MIDNIGHT, "", cell) for cell in dates)
    counted = source.scale not in (None, "spreadsheet days")
    return (
        written or counted or bool(source.clock or (layout.body.numbers(source.column) % 1).any())
    )


def _time_form(layout: FileLayout, column: int) -> str | None:
    """Returns how a column writes the time of day, such as "hhmm", or None if it holds none."""
    body, title, role = layout.body, layout.titles[column], layout.roles.get(column)
    numbers, cells = body.numbers(column), body.cells[body.filled[:, column], column]
    hour = role == "hour" or title in names.TIME_PARTS["hour"]
    clock = (role == "time" and layout.given[column] == "roles") or title in names.TIME_OF_DAY
    dotted = clock and cells.size and all(re.fullmatch(_DOTTED_TIME, cell) for cell in cells)
    if body.mostly(body.is_time_of_day)[column] or (dotted and any(c[:2] != "0." for c in cells)):
        return "text"
    if not (numbers.size and numbers.min() >= 0 and (hour or clock)):
        return None
    if hour and numbers.max() <= 100:  # beyond 24, an HR is a humidity
        return "hour" if numbers.max() <= 24 else None
    if numbers.max() < 1:
        return "day fraction"
    if (numbers % 1).any() or (numbers % 100 >= 60).any() or numbers.max() > 240_000:
        return None
    return "hour" if numbers.max() <= 24 else "hhmm" if numbers.max() <= 2400 else "hhmmss"
