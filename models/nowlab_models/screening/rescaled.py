"""Finds the stretches in which a tag is in another unit or range.

A set point also jumps. But only a change of scale multiplies the tag's small moves with its level.
"""

from itertools import pairwise

import numpy as np
from scipy.special import ndtri

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.preprocessing.shutdowns import ZERO
from nowlab_models.screening.runs import FALSE_CHANCE, FEWEST_ROWS, runs_of
from nowlab_models.screening.stretches import BadStretch, StretchFinder
from nowlab_models.screening.survey import THINNED_ROWS, DataSurvey

JUMP = 2.5  # times the step that 98% of a tag's steps stay below
LEAST_FACTOR = 1.15
ABSURD_FACTOR = 5.0  # no set point goes so far, once in a whole history
BLOCK = 8  # steps, whose mean size is steady enough to compare
MOST_JUMPS = 8  # a tag that makes more has them as a habit
NEAR_ROWS = 3  # on each side of a jump, so that a spike is none
COMPARED_ROWS = 2000  # on each side of it, for the size of the small moves
MOVES_ERROR = 1.5  # of the logarithm of their mean size, times the root of their count
OFFSET_ALLOWANCE = 0.3  # of the level's change, in logarithms; a unit such as °F also moves zero


def _rescaled(survey: DataSurvey, tag: int) -> list[BadStretch]:
    """Returns the periods in which a tag seems to be in another unit or range.

    It cuts the history at each lasting jump, and takes the level at which the tag moved most often
    as normal. Another piece is reported if its readings lie apart from the normal ones, and either
    its steps changed size with its level, or its level is off by ABSURD_FACTOR.
    """
    rows, readings = survey.series(tag)
    rows, readings = rows[readings != 0], readings[readings != 0]
    if len(rows) < 8 * FEWEST_ROWS:
        return []
    some = readings[:: len(rows) // THINNED_ROWS + 1]
    if np.quantile(some, 0.1) < 0 < np.quantile(some, 0.9):
        return _swollen(tag, rows, readings)
    logs = np.log(np.abs(readings))
    # Noise about zero makes large steps in the logarithm, but no jumps.
    jumps = _jumps(logs.clip(min=np.log(ZERO * np.median(np.abs(some)))))
    if not 0 < len(jumps) <= MOST_JUMPS:
        return []
    edges = np.r_[0, jumps, len(rows)]
    levels = np.cumsum([0, *(_size(logs, at) for at in jumps)])
    usual = np.abs(levels[:, None] - levels) < np.log(LEAST_FACTOR)
    moved = np.add.reduceat(np.diff(readings, append=np.nan) != 0, edges[:-1], dtype=np.int64)
    reference = int(np.argmax(usual @ moved))
    ordinary = readings[np.repeat(usual[reference], np.diff(edges))]
    seen = np.r_[0, np.cumsum(usual[reference] * np.diff(edges))]
    found = []
    for at, (first, stop) in enumerate(pairwise(edges.tolist())):
        size = levels[at] - levels[reference]
        near = ordinary[max(seen[at] - COMPARED_ROWS, 0) : seen[at] + COMPARED_ROWS]
        inside = readings[first:stop]
        absurd = len(jumps) <= 2 and abs(size) > np.log(ABSURD_FACTOR)
        moves = np.ptp(inside) > 0 and not usual[reference, at]  # else it is stuck
        if moves and _apart(inside, near) and (absurd or _scaled(inside, near, size)):
            detail = f"{np.exp(size):.2g}" if size < np.log(99) else f"{np.exp(size):.0f}"
            found.append(BadStretch(tag, int(rows[first]), int(rows[stop - 1]), detail))
    return found


def _swollen(tag: int, rows: Ints, readings: Floats) -> list[BadStretch]:
    """Returns the periods in which a tag that swings about zero has far larger steps than usual.

    Such a tag has no level that could jump. So a period counts as rescaled if its steps are over
    ABSURD_FACTOR times their usual size, for several blocks of steps in a row.
    """
    steps = np.abs(np.diff(readings))
    sizes = steps[: len(steps) // BLOCK * BLOCK].reshape(-1, BLOCK).mean(axis=1)
    found = []
    for first, last in runs_of(sizes > JUMP * np.median(sizes)).tolist() if sizes.all() else ():
        factor = float(np.median(sizes[first : last + 1]) / np.median(sizes))
        if last - first >= FEWEST_ROWS and factor > ABSURD_FACTOR:
            start, end = rows[[first * BLOCK, (last + 1) * BLOCK]].tolist()
            found.append(BadStretch(tag, start, end, f"{factor:.0f}"))
    return found


def _jumps(logs: Floats) -> Ints:
    """Returns the first index after each lasting jump in the logarithms of a tag's readings.

    A jump is a step of over JUMP times the tag's large ones, and over LEAST_FACTOR. It lasts if the
    NEAR_ROWS readings on each side of it lie well apart.
    """
    steps = np.abs(np.diff(logs))
    usual = np.quantile(steps[:: len(steps) // THINNED_ROWS + 1], 0.98)
    least = max(JUMP * usual, np.log(LEAST_FACTOR))
    after = np.flatnonzero(steps > least) + 1
    after = after[(after >= NEAR_ROWS) & (after <= len(logs) - NEAR_ROWS)]
    around = logs[after[:, None] + np.arange(-NEAR_ROWS, NEAR_ROWS)]
    before, later = around[:, :NEAR_ROWS], around[:, NEAR_ROWS:]
    apart = np.maximum(
        later.min(axis=1) - before.max(axis=1), before.min(axis=1) - later.max(axis=1)
    )
    return np.compress(apart > 0.6 * np.maximum(steps[after - 1], least), after)


def _size(logs: Floats, at: int) -> float:
    """Returns the signed step in `logs` from index `at` - 1 to `at`."""
    return float(logs[at] - logs[at - 1])


def _apart(inside: Floats, outside: Floats) -> bool:
    """Says whether the middle 80% of `inside` lies wholly beyond the middle 96% of `outside`."""
    inner, outer = np.quantile(inside, [0.1, 0.9]), np.quantile(outside, [0.02, 0.98])
    return bool(inner[0] > outer[1] or inner[1] < outer[0])


def _scaled(inside: Floats, outside: Floats, size: float) -> bool:
    """Says whether the steps of `inside`, against `outside`, changed in proportion to the level.

    `size` is the logarithm of the ratio of the two levels. The steps must have changed in the same
    direction, by more than chance and by not much more than the level.
    """
    moves = [np.abs(np.diff(one)) for one in (inside, outside)]
    if min(map(len, moves)) < FEWEST_ROWS or not all(np.mean(one > 0) > 0.25 for one in moves):
        return False
    inner, outer = (np.minimum(one, np.quantile(one, 0.9)).mean() for one in moves)
    error = MOVES_ERROR * np.sqrt(sum(1 / len(one) for one in moves))
    ratio = np.log(inner / outer) * np.sign(size)
    grown = ratio > max(-ndtri(FALSE_CHANCE / 4) * error, OFFSET_ALLOWANCE * abs(size))
    return bool(grown and ratio < abs(size) + 3 * error)


RESCALED = StretchFinder(
    "rescaled",
    _rescaled,
    "{tags} reads about {detail} times its usual size for {length}, as after a change of unit "
    "or range.",
    "{tags} read on another scale for {length}, as after a change of unit or range.",
)
