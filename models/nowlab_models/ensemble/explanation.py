"""Splits an estimate into what each tag and the lab contributed."""

import numpy as np

from nowlab_models.answers import Explanation
from nowlab_models.core.arrays import Floats
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble.attribution import attribute, most_similar
from nowlab_models.ensemble.combination import Combination
from nowlab_models.ensemble.member import Query
from nowlab_models.ensemble.output import EnsembleOutput
from nowlab_models.ensemble.state import EnsembleState


def explain(
    spec: SensorSpec,
    state: EnsembleState,
    combination: Combination,
    output: EnsembleOutput,
    value: float,
) -> Explanation:
    """Splits `value` into a baseline, each tag's contribution, and the lab's correction.

    The baseline is the output at the library's mean inputs. The correction is what the tags leave
    unexplained: drift and bias. The explanation also has the members' weights and the most similar
    lab results.
    """
    library, query, predictions = (
        state.library[state.library.trusted],
        output.query,
        output.predictions,
    )
    total = sum(combination.weights[name] for name in predictions)
    weights = {name: combination.weights[name] / total for name in predictions}

    def without_drift(features: Floats) -> float:
        """Returns the members' weighted prediction for `features`, with no drift or bias."""
        timeless = Query(features, np.inf)
        return sum(w * state.members[name].predict(timeless) for name, w in weights.items())

    baseline, contributions, uncorrected = attribute(
        lambda probes: np.array([without_drift(features) for features in probes]),
        query.features,
        library.features.mean(axis=0, dtype=float),
        spec.inputs,
        state.tuning.dynamics.column_tags,
    )
    gains, usual = state.gain_fit.gains, library.responses.mean(axis=0)
    for tag, effect in zip(
        state.tuning.gain_model.tags, gains * (output.responses - usual), strict=True
    ):
        contributions[spec.inputs[tag].name] += float(effect)
    baseline += float(gains @ usual)
    lab_correction = value - uncorrected - float(gains @ output.responses)
    offsets = (library.features - query.features) * state.variance_model.kernel.weights
    similar = most_similar(library.labels[library.own], offsets[library.own])
    return Explanation(baseline, contributions, lab_correction, weights, similar)
