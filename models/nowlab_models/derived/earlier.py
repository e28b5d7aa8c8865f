"""Picks the earlier results that a model of some levels can learn from, in one pass."""

from collections.abc import Sequence

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.data import History, LabResult, Rows
from nowlab_models.derived.derivation import Derivation
from nowlab_models.derived.levels import categories
from nowlab_models.preprocessing.alignment import rows_around
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.lag_grid import MIN_WINDOW


def at_known_levels(
    derivation: Derivation, history: History, results: Sequence[LabResult]
) -> Sequence[LabResult]:
    """Returns the results that were drawn while each category had a value that the model knows.

    Those values are `derivation.levels`. A composite is checked at both ends of its window. A
    result with no sample is kept, and so is a result that lacks the reading of a category with a
    single level.
    """
    if not (names := categories(derivation.spec)):
        return results
    labels, known = Labels.of(results), np.ones(len(results), bool)
    owners = np.r_[np.arange(len(labels)), np.flatnonzero(labels.spans)]
    moments = np.r_[labels.drawn, (labels.drawn - labels.spans)[labels.spans > 0]]
    order, done = np.argsort(moments, kind="stable"), 0
    for rows, found in rows_around(history, moments[order], MIN_WINDOW, 0.0):
        own = owners[order[done : (done := done + len(found))]]
        for name in names:
            codes = [level.code for level in derivation.levels_of(name)]
            known[own[~_is_among(rows, derivation.columns[name], found, codes)]] = False
    return [one for one, kept in zip(results, known.tolist(), strict=True) if kept]


def _is_among(rows: Rows, column: int, at: Ints, codes: list[float]) -> Bools:
    """Says for each row in `at` whether the last reading in `column` was one of the `codes`.

    With no reading in the last MIN_WINDOW rows, the answer is True only if there are under two
    codes. Index -1, for a result with no sample, always gives True.
    """
    if not len(rows):
        return np.ones(len(at), bool)
    readings: Floats = rows.values[:, column]
    last = np.maximum.accumulate(np.where(np.isnan(readings), -MIN_WINDOW, np.arange(len(rows))))[
        at
    ]
    silent = at - last >= MIN_WINDOW
    return np.where(silent, len(codes) < 2, np.isin(readings[last.clip(0)], codes)) | (at < 0)
