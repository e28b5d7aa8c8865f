"""What a plant would do without nowlab. Each uses only the results that had arrived."""

import numpy as np

from nowlab.backtest.case import Case, usable_from
from nowlab.services.labels.accuracy import last_lab_values
from nowlab_models.contract import MIN_RESULTS
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.pls import LinearModel, fit_pls

BIAS_GAIN = 0.3
MAX_COMPONENTS = 10
FOLDS = 5


def last_lab_value(case: Case, times: Ints) -> Floats:
    """The most recently drawn of the results that had arrived."""
    results = case.load.results
    drawn, known = (
        np.array([(one.drawn, usable_from(one)) for one in results], np.int64).reshape(-1, 2).T
    )
    return last_lab_values(drawn, known, np.array([one.value for one in results]), times)


def pls_with_bias(case: Case, times: Ints, rows: Ints, result_rows: Ints) -> Floats:
    """PLS fitted once on the history, plus a filtered share of each later result's error.

    `rows` are the samples at `times`, and `result_rows` those of the results, or -1.
    """
    lab = np.array([result.value for result in case.load.results])
    count = max(int(_arrived_by(case, np.array([case.start]))[0]), MIN_RESULTS)
    known = np.flatnonzero(result_rows[:count] >= 0)
    if len(known) < FOLDS:
        return np.full(len(times), np.nan)
    inputs = _standardized(case.values(), result_rows[known])
    static = _fit(inputs[result_rows[known]], lab[known]).predict(inputs)
    biases = [0.0]
    for row, value in zip(result_rows, lab, strict=True):
        error = value - static[row] - biases[-1] if row >= 0 else 0.0
        biases.append(biases[-1] + BIAS_GAIN * error)
    arrived = _arrived_by(case, times)
    return np.where(arrived >= count, static[rows] + np.array(biases)[arrived], np.nan)


def _arrived_by(case: Case, times: Ints) -> Ints:
    return np.searchsorted([usable_from(result) for result in case.load.results], times, "right")


def _standardized(values: Floats, training: Ints) -> Floats:
    """A bad reading is held at the last good one, as a DCS would."""
    good = np.isfinite(values)
    last_good = np.maximum.accumulate(np.where(good, np.arange(len(values))[:, None], 0), axis=0)
    held = np.ma.masked_invalid(np.take_along_axis(values, last_good, axis=0))
    spread = held[training].std(axis=0)
    varying = np.ma.masked_less_equal(spread, 1e-12 * abs(held[training]).max(axis=0).filled(0))
    scaled: Floats = ((held - held[training].mean(axis=0)) / varying).filled(0.0)
    return scaled


def _fit(inputs: Floats, lab: Floats) -> LinearModel:
    """With the number of components that predicts contiguous folds best."""
    folds = np.array_split(np.arange(len(lab)), FOLDS)

    def error(components: int) -> float:
        total = 0.0
        for fold in folds:
            model = fit_pls(np.delete(inputs, fold, 0), np.delete(lab, fold), components)
            total += float(np.sum((model.predict(inputs[fold]) - lab[fold]) ** 2))
        return total

    return fit_pls(inputs, lab, min(range(1, min(MAX_COMPONENTS, inputs.shape[1]) + 1), key=error))
