"""One method's number for given inputs, before its interval and its status."""

from contextlib import suppress
from dataclasses import dataclass
from math import isfinite

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.combination import Combination
from nowlab_models.ensemble.member import Query
from nowlab_models.ensemble.state import EnsembleState


@dataclass(frozen=True)
class EnsembleOutput:
    """value = the members' weighted mean, with their biases, + the governed inputs' effect."""

    query: Query
    responses: Floats  # of the gain model's inputs
    predictions: dict[str, float]  # of the members that gave one
    timeless: dict[str, float]  # the same, without what recent results say about drift
    value: float  # NaN if none did
    member_std: float


def output_for(
    state: EnsembleState, combination: Combination, scores: Floats, time: float
) -> EnsembleOutput:
    """Returns the members' predictions and their combined value, for one sample at `time`.

    `scores` (lags, tags) are the sample's z-scores.
    """
    dynamics = state.tuning.dynamics
    query = Query(dynamics.features(scores), time)
    return output_at(state, combination, query, dynamics.examined.apply(scores))


def output_at(
    state: EnsembleState, combination: Combination, query: Query, responses: Floats
) -> EnsembleOutput:
    """Returns the members' predictions for a query, and their combined value.

    The value includes the governed inputs' effect. A member that fails is left out. `responses` are
    the gain model's inputs after their delays.
    """
    predictions, timeless = {}, {}
    for name in combination.weights:
        with suppress(ArithmeticError, ValueError):
            both = state.members[name].predict_and_timeless(query)
            if isfinite(both[0]):
                predictions[name], timeless[name] = both
    value, member_std = combination.combine(predictions) if predictions else (np.nan, np.nan)
    value += float(responses @ state.gain_fit.gains)
    return EnsembleOutput(query, responses, predictions, timeless, value, member_std)


def settled_output(
    state: EnsembleState, combination: Combination, scores: Floats
) -> EnsembleOutput:
    """Returns the output once the inputs have stood still at z-scores (tags,) for all lags.

    The drift and bias are those at the time of the last lab sample.
    """
    lags = len(state.tuning.preprocessor.grid.lags)
    return output_for(state, combination, np.tile(scores, (lags, 1)), state.last_drawn)


def unbiased(state: EnsembleState, combination: Combination, output: EnsembleOutput) -> float:
    """Returns the output's value without the lab's corrections: biases, level shifts and drift."""
    weights = combination.weights
    total = sum(weights[name] for name in output.timeless)
    value = sum(weights[name] * one for name, one in output.timeless.items())
    return value / total + float(output.responses @ state.gain_fit.gains)
