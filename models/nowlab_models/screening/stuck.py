"""Finds the stretches in which a tag stands still, or only jitters, as it otherwise never does."""

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.preprocessing.stillness import SPANS, freeze_limit
from nowlab_models.screening.runs import FEWEST_ROWS, has_run, long_runs, runs_of
from nowlab_models.screening.stretches import BadStretch, StretchFinder
from nowlab_models.screening.survey import THINNED_ROWS, DataSurvey

JITTER = 0.1  # of a tag's usual step
MUCH = 0.1  # of the history; a run so long that a live sensor would call frozen needs no test


def _stuck(survey: DataSurvey, tag: int) -> list[BadStretch]:
    """Returns the time ranges in which a tag is frozen, or only jitters about one value.

    Those are unusually long runs of equal readings, or of steps under JITTER times the usual step.
    Inputs moved to control the target are skipped, as are rests at a limit, as of a shut valve.
    """
    rows, readings = survey.series(tag)
    if len(rows) < FEWEST_ROWS or tag in survey.handles:
        return []
    steps = np.abs(np.diff(readings))
    if not steps.any():
        only = [BadStretch(tag, int(rows[0]), int(rows[-1]), f"stays at {readings[0]:g}")]
        return only if tag in survey.inputs else []
    usual, large = np.quantile(steps[:: len(steps) // THINNED_ROWS + 1], [0.5, 0.99])
    same, small = steps == 0, steps <= JITTER * usual
    small[1:-1] |= small[:-2] & small[2:]  # noise now and then takes one larger step
    if not (has_run(same, FEWEST_ROWS) or has_run(small, SPANS[1])):
        return []
    tests, counted = len(survey.tags), ~_at_limit(readings, steps, large)
    limit, *stops = freeze_limit(readings)
    frozen = long_runs(same, tests, counted, max(limit, MUCH * len(rows)))
    frozen = frozen[(np.ptp(frozen, axis=1) >= limit) & ~np.isin(readings[frozen[:, 0]], stops)]
    found = [
        (first, last, "only jitters about")
        for first, last in long_runs(small, tests, counted).tolist()
        if last - first >= SPANS[1] and _jitters(readings[first : last + 1])
    ]
    found += [(first, last, "stays at") for first, last in _outside(frozen, found)]
    return [
        BadStretch(tag, int(rows[first]), int(rows[last]), f"{verb} {readings[first + 1]:g}")
        for first, last, verb in found
    ]


def _at_limit(readings: Floats, steps: Floats, large: float) -> Bools:
    """Marks the readings that rest at the tag's minimum or maximum, as a saturated valve's do.

    A run counts only if it is entered and left with no step of over twice `large`.
    """
    ends = (readings == readings.min()) | (readings == readings.max())
    jumps = np.r_[False, steps > 2 * large, False]  # before each reading, and after the last
    for first, last in runs_of(ends).tolist():
        ends[first : last + 1] = not (jumps[first] or jumps[last + 1])
    return np.asarray(ends)


def _jitters(readings: Floats) -> bool:
    """Says whether the readings are only noise about one value, not a smooth movement."""
    steps = np.diff(readings)
    return bool(np.mean(steps != 0) > 0.25 and readings.var() < np.mean(steps**2))


def _outside(runs: Ints, others: list[tuple[int, int, str]]) -> list[list[int]]:
    """Returns the (first, last) runs that do not begin inside any of the `others` runs."""
    return [run for run in runs.tolist() if not any(a <= run[0] <= b for a, b, _ in others)]


STUCK = StretchFinder(
    "stuck",
    _stuck,
    "{tags} {detail} for {length}.",
    "{tags} stand still for {length}. If they share a link, the historian may have lost it.",
)
