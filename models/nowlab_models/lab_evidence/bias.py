"""The bias update: corrects an estimate by a moving average of its recent errors."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.core.smoothing import smoothed

# Chosen on the replay cases and the closed loop (docs/accuracy.md).
GAINS = (0.3, 0.1, 0.7)  # of the exponential filters that are tried; ties go to the first
PRIOR_RESULTS = 4.0  # the expected share weighs as much as so many results


@dataclass(frozen=True)
class Biases:
    """What to add to each of k estimates."""

    now: Floats  # (k,)
    past: Floats  # (n, k) when each result was drawn
    gains: Floats  # (k,) the share of a new error that is applied


def follow_bias(errors: Floats, counted: Bools, withheld: Ints, expected_share: float) -> Biases:
    """Returns the bias of each of k estimates, by the filter that would have helped it most.

    A filter is b += gain (error - b), for each of GAINS. Only a share of b is applied, from 0 to 1:
    the ridge regression, about `expected_share`, of each error on the b known when it was drawn.
    `errors` (n, k) are the lab less each estimate, and only the `counted` move the bias. `withheld`
    (n,) says how many results just before each were still in the lab when it was drawn.
    """
    known = np.r_[0, np.cumsum(counted)][np.maximum(np.arange(len(errors)) - withheld, 0)]
    start, scored = np.zeros((1, errors.shape[1])), errors[counted]
    filtered = np.array([smoothed(np.vstack([start, scored]), gain) for gain in GAINS])
    past = filtered[:, known[counted]]
    prior = PRIOR_RESULTS * (scored**2).sum(axis=0) / max(len(scored), 1) + 1e-300
    agreement = (past * scored).sum(axis=1) + prior * expected_share
    power = (past**2).sum(axis=1) + prior
    shares = np.clip(agreement / power, 0, 1)
    best = (shares * (2 * agreement - shares * power)).argmax(axis=0)
    columns = np.arange(errors.shape[1])
    chosen = (shares[:, None] * filtered)[best, :, columns].T
    return Biases(chosen[-1], chosen[known], shares[best, columns] * np.array(GAINS)[best])
