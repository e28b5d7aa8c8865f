"""The error that an unknown gain can cause when its input leaves what the lab has seen.

The bias takes up a wrong gain's effect at the operating point of the last few results, so only the
way from there counts.
"""

from dataclasses import dataclass, replace

import numpy as np

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.smoothing import smoothed
from nowlab_models.gains.posterior import Observations, Posterior
from nowlab_models.preprocessing.responses import lab_interval

UNSETTLED_STD = 0.5  # of its gain: the least doubt about a handle whose gain is not settled
USUAL_QUANTILE = 0.95
SLOWEST_BIAS = 0.1  # the least gain that the bias is taken to have


@dataclass(frozen=True)
class GainRisk:
    """The estimate error that unidentified gains can cause, as a function of the inputs."""

    covariance: Floats  # (inputs, inputs) of the gains, as far as the unknown ones cause it
    reference: Floats  # (inputs,) a moving average of the responses at lab samples
    follows: float  # the gain of that average, which is the bias's own
    usual: float  # a high quantile of `variance` at past lab samples

    def variance(self, responses: Floats) -> float:
        """Returns the error variance that unidentified gains cause at these delayed inputs.

        It grows with the distance from `reference`, the inputs' average at recent lab samples.
        """
        way = responses - self.reference
        return max(float(way @ self.covariance @ way), 0.0)

    def excess(self, responses: Floats) -> float:
        """Returns how far the error variance at these inputs exceeds its usual level, or 0."""
        return max(self.variance(responses) - self.usual, 0.0)

    def culprit(self, responses: Floats) -> int:
        """Returns the index of the input that adds most to the error variance at `responses`."""
        way = responses - self.reference
        return int(np.argmax(way * (self.covariance @ way)))

    def after(self, responses: Floats) -> "GainRisk":
        """Returns a copy with `reference` moved towards the inputs of one more lab result."""
        return replace(self, reference=self.reference + self.follows * (responses - self.reference))


def assess_risk(
    rows: Observations,
    posterior: Posterior,
    unknown: Bools,
    unsettled: Bools,
    alone: Posterior,
    bounds: Floats,
) -> GainRisk:
    """Returns a GainRisk: the error variance that the `unknown` gains cause, and its usual level.

    `unsettled` marks the inputs whose gain is hidden by feedback control. Each gets a standard
    deviation of at least UNSETTLED_STD times its gain. That minimum shrinks as far as the prior and
    the bounds have narrowed `posterior`, compared with `alone`, the posterior from the data only.
    """
    across = posterior.covariance[unknown]
    covariance = across.T @ np.linalg.pinv(across[:, unknown], hermitian=True) @ across
    error, follows = posterior.innovations(lab_interval(rows.times))
    least = np.maximum(UNSETTLED_STD * np.abs(posterior.gains), error)
    least *= np.minimum(posterior.stds / alone.stds, 1.0)
    least = np.minimum(least, np.ptp(bounds, axis=0) / 12**0.5)
    for tag in np.flatnonzero(unsettled & (np.diag(covariance) > 0)).tolist():
        tied = covariance[tag] / covariance[tag, tag]
        covariance += max(least[tag] ** 2 - covariance[tag, tag], 0.0) * np.outer(tied, tied)
    follows = max(follows, SLOWEST_BIAS)
    averages = rows.x[0] + smoothed(rows.x - rows.x[0], follows)
    ways = rows.x[1:] - averages[:-1]
    usual = np.quantile(((ways @ covariance) * ways).sum(axis=1), USUAL_QUANTILE)
    return GainRisk(covariance, averages[-1], follows, max(float(usual), 0.0))
