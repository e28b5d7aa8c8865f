"""Finds the plant's stops, and a `running` condition that covers them."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from nowlab_models.contract import MIN_RESULTS
from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.preprocessing.shutdowns import (
    NEAR_ZERO,
    STEADY,
    STOPPED_TAGS,
    ZERO,
    steady_levels,
    zero_levels,
)
from nowlab_models.reasons import duration
from nowlab_models.screening.findings import Flaw, listed
from nowlab_models.screening.runs import runs_of
from nowlab_models.screening.standby import standby_pairs
from nowlab_models.screening.survey import DataSurvey

FAR = 3.5  # standard deviations, beyond which a tag is not as in normal running
SHORTEST = 3  # rows; fewer are a dip
AWAY = 0.25  # of the tags
FLOORS = 0.7, 0.5, 0.3, NEAR_ZERO  # of a tag's level, to try as its condition; high ones cover more
DIPS = 0.002  # of the rows; a condition may call so many stopped that are near no stop
MOST_CONDITIONS = 3


def usual_bands(rows: Floats, tail: float) -> tuple[Floats, Floats]:
    """Returns each tag's (low, high) limits of normal running, from rows (n, tags).

    The quantiles that cut off `tail` at each end are widened to where FAR standard deviations would
    lie for a normal distribution.
    """
    ends = [
        np.quantile(known, [tail, 1 - tail]) if len(known := one[~np.isnan(one)]) else [np.nan] * 2
        for one in rows.T
    ]
    low, high = np.array(ends, float).reshape(-1, 2).T
    margin = (high - low) * (FAR / -ndtri(tail) - 1) / 2
    return low - margin, high + margin


def find_stops(survey: DataSurvey) -> Iterator[Flaw]:
    """Yields a finding for each plant stop that the `running` condition misses.

    Each finding proposes a condition, as tags that must stay above a floor, and an exclusion if
    that condition would miss the stop too. Afterwards the rows are marked as stopped in the survey,
    which hides them from later checks.
    """
    sampled = survey.sampled()
    levels, (low, high) = steady_levels(sampled), usual_bands(sampled, 0.2)
    # A tag is down if it is near zero, or very far below its range and under half of its level.
    far = np.where(high > low, np.fmin(low - (high - low) / 2, STEADY * levels), -np.inf)
    down = np.zeros(survey.readings.shape, bool)
    for tag, readings in enumerate(survey.readings):
        down[tag] = (np.abs(readings) < NEAR_ZERO * levels[tag]) | (readings < far[tag])
    for pair in standby_pairs(survey.thinned()):
        for tag, other in (pair, pair[::-1]):
            down[tag] &= ~(
                np.abs(survey.readings[other]) > np.abs(survey.readings[tag]) / NEAR_ZERO
            )
    certain = _certain_stops(survey, down, levels, low, high)
    if not certain.any():
        return
    levels = np.where(np.isnan(levels) & (low > 0), (low + high) / 2, levels)
    floors, stopped = _condition(survey, levels, down, certain)
    named = tuple((survey.tags[tag].name, floor) for tag, floor in floors)
    left = _uncovered(certain, stopped)
    for first, last in _around(stopped | left, certain).tolist():
        rows = slice(first, last + 1)
        names = survey.names(np.flatnonzero(down[:, rows].any(axis=1)))
        message = (
            f"The plant stands for {duration(survey.length(first, last))}: "
            f"{listed(names)} {'is' if len(names) == 1 else 'are'} far below normal."
        )
        if count := _results_in(survey, first, last)[0]:
            message += f" Lab results from that time: {count}."
        span, covered = survey.span(first, last), not left[rows].any()
        yield Flaw(
            "stop",
            message,
            names,
            span,
            excluded=() if covered else (None,),
            dropped=(),
            summed=False,
            floors=named,
        )
    survey.stop(stopped | left)


def _certain_stops(
    survey: DataSurvey, down: Bools, levels: Floats, low: Floats, high: Floats
) -> Bools:
    """Marks the rows in which the plant has surely stopped.

    Either most tags are down, or one is at zero and other signs agree: more tags are down (as many
    as a live sensor asks for) or out of range, or the lab stops sampling. One tag alone is an
    instrument's fault.

    `down` (tags, n) marks the readings that are far below normal. `levels`, `low` and `high`
    (tags,) are each tag's level and range in a running plant.
    """
    counts, tags = down.sum(axis=0), len(survey.tags)
    zeros = zero_levels(survey.sampled(), levels)
    rows, (away, at_zero, dead, blank) = np.flatnonzero(counts), np.zeros((4, len(counts)))
    for tag, readings in enumerate(survey.readings):
        own = readings[rows]
        away[rows] += down[tag, rows] | (own < low[tag]) | (own > high[tag])
        at_zero[rows] += down[tag, rows] & (np.abs(own) < zeros[tag])
        dead[rows] += down[tag, rows] & (np.abs(own) < ZERO * levels[tag])
        if np.isnan(readings).mean() < AWAY:  # some flows are blank below their cut-off
            blank[rows] += np.isnan(own)
    several, needed = max(2, np.sqrt(STOPPED_TAGS * tags)), max(2, AWAY * tags)
    most, certain = counts >= max(2, tags / 2), np.zeros(len(counts), bool)
    for first, last in _around(counts > 0, most | (at_zero > 0)).tolist():
        spell, (results, usual) = slice(first, last + 1), _results_in(survey, first, last)
        # A lab that goes on sampling speaks for a running plant, as for a grade without one feed.
        others = away[spell] / 2 if results > 1 else away[spell] + blank[spell] / 2
        borne_out = (counts[spell] >= several) | (others >= needed) | (not results and usual > 2)
        shown = most[spell] | (((dead if results > 1 else at_zero)[spell] > 0) & borne_out)
        if shown.mean() > 0.5:
            certain[spell] = True
        else:  # a dead tag may span a real stop
            certain[spell] = shown & (counts[spell] >= several + counts[spell].min())
    for first, last in runs_of(certain).tolist():
        certain[first : last + 1] = last - first + 1 >= SHORTEST
    return certain


def _results_in(survey: DataSurvey, first: int, last: int) -> tuple[int, float]:
    """Returns how many lab samples lie in rows `first` to `last`, and how many are expected.

    The expected count is for a slow lab, at its 90% interval between samples. It is 0 unless there
    are results both before and after these rows.
    """
    rows = np.unique(survey.lab_rows[survey.lab_rows >= 0])
    slow = np.quantile(np.diff(rows), 0.9) if len(rows) > MIN_RESULTS else np.inf
    within = len(rows) and rows[0] < first and last < rows[-1]
    return int(np.sum((rows >= first) & (rows <= last))), (last - first) / slow if within else 0.0


def _condition(
    survey: DataSurvey, levels: Floats, down: Bools, certain: Bools
) -> tuple[list[tuple[int, float]], Bools]:
    """Returns a `running` condition as (tag, floor) pairs, and the rows that it calls stopped.

    A row is stopped if any of the tags is at or below its floor. Up to MOST_CONDITIONS are added
    one by one. Each covers the most rows of the `certain` stops that are still missed, less the
    rows that it would wrongly call stopped.
    """
    floors: list[tuple[int, float]] = []
    stopped = np.zeros(len(certain), bool)
    for _ in range(MOST_CONDITIONS):
        left = _uncovered(certain, stopped)
        shares = down[:, left].sum(axis=1)
        best, choice = 0.0, None
        for tag in np.argsort(-shares, kind="stable")[:10].tolist():
            for share in FLOORS if shares[tag] and levels[tag] > 0 else ():
                floor = float(f"{share * levels[tag]:.2g}")
                below = survey.readings[tag] <= floor
                elsewhere = below.sum() - np.sum(np.ptp(_around(below, certain), axis=1) + 1)
                worth = np.sum(below & left & ~stopped) - max(elsewhere - DIPS * len(below), 0)
                if worth > best:
                    best, choice = worth, (tag, floor, below)
        if choice is None:
            break
        floors.append(choice[:2])
        stopped |= choice[2]
    return floors, stopped


def _uncovered(certain: Bools, stopped: Bools) -> Bools:
    """Marks the rows of the plant stops in `certain` that the mask `stopped` mostly misses.

    A stop, which is a run of `certain` rows, is missed if under half of it is `stopped`.
    """
    left = certain.copy()
    for first, last in runs_of(certain).tolist():
        left[first : last + 1] = stopped[first : last + 1].mean() < 0.5
    return left


def _around(marked: Bools, certain: Bools) -> Ints:
    """Returns the first and last row (runs, 2) of each `marked` run that has a `certain` row."""
    runs, seen = runs_of(marked), np.r_[0, np.cumsum(certain)]
    return runs.compress(seen[runs[:, 1] + 1] > seen[runs[:, 0]], axis=0)
