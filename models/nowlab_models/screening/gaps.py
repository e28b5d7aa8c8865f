"""Finds the stretches with no samples, and those in which a tag has no reading."""

from collections.abc import Iterator

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.preprocessing.profile import VALID_MARGIN
from nowlab_models.preprocessing.valid_range import fit_tag_range
from nowlab_models.reasons import duration
from nowlab_models.screening.findings import Flaw
from nowlab_models.screening.runs import FEWEST_ROWS, unusually_long
from nowlab_models.screening.stretches import BadStretch, StretchFinder
from nowlab_models.screening.survey import THINNED_ROWS, DataSurvey

NOTABLE = 0.01  # of the history; so long a hole is told of, however many others there are


def find_gaps(survey: DataSurvey) -> Iterator[Flaw]:
    """Yields a finding for each unusually long time with no sample that is not yet excluded."""
    times, period = survey.times, survey.period
    for row in np.flatnonzero(_holes(np.maximum(np.diff(times) / period, 1), 1)).tolist():
        start, end = float(times[row] + period), float(times[row + 1] - period)
        known = (one for one in survey.exclusions if one.column is None)
        if not any(one.start <= start + period and one.end >= end - period for one in known):
            message = f"There is no sample for {duration(end - start + period)}."
            yield Flaw("gap", message, survey.names(range(len(survey.tags))), (start, end), (None,))


def _absences(survey: DataSurvey, tag: int) -> list[BadStretch]:
    """Returns the long periods in which a tag has no valid reading.

    It also sets the tag's out-of-range readings to NaN in the survey.
    """
    rows = np.flatnonzero(~survey.hidden[tag])
    readings = survey.readings[tag, rows]
    usual = fit_tag_range(
        survey.tags[tag], readings[:: len(rows) // THINNED_ROWS + 1], VALID_MARGIN
    )
    valid = (readings >= usual.valid_low) & (readings <= usual.valid_high)
    survey.readings[tag, rows[~valid]] = np.nan
    known = np.r_[-1, np.flatnonzero(valid), len(rows)]
    holes = _holes(np.diff(known), len(survey.tags)) if valid.any() else np.array([len(rows) > 0])
    return [
        BadStretch(tag, int(rows[before + 1]), int(rows[after - 1]))
        for before, after in zip(known[:-1][holes], known[1:][holes], strict=True)
    ]


def _holes(steps: Floats | Ints, tests: int) -> Bools:
    """Marks the gaps between readings, given as `steps` in rows, that are long enough to report.

    A step must exceed FEWEST_ROWS. It must also be `unusually_long`, allowing for this many
    `tests`, or be both the share NOTABLE of the history and several times the usual step.
    """
    if not len(steps) or steps.max() <= FEWEST_ROWS:
        return np.zeros(len(steps), bool)
    notable = steps > max(NOTABLE * steps.sum(), FEWEST_ROWS * np.quantile(steps, 0.75))
    return np.asarray((notable | unusually_long(steps, tests)) & (steps > FEWEST_ROWS))


ABSENT = StretchFinder(
    "gap",
    _absences,
    "{tags} has no valid reading for {length}.",
    "{tags} have no valid reading for {length}.",
)
