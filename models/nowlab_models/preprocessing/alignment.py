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


def rows_for(history: History, result: LabResult, count: int = 1) -> Rows | None:
    """At least the last `count` rows that end at the result's sample.

    That is the latest one at or before its drawn time, within a few sampling periods. With none,
    the answer is None and the result waits.
    """
    rows = history.before(result.drawn, max(count, PERIOD_ROWS))
    if not len(rows):
        return None
    tolerance = TOLERANCE_PERIODS * usual_period(rows.times[-PERIOD_ROWS:])
    return rows if result.drawn - rows.times[-1] <= tolerance else None
