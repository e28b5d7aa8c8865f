"""Corrects each member's level from its recent errors, as far as that has been seen to help."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.prequential import PrequentialLog
from nowlab_models.preprocessing.responses import lab_interval

GAINS = (0.1, 0.3, 0.7)
DOUBT = 4.0  # results' worth of evidence that no correction is needed


@dataclass(frozen=True)
class Biases:
    now: Floats  # (members,) to add to what each says
    past: Floats  # (n, members) what would have been added at each row of the ledger
    gains: Floats  # (members,) the share of a new error that is applied


def learn_biases(log: PrequentialLog) -> Biases:
    errors = log.targets[:, None] - log.predictions
    # A result that comes in long after newer ones says nothing about the present level.
    timely = log.times >= np.maximum.accumulate(log.times) - 3 * lab_interval(log.times)
    counted = log.trusted & timely
    counts = np.r_[0, np.cumsum(counted)]
    known = counts[np.maximum(np.arange(len(log)) - log.withheld, 0)]
    start = np.zeros((1, errors.shape[1]))
    filtered = np.array(
        [lfilter([g], [1, g - 1], np.vstack([start, errors[counted]]), axis=0) for g in GAINS]
    )
    past, scored = filtered[:, known[counted]], errors[counted]
    agreement = (past * scored).sum(axis=1)
    power = (past**2).sum(axis=1) + DOUBT * (scored**2).mean(axis=0) + 1e-300
    shares = np.clip(agreement / power, 0, 1)
    best, members = (shares * agreement).argmax(axis=0), np.arange(errors.shape[1])
    chosen = (shares[:, None] * filtered)[best, :, members].T
    return Biases(chosen[-1], chosen[known], shares[best, members] * np.array(GAINS)[best])
