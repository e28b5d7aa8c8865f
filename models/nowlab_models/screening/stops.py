"""Finds the plant's stops, and a `running` condition that covers them."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.preprocessing.shutdowns import (
    NEAR_ZERO,
    STOPPED_TAGS,
    steady_levels,
    zero_levels,
)
from nowlab_models.reasons import duration
from nowlab_models.screening.findings import Flaw, listed
from nowlab_models.screening.runs import runs_of
from nowlab_models.screening.standby import standby_pairs
from nowlab_models.screening.survey import DataSurvey

FAR = 3.5  # standard deviations, beyond which a tag is not as in normal running
AWAY = 0.25  # of the tags
FLOORS = 0.7, 0.5, 0.3, NEAR_ZERO  # of a tag's level, to try as its condition; high ones cover more
DIPS = 0.002  # of the rows; a condition may call so many stopped that are near no stop
MOST_CONDITIONS = 3


def usual_bands(rows: Floats, tail: float) -> tuple[Floats, Floats]:
    """Returns the lowest and the highest reading (tags,) of normal running, from rows (n, tags).

    Those are the quantiles that cut off a `tail` each, widened by the distance between them.
    """
    ends = [
        np.quantile(known, [tail, 1 - tail]) if len(known := one[~np.isnan(one)]) else [np.nan] * 2
        for one in rows.T
    ]
    low, high = np.array(ends, float).reshape(-1, 2).T
    margin = (high - low) * (FAR / -ndtri(tail) - 1) / 2
    return low - margin, high + margin


def find_stops(survey: DataSurvey) -> Iterator[Flaw]:
    """Yields each stop that the sensor's own condition misses, and hides it."""
    sampled = survey.sampled()
    levels = steady_levels(sampled)
    down = np.zeros(survey.readings.shape, bool)
    for tag in np.flatnonzero(np.isfinite(levels)).tolist():
        down[tag] = np.abs(survey.readings[tag]) < NEAR_ZERO * levels[tag]
    for pair in standby_pairs(survey.thinned()):
        for tag, other in (pair, pair[::-1]):
            down[tag] &= ~(np.abs(survey.readings[other]) > NEAR_ZERO * levels[tag])
    certain = _borne_out(survey, down, zero_levels(sampled, levels), *usual_bands(sampled, 0.2))
    if not certain.any():
        return
    floors, stopped = _condition(survey, levels, down, certain)
    named = tuple((survey.tags[tag].name, floor) for tag, floor in floors)
    for first, last in _around(stopped | certain, certain).tolist():
        rows = slice(first, last + 1)
        names = survey.names(np.flatnonzero(down[:, rows].any(axis=1)))
        message = (
            f"The plant stands for {duration(survey.length(first, last))}: "
            f"{listed(names)} {'is' if len(names) == 1 else 'are'} near zero."
        )
        if count := np.sum((survey.lab_rows >= first) & (survey.lab_rows <= last)):
            message += f" Lab results from that time: {count}."
        span, covered = survey.span(first, last), stopped[rows][certain[rows]].mean() > 0.9
        yield Flaw("stop", message, names, span, () if covered else (None,), (), False, named)
    survey.stop(stopped | certain)


def _borne_out(survey: DataSurvey, down: Bools, zeros: Floats, low: Floats, high: Floats) -> Bools:
    """Returns the rows (n,) of each spell in which a tag is at zero, and others bear that out.

    They do so by being near zero too, as many as a live sensor asks for, or by leaving their range.
    One tag alone is an instrument's fault.
    """
    counts = down.sum(axis=0)
    rows, (away, at_zero, blank) = np.flatnonzero(counts), np.zeros((3, len(counts)))
    for tag, readings in enumerate(survey.readings):
        own = readings[rows]
        away[rows] += down[tag, rows] | (own < low[tag]) | (own > high[tag])
        if np.isnan(readings).mean() < AWAY:  # some flows are blank below their cut-off
            blank[rows] += np.isnan(own)
        at_zero[rows] += down[tag, rows] & (np.abs(own) < zeros[tag])
    several = max(2, np.sqrt(STOPPED_TAGS * len(survey.tags)))
    needed = max(2, AWAY * len(survey.tags))
    shown = (at_zero > 0) & ((counts >= several) | (away + blank / 2 >= needed))
    certain = np.zeros(len(counts), bool)
    for first, last in _around(counts > 0, shown).tolist():
        spell = slice(first, last + 1)
        if last <= first + 1:
            continue
        # A lab that goes on sampling speaks for a running plant, as for a grade without one feed.
        if np.sum((survey.lab_rows >= first) & (survey.lab_rows <= last)) > 1:
            shown[spell] &= (counts[spell] >= several) | (away[spell] >= 2 * needed)
        if shown[spell].mean() > 0.5:
            certain[spell] = True
        else:  # a dead tag may span a real stop
            certain[spell] = shown[spell] & (counts[spell] >= several + counts[spell].min())
    return certain


def _condition(
    survey: DataSurvey, levels: Floats, down: Bools, certain: Bools
) -> tuple[list[tuple[int, float]], Bools]:
    """Returns the tags and floors that tell the stops from running best, and the rows they stop."""
    floors: list[tuple[int, float]] = []
    stopped = np.zeros(len(certain), bool)
    for _ in range(MOST_CONDITIONS):
        left = certain & ~stopped
        shares = down[:, left].sum(axis=1)
        best, choice = 0.0, None
        for tag in np.argsort(-shares, kind="stable")[:10].tolist():
            for share in FLOORS if shares[tag] else ():
                floor = float(f"{share * levels[tag]:.2g}")
                below = survey.readings[tag] <= floor
                elsewhere = below.sum() - np.sum(np.ptp(_around(below, certain), axis=1) + 1)
                worth = np.sum(below & left) - max(elsewhere - DIPS * len(below), 0)
                if worth > best:
                    best, choice = worth, (tag, floor, below)
        if choice is None:
            break
        floors.append(choice[:2])
        stopped |= choice[2]
    return floors, stopped


def _around(marked: Bools, certain: Bools) -> Ints:
    """Returns the runs (runs, 2) of marked rows that hold a certain one."""
    runs, seen = runs_of(marked), np.r_[0, np.cumsum(certain)]
    return runs.compress(seen[runs[:, 1] + 1] > seen[runs[:, 0]], axis=0)
