"""Finds the straight lines that a historian draws between two readings that are far apart.

Such a line knows its own end, so it shows a model the future.
"""

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.screening.runs import FEWEST_ROWS, long_runs, runs_of
from nowlab_models.screening.stretches import MOSTLY, BadStretch, StretchFinder
from nowlab_models.screening.survey import THINNED_ROWS, DataSurvey

STRAIGHT = 0.01  # of a tag's usual bend, where its readings are not rounded
HARMFUL_ROWS = 24  # shorter lines all through a history are a historian's ordinary compression


def _lines(survey: DataSurvey, tag: int) -> list[BadStretch]:
    """Returns the periods in which a tag's readings lie on a straight, sloping line.

    A reading is straight if it lies between its neighbours to within rounding, or STRAIGHT of the
    tag's usual bend. Only unusually long runs of such count. A tag that is mostly long lines gets
    one period for its whole history.
    """
    rows, readings = survey.series(tag)
    if len(rows) < HARMFUL_ROWS or tag in survey.handles:
        return []
    times, steps = survey.times[rows], np.diff(readings)
    shares = np.diff(times)[:-1] / np.maximum(times[2:] - times[:-2], 1e-6)
    bends = np.abs(steps[:-1] - shares * (steps[:-1] + steps[1:]))
    every = len(rows) // THINNED_ROWS + 1
    if len(distinct := np.unique(readings[::every])) < FEWEST_ROWS:
        return []
    resolution = np.quantile(np.diff(distinct), 0.25)
    tolerance = max(1.01 * resolution, STRAIGHT * float(np.median(bends[::every])))
    straight = bends <= tolerance

    def lines(runs: list[list[int]]) -> list[tuple[int, int]]:
        """Returns the (first, last) runs whose readings lie on one sloping line."""
        return [
            (first, last)
            for first, last in runs
            if _is_line(times[first : last + 1], readings[first : last + 1], tolerance)
        ]

    # A run of steps from `first` to `last` joins the readings from `first` to `last + 1`.
    found = lines((long_runs(straight, len(survey.tags)) + np.array([0, 1])).tolist())
    if np.mean(straight & (np.abs(steps[1:]) > tolerance)) > MOSTLY:
        every_run = runs_of(straight) + np.array([0, 2])
        long = lines(every_run[np.ptp(every_run, axis=1) >= HARMFUL_ROWS].tolist())
        if sum(last - first for first, last in long) > MOSTLY * len(rows):
            return [BadStretch(tag, int(rows[0]), int(rows[-1]), "mostly lies on straight lines")]
    return [
        BadStretch(tag, int(rows[first + 1]), int(rows[last - 1]), "lies on a straight line")
        for first, last in found
    ]


def _is_line(times: Floats, readings: Floats, tolerance: float) -> bool:
    """Says whether the readings lie on one sloping line, and not on a gentle curve or a level."""
    inner = slice(cut := len(times) // 8, len(times) - cut)  # its ends may be straight by chance
    times, readings = times[inner], readings[inner]
    off = readings - np.interp(times, times[[0, -1]], readings[[0, -1]])
    return bool(np.abs(off).max() <= 1.5 * tolerance < np.ptp(readings) / 2)


FILLED = StretchFinder(
    "filled",
    _lines,
    "{tags} {detail} for {length}, as when a historian fills in what it lacks.",
    "{tags} lie on straight lines for {length}, as when a historian fills in what it lacks.",
)
