"""Weighs the members by the errors that they made before each result arrived."""

import numpy as np
from scipy.optimize import nnls

from nowlab_models.core.arrays import Floats

# Chosen on the replay cases (docs/accuracy.md).
FORGETTING = 0.97  # an error's weight shrinks by this factor with each result
PRIOR_RESULTS = 150.0  # how firmly the weights are held to the prior, in results
WILD_MISS = 6.0  # in median misses; larger ones count for less
MERIT_POWER = 3.0  # a prior weight is multiplied by (least loss / own loss) to this power
MERIT_RESULTS = 20  # with fewer results, that power is reduced in proportion


def stack_weights(errors: Floats, prior: Floats) -> Floats:
    """Returns the members' weights in the stack, fitted to errors (n, members), oldest first.

    The weights are not negative and sum to 1, and recent errors count most. Least squares alone is
    noisy when the members' errors are alike, so the fit is drawn to the `prior` weights, which are
    first tilted towards the members that did best on their own.
    """
    errors = errors / (np.abs(errors).max() or 1.0)
    magnitudes = np.sqrt(errors**2 @ prior) + 1e-12
    memory = FORGETTING ** np.arange(len(errors))[::-1]
    memory *= np.minimum(1, WILD_MISS * np.median(magnitudes) / magnitudes)
    losses = memory @ errors**2 + 1e-24
    prior = prior * (losses.min() / losses) ** (MERIT_POWER * min(1, len(errors) / MERIT_RESULTS))
    prior = prior / prior.sum()
    typical = np.sqrt(np.average((errors @ prior) ** 2, weights=memory)) + 1e-9
    pull, tight = np.sqrt(PRIOR_RESULTS), 1e3
    fit = errors * np.sqrt(memory)[:, None] / typical
    matrix = np.vstack([fit, pull * np.eye(len(prior)), np.full(len(prior), tight)])
    weights, _ = nnls(matrix, np.r_[np.zeros(len(errors)), pull * prior, tight], maxiter=1000)
    return np.asarray(weights / weights.sum())
