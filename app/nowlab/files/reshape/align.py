"""Makes rows from tags that were recorded on different clocks."""

from collections.abc import Set

import numpy as np

from nowlab.files.formats import limits
from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.reshape.series import TimeSeries
from nowlab.files.table import DAY, SECOND, FileError, Table
from nowlab.tag_names import tag_key
from nowlab_models.core.arrays import Floats, Ints, Texts

_HOLD_PERIODS = 5
_SHORTEST_HOLD = 900 * SECOND  # a tag that reports by exception is silent while it is steady


def align(
    tracks: list[TimeSeries], expected: Set[str], notes: ReadNotes, stops: Ints | None = None
) -> Table:
    """Each track has one column. Nothing is held across one of the times in `stops`."""
    own = {next(iter(track.columns)): track.table() for track in tracks}
    times, period = _row_times([tag.times for tag in own.values()])
    known = {name: tag for name, tag in own.items() if tag_key(name) in expected}
    if len(times) * len(own) > limits.PIVOTED_CELLS and len(known) > 1:
        notes.left_out |= {name: "Too many cells." for name in own if name not in known}
        notes.understood.append("Only the tags asked for are read: all would be too many cells.")
        own = known
        times, period = _row_times([tag.times for tag in own.values()])
    limits.check(len(times) * len(own), limits.PIVOTED_CELLS, "cells once tags are columns")
    values = np.empty((len(times), len(own)))
    for at, tag in enumerate(own.values()):
        values[:, at] = _held(tag, times, period, stops)
    notes.understood.append(
        f"The readings of {len(own)} tags make {len(times)} rows. A reading is held for up to "
        f"{_HOLD_PERIODS} of its tag's intervals, and never across a bad one."
    )
    return Table(
        times,
        tuple(own),
        values,
        batches=_batches(max(own.values(), key=lambda tag: len(tag.times)), times),
        bad_readings={name: n for tag in own.values() for name, n in tag.bad_readings.items()},
        own_clock=own,
    )


def usual_interval(times: Ints) -> int:
    """The median step between distinct times, or 0 if there is none."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    return int(np.quantile(steps, 0.5, method="lower")) if steps.size else 0


def _row_times(clocks: list[Ints]) -> tuple[Ints, int]:
    """The rows follow the busiest tags. Slower ones, such as lab results, only fill their gaps."""
    clocks = [clock for clock in clocks if clock.size]
    if not clocks:
        raise FileError("The file has no readings.")
    period = usual_interval(max(clocks, key=len))
    most = max(map(len, clocks))
    leads = [len(c) == most or 0 < usual_interval(c) <= 1.5 * period for c in clocks]
    rows = _scans([clock for clock, lead in zip(clocks, leads, strict=True) if lead], period)
    strays = []
    for clock in (clock for clock, lead in zip(clocks, leads, strict=True) if not lead):
        near = np.searchsorted(rows, clock - period), np.searchsorted(rows, clock + period, "right")
        strays.append(clock[near[0] == near[1]])
    if any(stray.size for stray in strays):
        rows = np.union1d(rows, _scans(strays, period))
    return rows, period


def _scans(clocks: list[Ints], period: int) -> Ints:
    """Join readings that one scan stamped moments apart.

    A scan ends before any tag repeats, so that no reading is lost. It takes its last
    reading's time, so that no row holds a value from its future.
    """
    times = np.unique(np.concatenate(clocks))
    ends = np.searchsorted(times, times + max(period // 2, 1))
    for clock in clocks:
        rows = np.searchsorted(times, np.unique(clock))
        ends[rows[:-1]] = np.minimum(ends[rows[:-1]], rows[1:])
    ends = np.minimum.accumulate(ends[::-1])[::-1]
    last, start = [], 0
    while start < len(times):
        start = ends.item(start)
        last.append(start - 1)
    return times[last]


def _held(tag: Table, times: Ints, period: int, stops: Ints | None) -> Floats:
    """The tag's latest reading at each time. A bad one is NaN, and so ends the hold."""
    if not tag.times.size:
        return np.full(len(times), np.nan)
    hold = max(_HOLD_PERIODS * (usual_interval(tag.times) or period), _SHORTEST_HOLD)
    hold = min(hold, max(DAY, _HOLD_PERIODS * period))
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
