"""The probability that a lab result drawn now would lie outside the product's specification."""

from math import fsum

from scipy.special import stdtr, stdtrit

from nowlab_models.answers import Estimate
from nowlab_models.data import SensorSpec

# Of Student's t, whose tails fit the errors on the replay cases better than a normal's.
DEGREES_OF_FREEDOM = 4.0


def off_spec(estimate: Estimate, spec: SensorSpec) -> float | None:
    """Returns the probability that a lab result drawn now would lie outside the spec limits.

    It returns None if the estimate has no value or no spec limits. The error is taken to have the t
    distribution that gives the estimate's interval its coverage.
    """
    if estimate.value is None or estimate.spec_limits is None:
        return None
    low, high = estimate.spec_limits
    quantile = float(stdtrit(DEGREES_OF_FREEDOM, 0.5 + spec.coverage / 2))
    scale = max(estimate.half_width / quantile, 1e-150)
    # Nothing lies beyond a physical limit, however near it the estimate is.
    margins = [estimate.value - low] * (low > spec.target.low)
    margins += [high - estimate.value] * (high < spec.target.high)
    return min(fsum(float(stdtr(DEGREES_OF_FREEDOM, -one / scale)) for one in margins), 1.0)
