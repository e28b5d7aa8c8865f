"""Finds the columns that say from when to when a composite sample was gathered."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from nowlab.conversion.tag_names import tag_key
from nowlab.files import vocabulary as names
from nowlab.files.layout.first_rows import FirstRows
from nowlab.files.layout.selectors import NONE, position
from nowlab.files.table import FileError, ReadOptions
from nowlab.files.times.sources import TimeSource
from nowlab.files.times.timestamps import scale_of
from nowlab.files.vocabulary import NamePatterns


@dataclass(frozen=True)
class CompositeWindow:
    start: TimeSource
    end: TimeSource  # its cells may be blank, or only times of day


def find_end(
    body: FirstRows,
    titles: Sequence[str],
    time_sources: Sequence[TimeSource],
    options: ReadOptions,
    expected: Set[str],
) -> TimeSource | None:
    """The one that `end_column` names, or else one with such a title."""
    named = options.end_column
    if named and tag_key(named) == NONE:
        return None
    if named:
        columns = [position(titles, named, "end_column")]
    else:
        titled = (at for at, title in enumerate(titles) if title in names.END)
        ignored = {*expected, "_stop"}  # InfluxDB's is the end of the query's range
        columns = [at for at in titled if tag_key(titles[at]) not in ignored]
    timely = body.mostly(body.is_date | body.is_time_of_day) | ~body.used
    for column in columns:
        end = next((one for one in time_sources if column in one.columns), None)
        scale = scale_of(body.numbers(column))
        if not named and all(one.scale != scale for one in time_sources):
            scale = None
        if end is None and (timely[column] or scale):
            end = TimeSource(titles[column], column, scale)
        starts = [one for one in time_sources if one != end]
        if end and starts and not is_called(end, options.time_column, titles):
            return end
    if named:
        raise FileError(
            f"{named!r} must hold times, and another column the times at which the composites "
            "began. Set end_column to such a column.",
            "end_column",
        )
    return None


def is_called(time_source: TimeSource, name: str | None, titles: Sequence[str]) -> bool:
    return bool(name) and any(
        tag_key(titles[column]) == tag_key(name or "") for column in time_source.columns
    )


def is_titled(time_source: TimeSource, kind: NamePatterns, titles: Sequence[str]) -> bool:
    return any(titles[column] in kind for column in time_source.columns)
