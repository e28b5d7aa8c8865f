"""Aligns tags that were sampled at different times onto common rows, by sample and hold."""

from collections.abc import Set

import numpy as np

from nowlab.conversion.tag_names import tag_key
from nowlab.files.formats import limits
from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.reshape.series import TimeSeries
from nowlab.files.table import DAY, SECOND, FileError, Table
from nowlab_models.core.arrays import Floats, Ints, Texts

HOLD_PERIODS = 5
SHORTEST_HOLD = 900 * SECOND  # a tag that reports by exception is silent while it is steady


def align(
    series: list[TimeSeries], expected: Set[str], notes: ReadNotes, stops: Ints | None = None
) -> Table:
    """Merge one-column series into a table. No value is held across a time in `stops`."""
    tables = {next(iter(one.columns)): one.table() for one in series}
    limits.check(len(tables), limits.TAGS, "tags")
    if len(set(map(tag_key, tables))) < len(series):
        raise FileError("Splitting the rows gives two tags one name. Set where.", "where")
    times, period = row_times([tag.times for tag in tables.values()])
    known = {name: tag for name, tag in tables.items() if tag_key(name) in expected}
    if len(times) * len(tables) > limits.PIVOTED_CELLS and len(known) > 1:
        notes.left_out |= {name: "Too many cells." for name in tables if name not in known}
        notes.understood.append("Only the tags asked for are read: all would be too many cells.")
        tables = known
        times, period = row_times([tag.times for tag in tables.values()])
    limits.check(len(times) * len(tables), limits.PIVOTED_CELLS, "cells once tags are columns")
    values = np.empty((len(times), len(tables)))
    for at, tag in enumerate(tables.values()):
        values[:, at] = _sample_and_hold(tag, times, period, stops)
    notes.understood.append(
        f"The readings of {len(tables)} tags make {len(times)} rows. A reading is held for up to "
        f"{HOLD_PERIODS} of its tag's intervals, and never across a bad one."
    )
    return Table(
        times,
        tuple(tables),
        values,
        batches=_batches(max(tables.values(), key=lambda tag: len(tag.times)), times),
        bad_readings={name: n for tag in tables.values() for name, n in tag.bad_readings.items()},
        own_clock=tables,
    )


def usual_interval(times: Ints) -> int:
    """The median step between distinct times, or 0 if there is none."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    return int(np.quantile(steps, 0.5, method="lower")) if steps.size else 0


def row_times(tag_times: list[Ints]) -> tuple[Ints, int]:
    """The rows' times, and their usual interval.

    They follow the fastest tags. Slower ones, such as lab results, add rows only in the gaps.
    """
    tag_times = [stamps for stamps in tag_times if stamps.size]
    if not tag_times:
        raise FileError("The file has no readings.")
    period = usual_interval(max(tag_times, key=len))
    most = max(map(len, tag_times))
    is_fast = [len(c) == most or 0 < usual_interval(c) <= 1.5 * period for c in tag_times]
    rows = _merge_close_times(
        [stamps for stamps, fast in zip(tag_times, is_fast, strict=True) if fast], period
    )
    uncovered = []
    for stamps in (stamps for stamps, fast in zip(tag_times, is_fast, strict=True) if not fast):
        near = (
            np.searchsorted(rows, stamps - period),
            np.searchsorted(rows, stamps + period, "right"),
        )
        uncovered.append(stamps[near[0] == near[1]])
    if any(extra.size for extra in uncovered):
        rows = np.union1d(rows, _merge_close_times(uncovered, period))
    return rows, period


def _merge_close_times(tag_times: list[Ints], period: int) -> Ints:
    """Merge the timestamps that one logger scan spread over a moment into one row time.

    A row ends before any tag repeats, so that no reading is lost. It takes its last reading's time,
    so that it holds no value from its future.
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


def _sample_and_hold(tag: Table, times: Ints, period: int, stops: Ints | None) -> Floats:
    """The tag's latest reading at each time. A bad one is NaN, and so ends the hold."""
    if not tag.times.size:
        return np.full(len(times), np.nan)
    hold = max(HOLD_PERIODS * (usual_interval(tag.times) or period), SHORTEST_HOLD)
    hold = min(hold, max(DAY, HOLD_PERIODS * period))
    latest = np.searchsorted(tag.times, times, "right") - 1
    read_at = tag.times[latest]
    usable = (latest >= 0) & (times - read_at <= hold)
    if stops is not None and stops.size:
        usable &= np.searchsorted(stops, read_at) == np.searchsorted(stops, times)
    return np.where(usable, tag.values[latest, 0], np.nan)


def _batches(busiest: Table, times: Ints) -> Texts | None:
    if busiest.batches is None:
        return None
    return busiest.batches[np.maximum(np.searchsorted(busiest.times, times, "right") - 1, 0)]
