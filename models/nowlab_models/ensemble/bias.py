"""The bias update: corrects each member by a moving average of its recent errors."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.core.smoothing import smoothed
from nowlab_models.ensemble.prequential import PrequentialLog
from nowlab_models.preprocessing.responses import lab_interval

# Chosen on the replay cases (docs/accuracy.md).
GAINS = (0.1, 0.3, 0.7)  # of the exponential filters that are tried
PRIOR_RESULTS = 4.0  # shrinks the update towards none, as so many results without bias would


@dataclass(frozen=True)
class Biases:
    now: Floats  # (members,) to add to each one's prediction
    past: Floats  # (n, members) what would have been added at each row of the log
    gains: Floats  # (members,) the share of a new error that is applied


def fit_biases(log: PrequentialLog) -> Biases:
    """For each member, the filter and the share of it that would have cut its errors most.

    A filter is b += gain (error - b). Its share, from 0 to 1, is the ridge regression of each error
    on the b that was known when that sample was drawn.
    """
    errors = log.targets[:, None] - log.predictions
    # A result that comes in long after newer ones says nothing about the present bias.
    timely = log.times >= np.maximum.accumulate(log.times) - 3 * lab_interval(log.times)
    counted = log.trusted & timely
    counts = np.r_[0, np.cumsum(counted)]
    known = counts[np.maximum(np.arange(len(log)) - log.withheld, 0)]
    start = np.zeros((1, errors.shape[1]))
    filtered = np.array([smoothed(np.vstack([start, errors[counted]]), g) for g in GAINS])
    past, scored = filtered[:, known[counted]], errors[counted]
    agreement = (past * scored).sum(axis=1)
    power = (past**2).sum(axis=1) + PRIOR_RESULTS * (scored**2).mean(axis=0) + 1e-300
    shares = np.clip(agreement / power, 0, 1)
    best, members = (shares * agreement).argmax(axis=0), np.arange(errors.shape[1])
    chosen = (shares[:, None] * filtered)[best, :, members].T
    return Biases(chosen[-1], chosen[known], shares[best, members] * np.array(GAINS)[best])
