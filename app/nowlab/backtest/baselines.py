"""What a plant would do without nowlab. Each uses only the results that had arrived."""

from bisect import bisect_right
from collections import Counter
from dataclasses import replace
from itertools import chain

import numpy as np

from nowlab.backtest.case import Case, Reference
from nowlab.backtest.reading import usable_from
from nowlab.backtest.spans import spans_of
from nowlab.messages.sensor_specs import sensor_spec
from nowlab.messages.sensors import SensorSettings
from nowlab.services.labels.accuracy import lab_alone
from nowlab_models.contract import MIN_RESULTS
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.pls import LinearModel, fit_pls
from nowlab_models.data import CategoryTag, Tag
from nowlab_models.derived.derivation import Derivation, Level
from nowlab_models.derived.levels import MAX_LEVELS

BIAS_GAIN = 0.3
MAX_COMPONENTS = 10
FOLDS = 5


def of_lab_alone(case: Case) -> dict[str, Floats]:
    """Returns the estimates at each sample of the baselines that use no tag, by baseline.

    They are the last value, the mean and a filter of the lab results that had arrived.
    """
    spans = np.array([(one.last, usable_from(one)) for one in case.lab], np.int64).reshape(-1, 2)
    values = np.array([one.value for one in case.lab])
    return lab_alone(spans[:, 0], spans[:, 1], values, case.times)


def pls_with_bias(case: Case, settings: SensorSettings) -> Floats:
    """Returns the PLS baseline's estimate for each sample, or NaN before PLS can be fitted.

    PLS is fitted once, on the lab results known at the start. Each lab result then moves a bias by
    BIAS_GAIN of the remaining error.
    """
    results, arrivals = Reference.of(case.lab), [usable_from(one) for one in case.lab]
    spans = spans_of(case, results, settings.batch is not None)
    fitted_on = max(bisect_right(arrivals, case.start), MIN_RESULTS)
    known = np.flatnonzero(spans.last[:fitted_on] >= 0)
    if len(known) < FOLDS:
        return np.full(len(case.times), np.nan)
    training = np.concatenate([np.arange(spans.first[at], spans.last[at] + 1) for at in known])
    all_settings = settings, *(one.settings for one in case.load.upstream)  # it gets their tags too
    unscaled = np.hstack([_plain_inputs(case, one, training) for one in all_settings])
    inputs = _standardized(unscaled, training)
    static = _fit(spans[known].means(inputs), results.values[known]).predict(inputs)
    biases = [0.0]
    for error in results.values - spans.means(static):
        biases.append(biases[-1] + (0.0 if np.isnan(error) else BIAS_GAIN * (error - biases[-1])))
    arrived = np.searchsorted(arrivals, case.times, "right")
    return np.where(arrived >= fitted_on, static + np.array(biases)[arrived], np.nan)


def _plain_inputs(case: Case, settings: SensorSettings, training: Ints) -> Floats:
    """Returns the inputs as a matrix, with formulas worked out and categories as 0/1 columns.

    Only a category's commonest values in the rows at the indices `training` get a column.
    """
    spec = replace(sensor_spec(settings), running=None)
    rows = case.rows_for(spec)
    values = rows.values
    inputs = (
        map(Tag, spec.spectra[one.name]) if one.name in spec.spectra else [one]
        for one in spec.inputs
    )
    spec = replace(spec, inputs=tuple(chain.from_iterable(inputs)), declared={})
    levels = []
    for tag in (tag for tag in spec.inputs if isinstance(tag, CategoryTag)):
        seen = Counter(values[training, spec.measured.index(tag.name)].tolist())
        codes = [code for code, _ in seen.most_common() if not np.isnan(code)][:MAX_LEVELS]
        levels += [Level(tag.name, code, str(place)) for place, code in enumerate(codes)]
    return Derivation(spec, tuple(levels)).rows(rows).values


def _standardized(values: Floats, training: Ints) -> Floats:
    """Scales each column by its training rows, after replacing bad readings as a DCS would.

    A bad reading takes the last good value.
    """
    good = np.isfinite(values)
    last_good = np.maximum.accumulate(np.where(good, np.arange(len(values))[:, None], 0), axis=0)
    held = np.ma.masked_invalid(np.take_along_axis(values, last_good, axis=0))
    spread = held[training].std(axis=0)
    varying = np.ma.masked_less_equal(spread, 1e-12 * abs(held[training]).max(axis=0).filled(0))
    scaled: Floats = ((held - held[training].mean(axis=0)) / varying).filled(0.0)
    return scaled


def _fit(inputs: Floats, lab: Floats) -> LinearModel:
    """Fits PLS with the number of components that predicts contiguous folds best."""
    folds = np.array_split(np.arange(len(lab)), FOLDS)

    def error(components: int) -> float:
        """Returns the cross-validated sum of squared errors of PLS with so many components."""
        total = 0.0
        for fold in folds:
            model = fit_pls(np.delete(inputs, fold, 0), np.delete(lab, fold), components)
            total += float(np.sum((model.predict(inputs[fold]) - lab[fold]) ** 2))
        return total

    return fit_pls(inputs, lab, min(range(1, min(MAX_COMPONENTS, inputs.shape[1]) + 1), key=error))
