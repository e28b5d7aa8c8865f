"""How each method that a model serves is made from its members."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.bias import fit_biases
from nowlab_models.ensemble.composition import Composition
from nowlab_models.ensemble.intervals import ErrorRecord, Interval, calibrate
from nowlab_models.ensemble.lab_checks import UNSETTLED_RESULTS, Disagreement, find_disagreement
from nowlab_models.ensemble.prequential import LOG_ROWS, PrequentialLog
from nowlab_models.ensemble.stacking import stack_weights

SPOT_PRIOR = 2.0  # as if so many spot results had missed no more than the composites
COMPARED_RESULTS = 30  # compared with the last lab value; twice as many with a fallback member


@dataclass(frozen=True)
class Combination:
    """One served method: its members' weights and biases, its errors and its interval."""

    weights: dict[str, float]
    biases: dict[str, float]  # each member's correction from recent lab results
    bias_gain: float
    record: ErrorRecord
    interval: Interval
    behind_last_lab: bool
    disagreement: Disagreement | None
    spot_ratio: float = 1.0  # of the errors on spot results to those on all, which composites calm

    def combine(self, predictions: Mapping[str, float]) -> tuple[float, float]:
        """The weighted mean of the bias-corrected predictions, and their standard deviation."""
        total = sum(self.weights[name] for name in predictions)
        parts = [
            (self.weights[name] / total, predictions[name] + self.biases[name])
            for name in predictions
        ]
        value = sum(weight * part for weight, part in parts)
        return value, sqrt(sum(weight * (part - value) ** 2 for weight, part in parts))

    def scored_on(
        self, later: ErrorRecord, coverage: float, after_suspect: bool = False
    ) -> "Combination":
        """The same weights and biases, with the interval recalibrated on later errors too.

        What is usual stays as it was, or a version that is wrong for long would become the norm.
        """
        scored = _calibrated(
            self.weights, self.biases, self.bias_gain, self.record + later, coverage
        )
        usual = self.interval.usual_half_width
        misses = np.r_[self.interval.misses, later.errors / usual][-LOG_ROWS:]
        interval = replace(scored.interval, usual_half_width=usual, misses=misses)
        return replace(
            scored,
            interval=interval,
            disagreement=find_disagreement(misses, after_suspect),
            spot_ratio=self.spot_ratio,
        )


def fit_combinations(
    spec: SensorSpec,
    composition: Composition,
    names: list[str],
    log: PrequentialLog,
    offset: float = 0.0,
    composites: Collection[int] = (),
) -> dict[str, Combination]:
    """For each served method. `names` are the members, in the order of the log's columns.

    `offset` is the level shift that holds now, and `composites` are the keys of such results.
    """
    biases, scored = fit_biases(log), log[log.trusted]
    predictions = scored.predictions + biases.past[log.trusted]
    now = dict(zip(names, (biases.now + offset).tolist(), strict=True))
    combinations, after_suspect = {}, not log.trusted[-UNSETTLED_RESULTS:].all()
    for method in composition.served:
        weights = _weights(method, composition, names, predictions - scored.targets[:, None])
        values = predictions @ weights
        member_stds = np.sqrt((predictions - values[:, None]) ** 2 @ weights)
        record = ErrorRecord(values, scored.targets, scored.gp_stds, member_stds, scored.last_lab)
        named = {name: float(w) for name, w in zip(names, weights, strict=True) if w > 0}
        combinations[method] = _calibrated(
            named, now, float(biases.gains @ weights), record, spec.coverage, after_suspect
        )
        if len(composites):
            spots = ~np.isin(scored.keys, list(composites))
            ratio = _spot_ratio(combinations[method].interval.misses, spots)
            combinations[method] = replace(combinations[method], spot_ratio=ratio)
    return combinations


def _spot_ratio(misses: Floats, spots: Bools) -> float:
    """An estimate is of the present, where an error that a composite averages out is whole."""
    squares = misses**2 / (np.mean(misses**2) or 1.0)
    return sqrt(max((squares[spots].sum() + SPOT_PRIOR) / (spots.sum() + SPOT_PRIOR), 1.0))


def _calibrated(
    weights: dict[str, float],
    biases: dict[str, float],
    gain: float,
    record: ErrorRecord,
    coverage: float,
    after_suspect: bool = False,
) -> Combination:
    interval = calibrate(record, coverage)
    disagreement = find_disagreement(interval.misses, after_suspect)
    return Combination(weights, biases, gain, record, interval, _is_behind(record), disagreement)


def _is_behind(record: ErrorRecord) -> bool:
    """Whether its recent absolute errors exceed those of the last lab value.

    The excess must be both significant (1.3 standard errors) and large enough to matter.
    """
    ours = np.abs(record.errors[-COMPARED_RESULTS:])
    excess = ours - np.abs(record.last_lab_errors[-COMPARED_RESULTS:])
    chance = 1.3 * excess.std() / np.sqrt(len(excess))
    negligible = max(0.25 * np.abs(record.errors).mean(), 0.05 * record.gp_stds.min())
    return bool(excess.mean() > max(chance, negligible))


def _weights(method: str, composition: Composition, names: list[str], errors: Floats) -> Floats:
    """One weight a member, from their errors (results, members)."""
    in_use = {name: _member_in_use(name, composition, names, errors) for name in names}
    if not (composition.stacked and method == composition.served[0]):
        return np.array([name == in_use[method] for name in names], float)
    priors = {in_use[name]: w for name, w in composition.prior_weights.items() if name in in_use}
    prior = np.array([priors.get(name, 0.0) for name in names])
    used, weights = prior > 0, np.zeros(len(names))
    weights[used] = stack_weights(errors[:, used], prior[used] / prior.sum())
    return weights


def _member_in_use(name: str, composition: Composition, names: list[str], errors: Floats) -> str:
    """The member itself, or its fallback if that has had the smaller recent errors."""
    fallback = composition.fallbacks.get(name, name)
    squares = np.sum(errors[-2 * COMPARED_RESULTS :] ** 2, axis=0)
    worse = squares[names.index(name)] > 1.001 * squares[names.index(fallback)]
    return fallback if worse else name
