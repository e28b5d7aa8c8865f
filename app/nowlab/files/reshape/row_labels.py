"""Reads what a row says besides its values: batch, id, source, arrival and composite window."""

from typing import Any

import numpy as np
import polars as pl

from nowlab.files import vocabulary as names
from nowlab.files.reshape.row_times import RowTimes
from nowlab.files.table import DAY, NO_TIME, UNCLEAR_TIME, FileError
from nowlab.files.times.sources import TimeSource
from nowlab.files.times.timestamps import times_of_day
from nowlab.files.values.numbers import BLANK, parse_roughly
from nowlab_models.core.arrays import Ints


def labels_by_table(clock: RowTimes) -> dict[TimeSource | None, dict[str, Any]]:
    """Returns each row's batch, id, arrival and the like as `Table` fields, by time source."""
    file, layout = clock.file, clock.file.layout
    batches, ids, sources = (
        None if (at := layout.column(role)) is None else file.words[at].texts()
        for role in ("batch", "id", "source")
    )
    if file.options.result_source:
        if file.options.source_column:
            raise FileError("Set result_source or source_column, not both.", "result_source")
        sources = np.full(len(file.lines), file.options.result_source.strip(), object)
    # Row numbers start again in the next export, where they would overwrite these results.
    if ids is not None and "1" in (*ids[:2], ids[-1]) and layout.column("id") not in layout.given:
        ids = None
    found = {"batches": batches, "ids": ids, "arrived": _arrivals(clock), "sources": sources}
    found["lines"] = file.lines if layout.grid.named else None
    labels = {field: cells for field, cells in found.items() if cells is not None}
    tables = dict.fromkeys(layout.tables, labels)
    if layout.window and (windows := _composite_windows(clock, *layout.window)) is not None:
        before = [one for one in tables if one and one.column < layout.window[1].column]
        tables[[*(before or tables)][-1]] = labels | {"windows": windows}
    return tables


def _arrivals(clock: RowTimes) -> Ints | None:
    """Returns when each row's lab result was reported, in UTC, or None if the file does not say."""
    if (source := clock.file.layout.arrival) is None:
        return None
    try:
        local = clock.local(source)
        # Only by the end of a bare date is the result sure.
        if not (clock.file.layout.exported or (local[local != NO_TIME] % DAY).any()):
            local = np.where(local != NO_TIME, local + DAY, NO_TIME)
        return clock.in_utc(source, local)
    except FileError as error:
        clock.file.leave_out(source.column, str(error))
        return None


def _composite_windows(clock: RowTimes, start: TimeSource, end: TimeSource) -> Ints | None:
    """Returns each row's composite start and end as (rows, 2), or None if no row has an end."""
    layout, starts = clock.file.layout, clock.instants(start)
    if layout.given.keys().isdisjoint(end.columns) and _is_not_sampling_window(clock, start, end):
        layout.roles |= dict.fromkeys(start.columns + end.columns, "unused")
        return None
    try:
        ends = _composite_ends(clock, start, end)
    except FileError as error:  # it concerns only lab results, which the file may not have
        clock.file.leave_out(end.column, str(error))
        ends = np.full(len(starts), UNCLEAR_TIME)
    ends = np.where((ends == starts) | (starts == NO_TIME), NO_TIME, ends)
    return None if (ends == NO_TIME).all() else np.column_stack([starts, ends])


def _composite_ends(clock: RowTimes, start: TimeSource, end: TimeSource) -> Ints:
    """Returns each composite's end. A bare time of day means the next such time after the start."""
    ends = clock.instants(end)
    if (ends != NO_TIME).all():
        return ends
    (cells,) = clock.file.read_words([next(iter(dict(end.clock)), end.column)], ends == NO_TIME)
    labels = pl.Series(cells.labels)
    written = (parse_roughly(labels).kinds != BLANK)[cells.codes] & (ends == NO_TIME)
    of_day, starts = times_of_day(labels)[cells.codes], clock.local(start)
    # The start's own time of day could be a spot sample's, or that of a whole day's composite.
    clear = (of_day != NO_TIME) & (starts != NO_TIME) & (of_day != starts % DAY)
    clear &= not (start.named_utc or clock.file.stamps[start].utc.any())
    later = np.where(clear, starts + (of_day - starts % DAY - 1) % DAY + 1, NO_TIME)
    return np.where(written, np.where(clear, clock.in_utc(start, later), UNCLEAR_TIME), ends)


def _is_not_sampling_window(clock: RowTimes, start: TimeSource, end: TimeSource) -> bool:
    """Tells whether the start and end bound a report or an analysis, and not the sampling."""
    own, *others = clock.file.layout.tables
    if own is None or own in (start, end) or others:
        return False
    times, starts = clock.instants(own), clock.instants(start)
    both = (times != NO_TIME) & (starts != NO_TIME)
    if len(np.unique(times[both])) >= 2 * len(np.unique(starts[both])):
        return True
    slack = 0 if (clock.local(own)[both] % DAY).any() else DAY  # a bare date covers its day
    later = starts[both] > times[both] + slack
    return own.name in names.DRAWN and bool(2 * later.sum() > len(later))
