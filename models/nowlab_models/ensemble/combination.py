"""How each method that a model serves is made from its members."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import sqrt

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.bias import learn_biases
from nowlab_models.ensemble.intervals import ErrorRecord, Interval, calibrate
from nowlab_models.ensemble.prequential import PrequentialLog
from nowlab_models.ensemble.stacking import stack_weights
from nowlab_models.params import served_methods

PRIOR_WEIGHTS = {
    "drift_gp": 3.0,
    "log_gp": 3.0,
    "static_gp": 2.0,
    "linear_gp": 1.5,
    "lwpls": 0.5,
    "ssejitgpr": 0.5,
    "tsvr": 0.25,
    "htsvr": 0.25,
    "lab_level": 0.25,
    "transferred": 4.0,
}
JUDGED_RESULTS = 30


@dataclass(frozen=True)
class Combination:
    weights: dict[str, float]
    levels: dict[str, float]  # each member's correction from recent lab results
    level_gain: float
    record: ErrorRecord
    interval: Interval
    behind_last_lab: bool

    def combine(self, predictions: Mapping[str, float]) -> tuple[float, float]:
        """The estimate from the members that answered, and their scatter about it."""
        total = sum(self.weights[name] for name in predictions)
        parts = [
            (self.weights[name] / total, predictions[name] + self.levels[name])
            for name in predictions
        ]
        value = sum(weight * part for weight, part in parts)
        return value, sqrt(sum(weight * (part - value) ** 2 for weight, part in parts))

    def scored_on(self, later: ErrorRecord, coverage: float) -> "Combination":
        return _blend(self.weights, self.levels, self.level_gain, self.record + later, coverage)


def learn_combinations(
    spec: SensorSpec, names: list[str], log: PrequentialLog
) -> dict[str, Combination]:
    levels, scored = learn_biases(log), log[log.trusted]
    predictions = scored.predictions + levels.past[log.trusted]
    now = dict(zip(names, levels.now.tolist(), strict=True))
    combinations = {}
    for method in served_methods(spec.method):
        weights = _weights(method, names, predictions - scored.targets[:, None])
        values = predictions @ weights
        scatters = np.sqrt((predictions - values[:, None]) ** 2 @ weights)
        record = ErrorRecord(values, scored.targets, scored.spreads, scatters, scored.last_lab)
        named = {name: float(w) for name, w in zip(names, weights, strict=True) if w > 0}
        combinations[method] = _blend(
            named, now, float(levels.gains @ weights), record, spec.coverage
        )
    return combinations


def _blend(
    weights: dict[str, float],
    levels: dict[str, float],
    gain: float,
    record: ErrorRecord,
    coverage: float,
) -> Combination:
    return Combination(
        weights, levels, gain, record, calibrate(record, coverage), _is_behind(record)
    )


def _is_behind(record: ErrorRecord) -> bool:
    """Whether it has lately missed by more than the last lab value, beyond chance and trifles."""
    ours = np.abs(record.errors[-JUDGED_RESULTS:])
    excess = ours - np.abs(record.last_lab_errors[-JUDGED_RESULTS:])
    chance = 1.3 * excess.std() / np.sqrt(len(excess))
    trifle = max(0.25 * np.abs(record.errors).mean(), 0.05 * record.spreads.min())
    return bool(excess.mean() > max(chance, trifle))


def _weights(method: str, names: list[str], errors: Floats) -> Floats:
    harmful = "htsvr" in names and _pseudo_labels_harm(names, errors)
    twin, other_twin = ("tsvr", "htsvr") if harmful else ("htsvr", "tsvr")
    if method != "auto":
        return np.array([name == (twin if method == "htsvr" else method) for name in names], float)
    used = [index for index, name in enumerate(names) if name != other_twin]
    prior = np.array([PRIOR_WEIGHTS[names[index]] for index in used])
    weights = np.zeros(len(names))
    weights[used] = stack_weights(errors[:, used], prior / prior.sum())
    return weights


def _pseudo_labels_harm(names: list[str], errors: Floats) -> bool:
    squares = np.sum(errors[-2 * JUDGED_RESULTS :] ** 2, axis=0)
    return bool(squares[names.index("htsvr")] > 1.001 * squares[names.index("tsvr")])
