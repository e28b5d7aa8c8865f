"""The compiled loops that validate readings and pick one for each lag of the grid."""

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.compiled import compiled

GOOD, MISSING, IMPOSSIBLE, SPIKE, FROZEN, STOPPED = range(6)
SPIKE_VOTERS = 4  # earlier readings compared; a jump is a real step from its third reading on


@compiled
def check_readings(
    times: Floats,
    values: Floats,
    lags: Floats,
    slack: Floats,
    period: float,
    rules: Floats,
    running: Floats,
) -> tuple[Floats, Ints, Floats]:
    """Picks a row for each lag before the last row, and checks every tag's reading in it.

    Each lag uses the nearest row, if that is within its `slack` seconds. `rules` has each tag's
    (valid low, valid high, size of a spike, seconds until frozen, and the two readings at which it
    may rest). `running` is (column, low, high).

    Returns the good reading (lags, tags) or NaN, the state of each tag's latest reading, and the
    age of the row that each lag found (infinite if there is none, or the plant was stopped).
    """
    readings = np.full((len(lags), values.shape[1]), np.nan)
    states = np.full(values.shape[1], STOPPED)
    ages = np.full(len(lags), np.inf)
    run_starts = np.full(values.shape[1], len(times))
    frozen = np.zeros(values.shape[1], np.bool_)
    row = len(times) - 1
    for point in range(len(lags)):
        wanted = times[-1] - lags[point]
        row = _nearest_row(times, row, wanted)
        in_gap = abs(times[row] - wanted) > slack[point]
        if in_gap or _is_stopped(values, row, running):
            continue
        ages[point] = times[-1] - times[row]
        for tag in range(values.shape[1]):
            state = GOOD
            reading = values[row, tag]
            if not np.isfinite(reading):
                state = MISSING
            elif reading < rules[tag, 0] or reading > rules[tag, 1]:
                state = IMPOSSIBLE
            elif row > 0 and reading == values[row - 1, tag]:
                if run_starts[tag] >= row:  # else it is in the run that a shorter lag was in
                    run_starts[tag], frozen[tag] = _still_run(
                        times, values, row, tag, period, rules
                    )
                state = (
                    FROZEN
                    if frozen[tag]
                    else _check_spike(times, values, row, tag, period, rules, running)
                )
            elif row > 1 and not abs(reading - values[row - 2, tag]) <= rules[tag, 2]:
                state = _check_spike(times, values, row, tag, period, rules, running)
            if state == GOOD:
                readings[point, tag] = reading
            if point == 0:
                states[tag] = state
    return readings, states, ages


@compiled
def fill(scores: Floats, ages: Floats, hold: Floats) -> Floats:
    """Fills NaN in z-scores (lags, tags) in place, and returns each tag's last good reading's age.

    A NaN that is older than the tag's last good reading copies the next newer lag. A newer NaN
    copies that reading if the reading is at most `hold` (tags,) seconds old, and otherwise stays.
    `ages` (lags,) are the ages of the rows read, in seconds.
    """
    last_good = np.full(scores.shape[1], np.inf)
    for tag in range(scores.shape[1]):
        for point in range(scores.shape[0]):
            if np.isnan(scores[point, tag]):
                if last_good[tag] < np.inf:
                    scores[point, tag] = scores[point - 1, tag]
            elif last_good[tag] == np.inf:
                last_good[tag] = ages[point]
                if ages[point] <= hold[tag]:
                    for newer in range(point):
                        scores[newer, tag] = scores[point, tag]
    return last_good


@compiled
def _nearest_row(times: Floats, row: int, wanted: float) -> int:
    """Returns the row nearest to the time `wanted`, searching back from `row`."""
    while row > 0 and wanted - times[row - 1] < times[row] - wanted:
        row -= 1
    return row


@compiled
def _is_stopped(values: Floats, row: int, running: Floats) -> bool:
    """Says whether a row's reading is outside the `running` condition (column, low, high).

    A column of -1 means that there is no condition, so the answer is False.
    """
    if running[0] < 0:
        return False
    reading = values[row, int(running[0])]
    return bool(reading < running[1] or reading > running[2])


@compiled
def _still_run(
    times: Floats, values: Floats, row: int, tag: int, period: float, rules: Floats
) -> tuple[int, bool]:
    """Returns the first row of a tag's run of equal readings at `row`, and whether it is frozen.

    The tag is frozen if the run lasts its limit in `rules`, at a reading where it may not rest. The
    whole run counts, so that a dead value never passes as the tag's last good reading.
    """
    reading, first, last = values[row, tag], row, row
    if rules[tag, 3] == np.inf or reading == rules[tag, 4] or reading == rules[tag, 5]:
        return row - 1, False
    while first > 0 and values[first - 1, tag] == reading:
        first -= 1
    while last + 1 < len(times) and values[last + 1, tag] == reading:
        last += 1
    still = 0.0
    for later in range(first + 1, last + 1):
        still += min(times[later] - times[later - 1], 1.5 * period)  # a gap is no freeze
    return first, still >= rules[tag, 3]


@compiled
def _check_spike(
    times: Floats, values: Floats, row: int, tag: int, period: float, rules: Floats, running: Floats
) -> int:
    """Returns SPIKE if a reading is far from most of the few before it, and else GOOD."""
    voters, against = 0, 0
    for earlier in range(max(0, row - SPIKE_VOTERS), row):
        reading = values[earlier, tag]
        recent = times[row] - times[earlier] <= 2 * SPIKE_VOTERS * period
        usable = rules[tag, 0] <= reading <= rules[tag, 1]
        if recent and usable and not _is_stopped(values, earlier, running):
            voters += 1
            against += abs(values[row, tag] - reading) > rules[tag, 2]
    return SPIKE if voters > 1 and against > 0.7 * voters else GOOD
