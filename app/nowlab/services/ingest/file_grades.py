"""Judges a file's columns of words: which are of the plant, and which is evidently its grade."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from nowlab.files import vocabulary as names
from nowlab.files.table import FileResult, Table
from nowlab_models.core.arrays import Ints

NEARLY_ALL = 0.9
TELLING_RESULTS = 10
APART = 0.5  # standard deviations between two grades' results; a cut through one leaves less


def why_no_grade(table: Table, name: str, lab: Sequence[FileResult]) -> str | None:
    """Returns why a text column does not look like a product grade, or None if it does.

    Only a grade becomes an input by default.
    """
    own = table.own_clock[name].values[:, 0]
    if is_only_on_lab_rows(table, name, lab):
        return "It is there only on the rows of lab results."
    verdicts = any(text in names.VERDICT for text in table.categories[name].values())
    if verdicts or _only_bins_results(table, name, lab):
        return "It seems to follow from the lab result."
    if len(np.unique(own[~np.isnan(own)])) < 2:
        return "It never changes."
    return None if name in names.GRADE else "Its title is not that of a grade."


def is_only_on_lab_rows(table: Table, name: str, lab: Sequence[FileResult]) -> bool:
    """Says whether a category is written only on the rows of lab results, as a lab's note is.

    NEARLY_ALL of the category's values must be on those rows. A log of grade changes may fall on
    those rows too, so the category must also repeat a value, or be there for over half of the
    results.
    """
    own = table.own_clock[name]
    written = own.times[~np.isnan(own.values[:, 0])]
    drawn: Ints = np.unique([time for one in lab for time in (one.drawn, one.last)])
    if not len(written) or not len(drawn) or np.isin(table.times, drawn).mean() > NEARLY_ALL:
        return False
    among = np.isin(written, drawn)
    repeats = (np.diff(own.values[:, 0]) == 0).any()
    return bool(among.mean() >= NEARLY_ALL and (repeats or 2 * among.sum() > len(lab)))


def _only_bins_results(table: Table, name: str, lab: Sequence[FileResult]) -> bool:
    """Says whether a category only sorts the lab results into ranges, such as low and high.

    The ranges of results under the category's values must not overlap, and two must nearly touch:
    within APART standard deviations. Real grades lie further apart.
    """
    rows = table.times.searchsorted([one.last for one in lab], "right") - 1
    codes = table.values[rows, table.columns.index(name)]
    values = np.array([one.value for one in lab])
    known = (rows >= 0) & ~np.isnan(codes)
    bands = sorted((values[known & (codes == one)] for one in np.unique(codes[known])), key=np.min)
    if known.sum() < TELLING_RESULTS or len(bands) < 2:
        return False
    gaps = [above.min() - below.max() for below, above in pairwise(bands)]
    return bool(0 <= min(gaps) < APART * max(band.std() for band in bands))
