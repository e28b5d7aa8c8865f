"""How each method that a model serves is made from its members."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np
from numpy.typing import ArrayLike

from nowlab_models.core.arrays import Floats
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.composition import Composition
from nowlab_models.ensemble.prequential import PrequentialLog
from nowlab_models.ensemble.stacking import stack_weights
from nowlab_models.lab_evidence.evidence import WATCHED_RESULTS, LabEvidence, weigh_errors
from nowlab_models.lab_evidence.intervals import ErrorRecord

SPOT_PRIOR = 2.0  # as if so many spot results had missed no more than the composites
COMPARED_RESULTS = 60  # on which a member is compared with its fallback


@dataclass(frozen=True)
class Combination:
    """One served method: its members' weights and biases, its errors and its interval."""

    weights: dict[str, float]
    biases: dict[str, float]  # each member's correction from recent lab results
    bias_gain: float
    evidence: LabEvidence
    spot_ratio: float  # of the errors on spot results to those on all, which composites calm

    def combine(self, predictions: Mapping[str, float]) -> tuple[float, float]:
        """Returns the members' bias-corrected predictions as (weighted mean, weighted std).

        The weights are scaled to sum to 1 over the members that are in `predictions`.
        """
        total = sum(self.weights[name] for name in predictions)
        parts = [
            (self.weights[name] / total, predictions[name] + self.biases[name])
            for name in predictions
        ]
        value = sum(weight * part for weight, part in parts)
        return value, sqrt(sum(weight * (part - value) ** 2 for weight, part in parts))


def fit_combinations(
    spec: SensorSpec,
    composition: Composition,
    breadths: Mapping[str, float],
    log: PrequentialLog,
    offset: float = 0.0,
    sister_errors: ArrayLike = (),
) -> dict[str, Combination]:
    """Returns each served method's weights, biases and interval, from the members' logged errors.

    `breadths` give each member's count of training rows as a multiple of the library's, in the
    order of the log's columns. More rows raise a member's prior weight. `offset` is the sum of the
    level shifts up to now. `sister_errors` say what error is usual while the sensor is young.
    """
    biases, combinations, names = log.biases(), {}, list(breadths)
    priors = {
        name: weight * sqrt(max(breadths[name], 1))
        for name, weight in composition.prior_weights.items()
        if name in breadths
    }
    composition = replace(composition, prior_weights=priors)
    predictions = log.predictions + biases.past
    errors = (predictions - log.targets[:, None])[log.trusted]
    now = dict(zip(names, (biases.now + offset).tolist(), strict=True))
    for method in composition.served:
        weights = _weights(method, composition, names, errors)
        by_row = np.tile(weights, (len(log), 1))
        # What was usual before a fault must not be rewritten by the weights that the fault brings.
        if (earlier := int(log.trusted[:-WATCHED_RESULTS].sum())) > 0:
            by_row[:-WATCHED_RESULTS] = _weights(method, composition, names, errors[:earlier])
        values = np.vecdot(predictions, by_row)
        member_stds = np.sqrt(np.vecdot((predictions - values[:, None]) ** 2, by_row))
        columns = values, log.targets, log.gp_stds, member_stds, log.last_lab
        record = ErrorRecord(log.labels, log.trusted, *columns)
        evidence = weigh_errors(spec, record, sister_errors=sister_errors)
        named = {name: float(w) for name, w in zip(names, weights, strict=True) if w > 0}
        gain = float(biases.gains @ weights)
        combinations[method] = Combination(named, now, gain, evidence, _spot_ratio(evidence))
    return combinations


def _spot_ratio(evidence: LabEvidence) -> float:
    """Returns how many times larger the errors are on spot results than on all, and at least 1.

    A composite averages errors out, but an estimate is of one moment, as a spot result is. So the
    interval is widened by this ratio.
    """
    record = evidence.record[evidence.record.scored]
    squares, spots = (record.errors / evidence.interval.stds(record)) ** 2, record.labels.spans == 0
    squares /= squares.mean() or 1.0
    return sqrt(max((squares[spots].sum() + SPOT_PRIOR) / (spots.sum() + SPOT_PRIOR), 1.0))


def _weights(method: str, composition: Composition, names: list[str], errors: Floats) -> Floats:
    """Returns the weight of each member in `method`, from the errors (results, members).

    A stacked method weighs all members that have a prior weight. Any other method gives weight 1 to
    the member of its name. Either way, a fallback that has done better takes its member's place.
    """
    in_use = {name: _member_in_use(name, composition, names, errors) for name in names}
    if not (composition.stacked and method == composition.served[0]):
        return np.array([name == in_use[method] for name in names], float)
    priors = {in_use[name]: w for name, w in composition.prior_weights.items()}
    prior = np.array([priors.get(name, 0.0) for name in names])
    used, weights = prior > 0, np.zeros(len(names))
    weights[used] = stack_weights(errors[:, used], prior[used] / prior.sum())
    return weights


def _member_in_use(name: str, composition: Composition, names: list[str], errors: Floats) -> str:
    """Returns `name`, or the name of that member's fallback if its recent errors are smaller.

    A fallback is the same member without pseudo-labels.
    """
    fallback = composition.fallbacks.get(name, name)
    squares = np.sum(errors[-COMPARED_RESULTS:] ** 2, axis=0)
    worse = squares[names.index(name)] > 1.001 * squares[names.index(fallback)]
    return fallback if worse else name
