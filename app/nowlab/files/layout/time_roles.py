"""Decides which time columns hold the sample time, a composite's bounds or a result's arrival."""

import numpy as np

from nowlab.conversion.tag_names import tag_key
from nowlab.files import vocabulary as names
from nowlab.files.layout.file_layout import FileLayout
from nowlab.files.layout.time_columns import edge_of, has_time_of_day
from nowlab.files.table import NONE, FileError
from nowlab.files.times.sources import TimeSource
from nowlab.files.times.timestamps import scale_of


def find_end(layout: FileLayout, sources: list[TimeSource]) -> TimeSource | None:
    """Returns the columns that give composite samples' end times, or None. They are no values."""
    body, given = layout.body, layout.columns("end")
    if tag_key(layout.options.end_column or "") == NONE:
        layout.roles |= dict.fromkeys(given, "unused")
        return None
    ignored = {*layout.expected, "_stop"}  # InfluxDB's is the end of the query's range
    titled = [at for at, key in enumerate(layout.keys) if key in names.END and key not in ignored]
    timely = body.mostly(body.is_date | body.is_time_of_day) | ~body.used
    for at in given or [at for at in titled if at not in layout.given]:
        end = next((one for one in sources if at in one.columns), None)
        scale = scale_of(body.numbers(at))
        scale = scale if any(one.scale == scale for one in sources) else None
        if end is None and (timely[at] or scale):
            end = TimeSource(layout.titles[at], at, scale)
        if end and set(sources) - {end} and not _given(layout, [end], "time"):
            layout.roles.setdefault(at, "unused")
            return end
    if given:
        problem = f"{layout.titles[given[0]]!r} must hold times, and another column the starts."
        raise FileError(f"{problem} Set {layout.given[given[0]]} anew.", layout.given[given[0]])
    return None


def _given(layout: FileLayout, sources: list[TimeSource], role: str) -> list[TimeSource]:
    return [one for one in sources if role in map(layout.roles.get, one.columns)]


def assign_time_sources(
    layout: FileLayout, sources: list[TimeSource], end: TimeSource | None
) -> None:
    """Chooses the times of samples, composites and arrivals, and sets their columns' roles."""
    reported = _given(layout, sources, "arrived") or [
        one for one in sources if one.name in names.ARRIVED and one.name not in names.DRAWN
    ]
    others = [one for one in sources if one not in reported]
    drawn = _given(layout, sources, "time") or others or sources
    starts, values = [one for one in drawn if one != end], layout.columns("value")
    layout.tables = _side_by_side(layout, starts, values) or {
        min(drawn, key=_sample_time_rank, default=None): values
    }
    if end is not None and starts:
        start = _start_for(end, _given(layout, sources, "start") or starts, layout)
        is_day = not (has_time_of_day(start, layout) or edge_of(start.name))
        if is_day and end in drawn and has_time_of_day(end, layout) and not layout.columns("end"):
            layout.tables = {end: values}  # a day and a time on it are one moment
        else:
            layout.window = start, end
    reported = [one for one in reported if one not in layout.time_sources]
    layout.arrival = min(reported, key=lambda one: names.ARRIVED.rank(one.name) or 0, default=None)
    roles = dict.fromkeys(layout.tables, "time") | {layout.arrival: "arrived"}
    if layout.window:
        roles = {layout.window[0]: "start"} | roles | {layout.window[1]: "end"}
    for source, role in roles.items():
        layout.roles |= source.roles(role) if source else {}


def _start_for(end: TimeSource, starts: list[TimeSource], layout: FileLayout) -> TimeSource:
    """Picks from `starts` the time source at which the composite samples up to `end` begin."""
    titled = [one for one in starts if any(layout.titles[at] in names.START for at in one.columns)]
    if titled or len(layout.tables) > 1:
        near = titled or starts
        return min(near, key=lambda one: (one.column > end.column, abs(one.column - end.column)))
    return min(starts, key=_sample_time_rank)


def _sample_time_rank(source: TimeSource) -> tuple[bool, ...]:
    """Returns a sort key that puts the likeliest sample time first."""
    return (
        source.name not in names.DRAWN,
        source.scale is not None,
        not source.named_utc,
        names.TIME.rank(source.name) != 0,
        source.name not in names.TIME,
    )


def _side_by_side(
    layout: FileLayout, sources: list[TimeSource], values: list[int]
) -> dict[TimeSource | None, list[int]]:
    """Maps each time column of side-by-side tables to its value columns, and notes any doubts."""
    sources = [one for one in sources if _can_time_a_table(layout, one)]
    if len(sources) < 2:
        return {}
    numeric = {at for at in values if layout.body.numbers(at).size}
    edges = [one.column for one in sources]
    time_last = bool(numeric) and min(numeric) < edges[0] and max(numeric) < edges[-1]
    owners = np.clip(np.searchsorted(edges, values) - (not time_last), 0, len(edges) - 1)
    tables: dict[TimeSource | None, list[int]] = {}
    for at, owner in zip(values, owners, strict=True):
        tables.setdefault(sources[owner], []).append(at)
    count = sum(
        bool(one and (numeric & set(own) or _is_text_log(layout, one, own[0])))
        for one, own in tables.items()
    )
    paired = len(values) == len(tables) == len(sources) and len({c.name for c in sources}) == 1
    if count < 2 and not paired:
        return {}
    usual = {"", *(layout.titles[at] for at in values)}  # PI DataLink puts a tag above its times
    titled = (one for one in tables if one and one.name not in usual)
    layout.guessed |= {one.column for one in titled if one.name not in names.ANY_TIME}
    return tables


def _is_text_log(layout: FileLayout, source: TimeSource, column: int) -> bool:
    """Tells whether a column of words is a table of its own, such as a log of grade changes."""
    key, filled = layout.keys[column], layout.body.filled
    named = layout.titles.count(source.name) > 1 or (key and key in tag_key(source.name))
    count = int(filled[:, source.column].sum())
    shorter = count < len(filled) and not filled[count:, [source.column, column]].any()
    own_times = named or (shorter and source.name not in names.DRAWN)
    return bool(own_times and layout.body.is_word[:, column].any())


def _can_time_a_table(layout: FileLayout, source: TimeSource) -> bool:
    """Returns False for a date column that mostly repeats, such as that of the last calibration."""
    rows = layout.body.cells[layout.body.filled[:, source.column]][:, source.columns]
    return 3 * len({tuple(row) for row in rows}) > len(rows) or names.TIME.rank(source.name) == 0
