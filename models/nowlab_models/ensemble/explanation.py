"""Splits an estimate into what each tag and the lab contributed."""

from collections.abc import Mapping

import numpy as np

from nowlab_models.answers import Explanation
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.combination import Combination
from nowlab_models.ensemble.member import Query
from nowlab_models.ensemble.state import EnsembleState

SIMILAR_ROWS = 5


def explain(
    spec: SensorSpec,
    state: EnsembleState,
    combination: Combination,
    predictions: Mapping[str, float],
    query: Query,
) -> Explanation:
    """Each tag is credited with the mean of adding it first and adding it last."""
    library, tags = state.library[state.library.trusted], state.tuning.dynamics.column_tags
    average = library.features.mean(axis=0, dtype=float)

    total = sum(combination.weights[name] for name in predictions)
    weights = {name: combination.weights[name] / total for name in predictions}

    def with_only(columns: np.ndarray) -> float:
        timeless = Query(np.where(columns, query.features, average), np.inf)
        return sum(w * state.members[name].predict(timeless) for name, w in weights.items())

    baseline, whole = with_only(tags < 0), with_only(tags >= 0)
    credits = np.array(
        [
            (with_only(tags == tag) - baseline + whole - with_only(tags != tag)) / 2
            for tag in range(len(spec.inputs))
        ]
    )
    sizes = np.abs(credits) + 1e-300
    credits += (whole - baseline - credits.sum()) * sizes / sizes.sum()  # what they do jointly
    gaps = np.square((library.features - query.features) * state.variance_model.kernel.weights).sum(
        axis=1
    )
    similar = library.labels[np.argsort(gaps, kind="stable")[:SIMILAR_ROWS]]
    return Explanation(
        baseline=baseline,
        contributions=dict(zip((tag.name for tag in spec.inputs), credits.tolist(), strict=True)),
        lab_correction=combination.combine(predictions)[0] - whole,
        members=weights,
        similar=tuple(zip(similar.drawn.tolist(), similar.values.tolist(), strict=True)),
    )
