"""What is believed of gains before the lab results are seen. Gains are per standard deviation."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import lsq_linear

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.gains.posterior import (
    LIKELY_DISTURBANCES,
    GainPrior,
    Observations,
    Posterior,
    fit_posterior,
)

# In standard deviations of the target. Under control, effects cancel and exceed its own spread.
WIDE = 3.0
RELEVANCE_ROUNDS = 5
# Of each gain's prior variance. Without it, one of two inputs that move together takes all.
POOLED = 0.2
# The share of an error that the moves made in answer to it take away: a tuned loop's range.
LOOP_GAIN, LOOP_GAIN_STD = 0.5, 0.25
# In standard deviations of the target: how far an estimate's gain may be from its plain slope.
ESTIMATE_STD = 0.05


def wide_stds(rows: Observations) -> Floats:
    """Returns a weak prior's standard deviation for each gain: WIDE times the target's std."""
    spread = max(float(rows.y.std()), 1e-6 * float(np.abs(rows.y).max())) or 1.0
    return np.full(rows.x.shape[1], WIDE * spread)


def relevance_stds(rows: Observations, disturbances: Floats, exempt: Bools) -> Floats:
    """Returns each gain's prior standard deviation, fitted by EM so that irrelevant gains shrink.

    Each round sets a gain's prior variance to its posterior mean square, mixed with the mean over
    all gains. The `exempt` inputs keep a wide prior.
    """
    wide = wide_stds(rows)
    stds = np.where(exempt, wide, wide / WIDE / np.sqrt(max(len(wide), 1)))
    for turn in range(RELEVANCE_ROUNDS):
        posterior = fit_posterior(rows, GainPrior.about_zero(stds), disturbances)
        own = posterior.gains**2 + posterior.stds**2
        stds = np.where(exempt, wide, np.sqrt((1 - POOLED) * own + POOLED * own.mean()))
        if turn == 1:
            disturbances = posterior.likeliest(LIKELY_DISTURBANCES)
    return stds


def with_feedback(prior: GainPrior, reactions: Floats) -> GainPrior:
    """Returns the prior conditioned on feedback moves removing LOOP_GAIN of each lab error.

    `reactions` are each input's move for one unit of error, so reactions . gains is near
    -LOOP_GAIN. If they are all 0, the prior is unchanged.
    """
    return prior.given(reactions, -LOOP_GAIN, LOOP_GAIN_STD) if reactions.any() else prior


def with_estimates(prior: GainPrior, rows: Observations, estimated: Bools) -> GainPrior:
    """Returns the prior with the `estimated` inputs' gains tied to their least-squares slopes.

    Such an input is itself an estimate. The tags that it is made from could explain the same, but
    with many more gains to find.
    """
    tags, x = np.flatnonzero(estimated), rows.x[:, estimated]
    slopes = np.linalg.lstsq(x - x.mean(axis=0), rows.y - rows.y.mean())[0]
    for tag, slope in zip(tags.tolist(), slopes.tolist(), strict=True):
        std = ESTIMATE_STD * wide_stds(rows)[tag] / WIDE
        prior = prior.given(np.eye(len(prior.mean))[tag], slope, std)
    return prior


def with_ranges(prior: GainPrior, bounds: Floats) -> GainPrior:
    """Returns the prior with each gain that has both bounds (2, inputs) drawn towards their middle.

    The bounds count as a measurement with the mean and variance of a uniform distribution.
    """
    for tag in np.flatnonzero(np.isfinite(bounds).all(axis=0)).tolist():
        low, high = bounds[:, tag]
        prior = prior.given(np.eye(len(prior.mean))[tag], (low + high) / 2, (high - low) / 12**0.5)
    return prior


def bounded_mode(posterior: Posterior, bounds: Floats) -> Floats:
    """Returns the likeliest gains within the bounds (2, inputs), for a normal posterior."""
    gains = np.clip(posterior.gains, *bounds)
    free = (bounds[0] < bounds[1]) & (posterior.stds > 0)
    if (gains == posterior.gains)[free].all():
        return np.asarray(gains)
    mean, stds = posterior.gains[free], posterior.stds[free]
    correlation = posterior.covariance[np.ix_(free, free)] / np.outer(stds, stds)
    identity = np.eye(len(mean))
    factor = np.linalg.cholesky(correlation + 1e-9 * identity)
    whitener = solve_triangular(factor, identity, lower=True)
    found = lsq_linear(whitener, 0 * mean, tuple((bounds[:, free] - mean) / stds), "bvls")
    gains[free] = mean + stds * found.x
    return np.asarray(np.clip(gains, *bounds))
