"""Joins lab results to the samples that they were drawn from."""

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.data import History, LabResult, Rows

PERIOD_ROWS = 33  # enough for a median that one gap cannot move
TOLERANCE_PERIODS = 3.0
FALLBACK_PERIOD = 60.0  # seconds, while there are too few samples to measure one


def usual_period(times: Floats) -> float:
    """The median time between distinct samples."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    return float(np.median(steps)) if len(steps) else FALLBACK_PERIOD


def join_tolerance(times: Floats) -> float:
    """How many seconds after the last of these samples a result may be drawn and belong to it."""
    return TOLERANCE_PERIODS * usual_period(times[-PERIOD_ROWS:])


def joined_row(times: Floats, drawn: float) -> int:
    """The index of a result's sample: the latest at or before it, within the tolerance. Or -1."""
    stop = int(times.searchsorted(drawn, "right"))
    return stop - 1 if stop and drawn - times[stop - 1] <= join_tolerance(times[:stop]) else -1


def rows_for(history: History, result: LabResult, count: int = 1) -> Rows | None:
    """At least the last `count` rows that end at the result's sample.

    That is the latest one at or before its drawn time, within a few sampling periods. With none,
    the answer is None and the result waits.
    """
    rows = history.before(result.drawn, max(count, PERIOD_ROWS))
    return rows if joined_row(rows.times, result.drawn) >= 0 else None
