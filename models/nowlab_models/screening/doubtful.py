"""Finds the lab results that the service's own judge calls wrong, by more than chance explains."""

from collections.abc import Iterator

import numpy as np
from scipy.special import stdtrit

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.lab_evidence.filter import FAR, SLIPS, TAILS
from nowlab_models.lab_evidence.verdicts import impossible, plausible, review, why_suspect
from nowlab_models.screening.delay_scan import (
    FEWEST_RESULTS,
    MOST_RESULTS,
    DelayScan,
    Windows,
    grades_at,
    moments_of,
    usable_results,
)
from nowlab_models.screening.expectations import expect
from nowlab_models.screening.findings import Flaw
from nowlab_models.screening.runs import FALSE_CHANCE
from nowlab_models.screening.survey import DataSurvey


def find_doubtful(survey: DataSurvey, scan: DelayScan | None, shift: float) -> Iterator[Flaw]:
    """Yields a finding for each lab result that is impossible, or far from what the tags imply.

    Results are taken to be drawn `shift` seconds later than stated. With no `scan`, only impossible
    values are found.
    """
    labels, target = survey.labels, survey.spec.target
    outside = impossible(target, labels) & ~labels.confirmed
    reasons = why_suspect(target, labels, ~outside).values()
    for row, why in zip(np.flatnonzero(outside).tolist(), reasons, strict=True):
        yield _flaw(survey, row, why)
    if scan is None:
        return
    rows = np.flatnonzero(usable_results(survey) & ~outside)
    features, unread = _features(survey, scan, rows, shift)
    limit = -stdtrit(TAILS, FALSE_CHANCE / len(rows) / 2)
    for block in np.array_split(np.arange(len(rows)), -(-len(rows) // MOST_RESULTS)):
        yield from _judged(survey, rows[block], features[block], unread[block], limit)


def _features(
    survey: DataSurvey, scan: DelayScan, rows: Ints, shift: float
) -> tuple[Floats, Floats]:
    """Returns regression features (n, features) for the results `rows`, and missing shares (n,).

    The features are a column of ones and the tags that explain the results, each at its delay. A
    missing share is the part of those tags, weighted by log odds, that had no reading at the
    result.
    """
    fit, moments = scan.fit(scan.since(shift)), moments_of(survey)[rows]
    columns, unread = [np.ones((len(rows), 1))], np.zeros(len(rows))
    for tag, at, log_odds in zip(fit.tags, fit.delays, fit.log_odds, strict=True):
        near, far = scan.edges[at : at + 2, None]
        columns.append(Windows.of(survey, moments, near, far).scores(survey, tag))
        unread += np.isnan(columns[-1][:, 0]) * log_odds / fit.log_odds.sum()
    return np.nan_to_num(np.hstack(columns)), unread


def _judged(
    survey: DataSurvey, rows: Ints, tags: Floats, unread: Floats, limit: float
) -> Iterator[Flaw]:
    """Yields a finding for each lab result, of those indexed by `rows`, that is an outlier.

    It is predicted from the features `tags` and the other results; `unread` is its share of missing
    tags. It must fail the outlier check `review`, and miss by over `limit` standard deviations, or
    by FAR if it repeats a result that failed.
    """
    labels, target = survey.labels[rows], survey.spec.target
    values = labels.values
    sound = plausible(target, labels, values)
    if sound.sum() < FEWEST_RESULTS or not np.ptp(values[sound]):
        return
    features, earlier = (np.hstack([tags, 2 * one]) for one in grades_at(survey, rows))
    # A result is less sure by what a tag with no reading, or a change of grade, may have done.
    changes = (features - earlier) @ np.linalg.lstsq(features[sound], values[sound])[0]
    doubts = unread * values[sound].var() + changes**2
    if np.sum(known := sound & (doubts < values[sound].var() / 2)) >= FEWEST_RESULTS:
        sound = known
    expected = expect(features, labels.drawn, values, sound)
    stds = np.sqrt(expected.stds**2 + doubts)
    trusted = review(target, labels, expected.means, np.diag(stds**2)).trusted()
    misses = np.abs(values - expected.means) / stds
    repeated = np.diff(values, prepend=np.nan) == 0
    doubtful = ~trusted & (misses > np.where(repeated & np.roll(~trusted, 1), FAR, limit))
    for at in np.flatnonzero(doubtful).tolist():
        value, mean = values[at], expected.means[at]
        why = f"{value:g} is far from the {mean:.4g} that the tags and the other results point to."
        mended = value / SLIPS[np.abs(value / SLIPS - mean) < min(3 * stds[at], abs(mean) / 4)]
        if repeated[at]:
            why += " It repeats the result before it."
        elif len(mended):
            why += f" With its decimal point moved, {mended[0]:g} would fit."
        yield _flaw(survey, rows[at], why)


def _flaw(survey: DataSurvey, row: int, why: str) -> Flaw:
    """Returns the finding for one doubtful result."""
    names, drawn = (survey.spec.target.name,), float(survey.labels.drawn[row])
    return Flaw("doubtful_result", f"The result {why}", names, (drawn, drawn), names)
