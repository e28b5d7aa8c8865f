"""Records every member's answers in one replay, so that other stacks can be scored on them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from benchmarks.plants import Case
from nowlab_models.core.arrays import Floats
from nowlab_models.core.metrics import rms
from nowlab_models.ensemble.member import Query
from nowlab_models.ensemble.model import EnsembleModel
from nowlab_models.ensemble.stacking import stack_weights
from nowlab_models.registry import blueprint


@dataclass(frozen=True)
class Answers:
    """One model's members. Each pair is without their bias updates, and with them."""

    names: list[str]
    breadths: Floats  # (members,) what their prior weights are multiplied by
    logged: tuple[Floats, Floats]  # errors (results, members) in its prequential log
    errors: tuple[Floats, Floats]  # (rows, members) on the scored rows that it answered


def record(case: Case, dynamics: bool = True) -> list[Answers]:
    walk = case.walk(case.spec(dynamics=dynamics))
    return [member_errors(model, case, rows) for model, rows in walk]


def prior_weights(case: Case) -> dict[str, float]:
    return blueprint(case.spec()).composition.prior_weights


def stack_rmse(
    replay: list[Answers], priors: Mapping[str, float], learned: bool = True, biased: bool = True
) -> float:
    errors = []
    for one in replay:
        prior = np.array([priors.get(name, 0.0) for name in one.names]) * one.breadths
        used, weights = prior > 0, prior[prior > 0] / prior.sum()
        if learned:
            weights = stack_weights(one.logged[biased][:, used], weights)
        errors.append(one.errors[biased][:, used] @ weights)
    return rms(np.concatenate(errors))


def member_errors(model: EnsembleModel, case: Case, rows: np.ndarray) -> Answers:
    state, predictions = model.state, []
    dynamics, log = state.tuning.dynamics, state.log
    for lagged in (state.tuning.preprocessor.apply(case.rows, row) for row in rows):
        query = Query(dynamics.features(lagged.scores), lagged.time)
        governed = dynamics.examined.apply(lagged.scores) @ state.gain_fit.gains
        predictions.append([one.predict(query) + governed for one in state.members.values()])
    errors = np.array(predictions) + state.library.offset_at() - case.truth[rows, None]
    biases, logged = log.biases(), (log.predictions - log.targets[:, None])[log.trusted]
    return Answers(
        list(state.members),
        np.sqrt(np.maximum(list(state.breadths.values()), 1)),
        (logged, logged + biases.past[log.trusted]),
        (errors, errors + biases.now),
    )
