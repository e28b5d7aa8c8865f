"""Joins lab results to the samples that they were drawn from."""

from collections.abc import Iterator

import numpy as np

from nowlab_models.contract import MAX_WINDOW
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.metrics import median
from nowlab_models.data import History, LabResult, Rows
from nowlab_models.preprocessing.memory_history import join_rows
from nowlab_models.preprocessing.subsampling import TICK

PERIOD_ROWS = 33  # enough for a median that one gap cannot move
TOLERANCE_PERIODS = 3.0
FALLBACK_PERIOD = 60.0  # seconds, while there are too few samples to measure one
MOMENTS = 32  # of a composite's window, at most; each costs as much as a spot result


def usual_period(times: Floats) -> float:
    """Returns the median time between distinct samples, or FALLBACK_PERIOD with fewer than two."""
    steps = times[1:] - times[:-1]
    steps = steps[steps > 0]
    return median(steps) if len(steps) else FALLBACK_PERIOD


def join_tolerance(times: Floats) -> float:
    """Returns how many seconds after a sample a lab result may be drawn and still be joined to it.

    That is TOLERANCE_PERIODS times the sampling period of the newest `times`.
    """
    return TOLERANCE_PERIODS * usual_period(times[-PERIOD_ROWS:])


def joined_row(times: Floats, drawn: float) -> int:
    """Returns the index of the last sample at or before `drawn`, or -1 if absent or too old."""
    stop = int(times.searchsorted(drawn, "right"))
    return stop - 1 if stop and drawn - times[stop - 1] <= join_tolerance(times[:stop]) else -1


def composite_moments(end: float, span: float, period: float) -> tuple[Floats, Floats]:
    """Returns times spread over a composite sample's window, and their trapezoid-rule weights.

    The window is the `span` seconds up to `end`, so a spot sample gets one time. Each time is put
    just under half a period late, but not past `end`, so that it joins its nearest sample.
    """
    parts = min(round(span / period), MOMENTS)
    weights = np.ones(parts + 1)
    weights[[0, -1]] = 0.5
    moments = np.linspace(end, end - span, parts + 1)[::-1] + 0.49 * period
    return np.minimum(moments, end), weights / weights.sum()


def rows_around(
    history: History, times: Floats, window: int, reach: float
) -> Iterator[tuple[Rows, Ints]]:
    """Yields (rows, indices): pieces of history, with the row index of each of `times` covered.

    `times` must ascend, and those that lie close together share a piece. A piece reaches `window`
    samples back from its first time, or MAX_WINDOW if those span less than `reach` seconds. A time
    with no sample has the index -1.
    """
    while len(times):
        head = history.before(float(times[0]), window)
        if len(head) == window and head.times[-1] - head.times[0] < reach:
            head = history.before(float(times[0]), MAX_WINDOW)
        apart = np.append(np.diff(times) > window * usual_period(head.times), True)
        count, rows = int(apart.argmax()) + 1, head
        if count > 1:
            later = history.between(float(times[0]) + TICK, float(times[count - 1]), MAX_WINDOW)
            rows = join_rows([head, later])
            if len(later) == MAX_WINDOW:
                count = int(times.searchsorted(later.times[-1], "right"))
        yield rows, np.array([joined_row(rows.times, time) for time in times[:count].tolist()])
        times = times[count:]


def rows_for(history: History, result: LabResult, count: int = 1) -> Rows | None:
    """Returns the history's rows that end at a lab result's sample, or None if it has no sample.

    The sample is the last at or before the drawn time, within a few sampling periods. There are at
    least `count` rows, if the history has so many.
    """
    rows = history.before(result.drawn, max(count, PERIOD_ROWS))
    return rows if joined_row(rows.times, result.drawn) >= 0 else None
