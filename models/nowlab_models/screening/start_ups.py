"""Finds the time after each stop in which the plant runs, but its tags are not yet back."""

from collections.abc import Iterator

import numpy as np

from nowlab_models.reasons import duration
from nowlab_models.screening.findings import Flaw, listed
from nowlab_models.screening.runs import FEWEST_ROWS, runs_of
from nowlab_models.screening.stops import usual_bands
from nowlab_models.screening.survey import DataSurvey

LONGEST = 0.05  # of the history; a tag that stays away for longer has found a new level


def find_start_ups(survey: DataSurvey) -> Iterator[Flaw]:
    """Yields a finding for each start-up of more than a few samples, and hides its survey rows.

    A start-up runs from the end of a stop for the median time that the slow tags take to return to
    their usual range.
    """
    stops = runs_of(survey.stopped)
    low, high = (end[:, None] for end in usual_bands(survey.thinned(), 0.05))
    for first in (stops[:, 1] + 1).tolist():
        after = survey.readings[:, first : first + int(LONGEST * len(survey.times))]
        if not after.size:
            continue
        # A tag that never comes back, or was not away, gets 0.
        away = np.argmin((after < low) | (after > high), axis=1)
        if away.max(initial=0) < FEWEST_ROWS:
            continue
        count = int(np.median(away[away >= FEWEST_ROWS]))
        last, slow = first + count - 1, np.flatnonzero(2 * away >= count)
        names, length = survey.names(slow), duration(survey.length(first, last))
        message = f"After a stop, it takes {length} for {listed(names)} to come back to normal."
        yield Flaw("start_up", message, names, survey.span(first, last), (None,))
        survey.hide(slice(first, last + 1))
