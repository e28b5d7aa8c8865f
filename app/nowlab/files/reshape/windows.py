"""The times from which and to which each row's composite sample was gathered."""

import numpy as np
import polars as pl

from nowlab.files import vocabulary as names
from nowlab.files.layout.roles import FileLayout
from nowlab.files.layout.windows import CompositeWindow
from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.reshape.parsing import parse_words
from nowlab.files.reshape.row_times import RowTimes
from nowlab.files.table import DAY, NO_TIME, UNCLEAR_TIME, FileError
from nowlab.files.times.timestamps import times_of_day
from nowlab.files.values.numbers import BLANK, parse_roughly
from nowlab_models.core.arrays import Ints


def read_windows(layout: FileLayout, clock: RowTimes, named: bool, notes: ReadNotes) -> Ints | None:
    """(rows, 2): each start and end, as `Table.windows` has them. None if no row has an end.

    Unless the end was `named`, it must also be plausible.
    """
    window = layout.window
    if window is None:
        return None
    starts = clock.instants(window.start)
    try:
        windows = np.column_stack([starts, clock.instants(window.end)])
        _complete_ends(windows, window, layout, clock)
    except FileError as error:  # it concerns only lab results, which the file may not have
        notes.leave_out(window.end.name, str(error))
        windows = np.column_stack([starts, np.full(len(starts), UNCLEAR_TIME)])
    ends = windows[:, 1]
    ends[(ends == starts) | (starts == NO_TIME)] = NO_TIME
    if (ends == NO_TIME).all() or (
        not named and _is_of_something_else(layout, clock, window, starts)
    ):
        return None
    return windows


def _complete_ends(
    windows: Ints, window: CompositeWindow, layout: FileLayout, clock: RowTimes
) -> None:
    """In place. A time of day is the next such time after the start, so it may pass midnight."""
    open_rows = windows[:, 1] == NO_TIME
    if not open_rows.any():
        return
    column = window.end.column if window.end.time_of_day is None else window.end.time_of_day
    cells = parse_words(layout, [column], open_rows)[column]
    labels = pl.Series(cells.labels)
    written = (parse_roughly(labels).kinds != BLANK)[cells.codes]
    of_day, starts = times_of_day(labels)[cells.codes], clock.local(window.start)
    # The start's own time of day could be a spot sample's, or that of a whole day's composite.
    clear = (of_day != NO_TIME) & (starts != NO_TIME) & (of_day != starts % DAY)
    if clock.has_offsets(window.start):
        clear[:] = False
    later = np.where(clear, starts + (of_day - starts % DAY - 1) % DAY + 1, NO_TIME)
    windows[written, 1] = np.where(clear, clock.zoned(later), UNCLEAR_TIME)[written]


def _is_of_something_else(
    layout: FileLayout, clock: RowTimes, window: CompositeWindow, starts: Ints
) -> bool:
    """By a third column with the rows' own times, it is a report's range or the analysis."""
    own = layout.groups[0].time_source
    if own is None or own in (window.start, window.end) or len(layout.groups) > 1:
        return False
    times = clock.instants(own)
    both = (times != NO_TIME) & (starts != NO_TIME)
    if len(np.unique(times[both])) >= 2 * len(np.unique(starts[both])):
        return True
    slack = 0 if (clock.local(own)[both] % DAY).any() else DAY  # a bare date covers its day
    later = starts[both] > times[both] + slack
    return own.name in names.DRAWN and bool(2 * later.sum() > len(later))
