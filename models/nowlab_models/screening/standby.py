"""Finds duty and standby pairs: two like tags of which one is at zero while the other runs."""

from collections.abc import Iterator

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.preprocessing.shutdowns import NEAR_ZERO, STEADY
from nowlab_models.screening.findings import Flaw, listed
from nowlab_models.screening.runs import FEWEST_ROWS
from nowlab_models.screening.survey import DataSurvey

CHANGEOVERS = 0.1  # of the standby's time: in so much both may run, or be on their way
MACHINE_TAGS = 8  # where more swap at once, some are of like size by chance
LIKE_SIZE = 1.5  # the most that one may read of the other, when each runs


def standby_pairs(rows: Floats) -> list[tuple[int, int]]:
    """Returns the pairs of columns of rows (n, tags) that take turns, as duty and standby do.

    Each of the two must run for some rows while the other is near zero. They seldom run together,
    and read about the same when they do run. No column is in two pairs, and the pairs that are
    closest in size are chosen first.
    """
    sizes = np.abs(rows)
    levels = np.sort(np.nan_to_num(sizes), axis=0)[-min(FEWEST_ROWS, len(rows))]
    on, off = sizes > STEADY**2 * levels, sizes < NEAR_ZERO * levels
    tags = np.flatnonzero(np.minimum(on.sum(axis=0), off.sum(axis=0)) >= FEWEST_ROWS)
    on, off, known = (one[:, tags].astype(np.float32) for one in (on, off, np.isfinite(rows)))
    alone = on.T @ off
    turns = np.minimum(alone, alone.T)
    unclear = known.T @ known - alone - alone.T - off.T @ off
    usual = np.array([np.median(sizes[own > 0, tag]) for tag, own in zip(tags, on.T, strict=True)])
    ratios = np.abs(np.log(usual[:, None] / usual))
    fits = (
        (turns >= FEWEST_ROWS) & (unclear <= CHANGEOVERS * turns) & (off.T @ off < alone + alone.T)
    )
    few = fits.sum(axis=1) <= MACHINE_TAGS
    fits &= few & few[:, None] & (ratios < np.log(LIKE_SIZE))
    pairs: list[tuple[int, int]] = []
    for one, other in sorted(np.argwhere(np.triu(fits)).tolist(), key=lambda at: ratios[*at]):
        if not {tags[one], tags[other]} & {tag for pair in pairs for tag in pair}:
            pairs.append((int(tags[one]), int(tags[other])))
    return pairs


def find_standbys(survey: DataSurvey) -> Iterator[Flaw]:
    """Yields a finding for each duty and standby pair of inputs, proposing their sum instead.

    For every pair, inputs or not, it also hides each tag's idle readings in the survey, so that
    later checks skip them.
    """
    for pair in standby_pairs(survey.thinned()):
        first, second = np.abs(survey.readings[list(pair)])
        share = np.sum(second > first) / np.isfinite(first + second).sum()
        survey.hide(first < second, pair[0])
        survey.hide(second < first, pair[1])
        if set(pair) <= set(survey.inputs):
            names = survey.names(pair)
            message = (
                f"{listed(names)} take turns, as duty and standby do: {names[1]} runs for "
                f"{share:.0%} of the time. Each alone only tells a model which one runs. "
                "Their sum is the input."
            )
            yield Flaw("standby", message, names, dropped=names, summed=True)
