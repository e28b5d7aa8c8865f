"""What a model will read later, if the inputs are stepped now and then stand still."""

from dataclasses import replace

import numpy as np

from nowlab_models.contract import NotApplicableError
from nowlab_models.core.arrays import Floats
from nowlab_models.preprocessing.lag_grid import LagGrid
from nowlab_models.preprocessing.preprocessor import LaggedInputs, Preprocessor

MAX_MOMENTS = 48  # of a response; each costs two estimates


def moments(grid: LagGrid) -> Floats:
    """Returns the times, in seconds from now, at which to show a step response.

    They are up to MAX_MOMENTS of the grid's lags, from 0 to the longest, when all has settled.
    """
    return np.asarray(
        grid.lags[np.unique(np.linspace(0, len(grid.lags) - 1, MAX_MOMENTS).astype(int))]
    )


def pace(preprocessor: Preprocessor, lagged: LaggedInputs, changes: Floats) -> float:
    """Returns the throughput after the steps `changes` (tags,), as a multiple of the usual one.

    Dead times and lags pass that many times faster. With no throughput input, it is 1. Raises
    NotApplicableError if the steps would stop the flow.
    """
    if (flow := preprocessor.spec.flow_column) is None:
        return 1.0
    profile = preprocessor.profile
    later = lagged.scores[0, flow] * profile.scale[flow] + profile.centre[flow] + changes[flow]
    if later <= 0:
        raise NotApplicableError("After this step nothing would flow to the sample point.")
    return float(later / preprocessor.usual_flow)


def stepped(
    preprocessor: Preprocessor, lagged: LaggedInputs, changes: Floats, after: float
) -> LaggedInputs:
    """Returns the lagged inputs as they will be `after` seconds past the steps `changes` (tags,).

    The past moves back by that time, and the lags since the step get the present readings plus the
    steps, which are in engineering units.
    """
    lags, limits = preprocessor.grid.lags, preprocessor.score_limits
    place = np.interp(lags - after, lags, np.arange(len(lags)))
    newer, share = place.astype(int), (place % 1)[:, None]
    older = np.minimum(newer + 1, len(lags) - 1)
    scores = (1 - share) * lagged.scores[newer] + share * lagged.scores[older]
    scores[lags <= after * (1 + 1e-9)] += changes / preprocessor.profile.scale
    return replace(lagged, scores=np.clip(scores, -limits, limits), raw=lagged.raw + changes)
