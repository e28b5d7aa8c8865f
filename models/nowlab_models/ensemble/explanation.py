"""Splits an estimate into what each tag and the lab contributed."""

from collections.abc import Mapping

import numpy as np

from nowlab_models.answers import Explanation
from nowlab_models.core.arrays import Floats
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.attribution import attribute, most_similar
from nowlab_models.ensemble.combination import Combination
from nowlab_models.ensemble.member import Query
from nowlab_models.ensemble.state import EnsembleState


def explain(
    spec: SensorSpec,
    state: EnsembleState,
    combination: Combination,
    predictions: Mapping[str, float],
    query: Query,
) -> Explanation:
    """Tags are measured from the library's mean. Drift and bias make up the lab correction."""
    library = state.library[state.library.trusted]
    total = sum(combination.weights[name] for name in predictions)
    weights = {name: combination.weights[name] / total for name in predictions}

    def without_drift(features: Floats) -> float:
        timeless = Query(features, np.inf)
        return sum(w * state.members[name].predict(timeless) for name, w in weights.items())

    baseline, contributions, uncorrected = attribute(
        lambda probes: np.array([without_drift(features) for features in probes]),
        query.features,
        library.features.mean(axis=0, dtype=float),
        spec.inputs,
        state.tuning.dynamics.column_tags,
    )
    lab_correction = combination.combine(predictions)[0] - uncorrected
    offsets = (library.features - query.features) * state.variance_model.kernel.weights
    similar = most_similar(library.labels, offsets)
    return Explanation(baseline, contributions, lab_correction, weights, similar)
