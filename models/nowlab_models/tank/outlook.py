"""Passes the response to a step through the tank's lag."""

import numpy as np

from nowlab_models.answers import Outlook
from nowlab_models.core.arrays import Floats
from nowlab_models.preprocessing.future import MAX_MOMENTS

SETTLING_LAGS = 6.0  # after which 99.8% of a step has come through


def through_tank(stepped: Outlook, unchanged: Outlook, after: float, before: float) -> Outlook:
    """Returns the response to a step once it has passed through the tank's first-order lag.

    `stepped` and `unchanged` are the inner model's outlooks with and without the step, as if the
    contents were replaced at once. `after` and `before` are the residence times with and without
    the step.
    """
    end = max(*stepped.moments, *unchanged.moments) + SETTLING_LAGS * max(after, before)
    moments = end * np.linspace(0, 1, MAX_MOMENTS) ** 2
    values = _lagged(stepped, moments, after), _lagged(unchanged, moments, before)
    return Outlook(tuple(moments.tolist()), *values, stepped.settled)


def _lagged(outlook: Outlook, moments: Floats, lag: float) -> tuple[float, ...]:
    """Returns a step response at the times `moments`, after a first-order lag of `lag` seconds.

    Only the step's effect, the difference from `outlook.unchanged`, is lagged. The last time gets
    the full effect.
    """
    times, unchanged = np.array(outlook.moments), np.array(outlook.unchanged)
    rises = np.diff(np.array(outlook.values) - unchanged, prepend=0.0)
    passed = -np.expm1(-np.maximum(moments[:, None] - times, 0) / lag)
    passed[-1] = 1.0
    return tuple((np.interp(moments, times, unchanged) + passed @ rises).tolist())
