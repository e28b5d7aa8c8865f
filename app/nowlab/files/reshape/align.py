"""Aligns tags that were sampled at different times onto common rows, by sample and hold."""

import numpy as np

from nowlab.conversion.tag_names import tag_key
from nowlab.files.formats import limits
from nowlab.files.reshape.parsing import ParsedFile
from nowlab.files.reshape.series import TimeSeries
from nowlab.files.table import DAY, SECOND, FileError, Table
from nowlab.files.values.numbers import BLANK, WORD
from nowlab_models.core.arrays import Floats, Ints

HOLD_PERIODS = 5
SHORTEST_HOLD = 900 * SECOND  # a tag that reports by exception is silent while it is steady


def is_staggered(series: TimeSeries) -> bool:
    """Tells whether a wide file spreads each logger scan over rows of slightly different times."""
    each = []
    for name in series.columns if "batches" not in series.labels else ():
        each.append(series.only(name, (BLANK, WORD)))
        if len(each[-1].rows) > 0.75 * len(series.rows):
            return False
    most = max((one.times for one in each), key=len, default=series.times[:0])
    if len(fast := [one for one in each if 2 * len(one.rows) > len(most) > 2]) < 2:
        return False
    scans = _merge_close_times([one.times for one in fast], usual_interval(most))
    rows = np.unique(np.concatenate([one.rows for one in fast]))
    return len(scans) <= 1.2 * len(most) and len(rows) >= 1.5 * len(scans)


def align(file: ParsedFile, series: list[TimeSeries], stops: Ints, hold: bool) -> Table:
    """Merges one-column series into a table. No value is held across a time in `stops`."""
    tables = {next(iter(one.columns)): one.table() for one in series}
    limits.check(len(tables), limits.TAGS, "tags")
    if len(set(map(tag_key, tables))) < len(series):
        raise FileError("Splitting the rows gives two tags one name. Set where.", "where")
    times, period = row_times([tag.times for tag in tables.values()])
    known = {name: tag for name, tag in tables.items() if file.is_wanted(name)}
    if len(times) * len(tables) > limits.PIVOTED_CELLS and len(known) > 1:
        file.left_out |= {name: "Too many cells." for name in tables if name not in known}
        file.understood.append("Only the tags asked for are read: all would be too many cells.")
        tables = known
        times, period = row_times([tag.times for tag in tables.values()])
    limits.check(len(times) * len(tables), limits.PIVOTED_CELLS, "cells once tags are columns")
    values = np.empty((len(times), len(tables)))
    for at, tag in enumerate(tables.values()):
        values[:, at] = _sample_and_hold(tag, times, period, stops if hold else times)
    held = f"A reading is held for up to {HOLD_PERIODS} intervals, and never across a bad one."
    made = f"The readings of {len(tables)} tags make {len(times)} rows."
    file.understood.append(f"{made} {held}" if hold else made)
    busiest = max(tables.values(), key=lambda tag: len(tag.times))
    latest = np.maximum(busiest.times.searchsorted(times, "right") - 1, 0)
    return Table(
        times,
        tuple(tables),
        values,
        batches=None if busiest.batches is None else busiest.batches[latest],
        units={name: tag.units[name] for name, tag in tables.items() if tag.units},
        bad_readings={name: n for tag in tables.values() for name, n in tag.bad_readings.items()},
        own_clock=tables,
    )


def usual_interval(times: Ints) -> int:
    """Returns the median step between distinct times, or 0 if there is none."""
    steps = np.diff(times)
    return int(np.quantile(steps[steps > 0], 0.5, method="lower")) if (steps > 0).any() else 0


def row_times(tag_times: list[Ints]) -> tuple[Ints, int]:
    """Returns the fastest tags' times, with slower tags' in the gaps, and the usual interval."""
    tag_times = [stamps for stamps in tag_times if stamps.size]
    if not tag_times:
        raise FileError("The file has no readings.")
    period = usual_interval(max(tag_times, key=len))
    most, fast, slow = max(map(len, tag_times)), list[Ints](), list[Ints]()
    for one in tag_times:
        (fast if len(one) == most or 0 < usual_interval(one) <= 1.5 * period else slow).append(one)
    rows = _merge_close_times(fast, period)
    uncovered = [
        one[rows.searchsorted(one - period) == rows.searchsorted(one + period, "right")]
        for one in slow
    ]
    return np.union1d(rows, _merge_close_times(uncovered, period)) if slow else rows, period


def _merge_close_times(tag_times: list[Ints], period: int) -> Ints:
    """Returns one row time for each group of close timestamps, such as one logger scan gives.

    A row spans under half the usual interval, `period`, and ends before any tag repeats, so no
    reading is lost. It takes its last reading's time, so that it holds no value from its future.
    """
    times = np.unique(np.concatenate(tag_times))
    ends = np.searchsorted(times, times + max(period // 2, 1))
    for stamps in tag_times:
        rows = np.searchsorted(times, np.unique(stamps))
        ends[rows[:-1]] = np.minimum(ends[rows[:-1]], rows[1:])
    ends = np.minimum.accumulate(ends[::-1])[::-1]
    last, start = [], 0
    while start < len(times):
        start = ends.item(start)
        last.append(start - 1)
    return times[last]


def _sample_and_hold(tag: Table, times: Ints, period: int, stops: Ints) -> Floats:
    """Returns the tag's latest reading at each time. A bad one is NaN, and so ends the hold."""
    if not tag.times.size:
        return np.full(len(times), np.nan)
    hold = max(HOLD_PERIODS * (usual_interval(tag.times) or period), SHORTEST_HOLD)
    hold = min(hold, max(DAY, HOLD_PERIODS * period))
    latest = np.searchsorted(tag.times, times, "right") - 1
    read_at = tag.times[latest]
    usable = (latest >= 0) & (times - read_at <= hold)
    if stops.size:
        usable &= stops.searchsorted(read_at) == stops.searchsorted(times)
    return np.where(usable, tag.values[latest, 0], np.nan)
