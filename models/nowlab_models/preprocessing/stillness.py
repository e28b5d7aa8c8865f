"""How still a healthy tag can be: the limits past which it is frozen, or stuck with noise."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.core.compiled import compiled

# Chosen on the replay cases (docs/accuracy.md).
USUAL_RUNS = 0.98  # the quantile of the runs of equal readings that counts as usual
HABIT_RUNS = 4  # so many long runs are a habit
HABIT_REACH = 8  # times the limit; a still longer run is an outage, however often it occurs
SPANS = (8, 16, 32, 64)  # rows over which a tag's standard deviation is watched
QUIET_SHARE = 0.33  # of the lowest usual standard deviation; noise alone stays above it
QUIET_QUANTILE = 0.01
MIN_SPANS = 8  # of history, before a tag's quietest spell is taken as known


def repeated_rows(values: Floats) -> Bools:
    """Marks the rows (n,) in which a historian repeated all tags for far longer than usual."""
    same = ((values[1:] == values[:-1]) | np.isnan(values[1:] + values[:-1])).all(axis=1)
    same &= (values[1:] == values[:-1]).any(axis=1)
    starts = np.flatnonzero(np.r_[True, ~same])
    runs = np.diff(np.r_[starts, len(values)])
    repeats = np.repeat(runs > HABIT_REACH * _usual_limit(runs), runs)
    repeats[starts] = False
    return repeats


def freeze_limit(column: Floats) -> tuple[float, float, float]:
    """Returns how many unchanged rows mean that a tag is frozen, and its low and high end stops.

    The limit is several times the tag's usual run of equal readings, or more if long runs are
    common. An end stop is a minimum or maximum at which the tag often rests, as a valve does, or
    NaN. Each run counts once, however long, so that freezes in the history do not raise the limit.
    """
    starts = np.flatnonzero(np.r_[True, column[1:] != column[:-1]])
    known = np.isfinite(column[starts])
    runs, readings = np.diff(np.r_[starts, len(column)])[known], column[starts][known]
    if len(runs) < 8:
        return np.inf, np.nan, np.nan
    rows = _usual_limit(runs)
    long = runs >= rows / 2
    low, high = (
        end if np.sum(long & (readings == end)) >= 2 else np.nan
        for end in (readings.min(), readings.max())
    )
    habit = runs[long & (runs <= HABIT_REACH * rows) & (readings != low) & (readings != high)]
    if len(habit) >= HABIT_RUNS:
        rows = max(rows, 2 * float(np.sort(habit)[-2]))
    return rows, low, high


def quiet_limits(values: Floats) -> Floats:
    """Returns the standard deviations (SPANS, tags) below which a tag counts as stuck.

    Each is QUIET_SHARE of the tag's deviation in its quietest windows of that many rows, or 0 if
    the history is too short to tell.
    """
    limits = np.zeros((len(SPANS), values.shape[1]))
    for at, span in enumerate(SPANS):
        if len(values) < MIN_SPANS * span:
            break
        for tag, column in enumerate(values.T):
            stds = sliding_window_view(column.copy(), span)[:: span // 4].std(axis=1)
            if len(stds := np.sort(stds[np.isfinite(stds)])) >= 4 * MIN_SPANS:
                limits[at, tag] = QUIET_SHARE * stds[int(QUIET_QUANTILE * (len(stds) - 1))]
    return limits


@compiled
def quiet_spans(values: Floats, limits: Floats) -> Ints:
    """Returns for each tag the longest row count in SPANS over which it has been stuck, or 0.

    A tag is stuck if the standard deviation of its newest rows is above 0 but below `limits`
    (SPANS, tags), and the rows only jitter. A calm process still moves smoothly, so its steps are
    small for its spread.
    """
    found = np.zeros(values.shape[1], np.int64)
    for tag in range(values.shape[1]):
        total = squares = steps = 0.0
        at = 0
        for count in range(1, min(len(values), SPANS[-1]) + 1):
            offset = values[-count, tag] - values[-1, tag]
            total, squares = total + offset, squares + offset * offset
            steps += (values[-count, tag] - values[-max(count - 1, 1), tag]) ** 2
            if count == SPANS[at]:
                variance = squares / count - (total / count) ** 2
                if 0 < variance < min(limits[at, tag] ** 2, steps / count):
                    found[tag] = count
                at += 1
    return found


def _usual_limit(runs: Ints) -> float:
    """Returns the length from which a run of equal readings is far longer than usual."""
    margin = 4 if len(runs) >= 200 else 8  # a short history may just not have shown a repeat yet
    return margin * float(np.quantile(runs, USUAL_RUNS, method="lower"))
