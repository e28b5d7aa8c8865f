"""Looks for a tag whose flow sets the pace of the dead times."""

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.responses import drift_whitener

# Set by judgement, and checked on the replay cases and by `benchmarks.generated.sample_point`.
FEWEST_RESULTS, MOST_RESULTS = 30, 100
CANDIDATES = 24  # at most: the tags that vary most for their size
LEAST_VARIATION = 0.05  # of its mean; a steadier flow hardly moves a dead time
DELAYED_TAGS = 4
CLEARLY_BETTER = 0.6  # of the squared error


def find_throughput(
    preprocessor: Preprocessor,
    shares: Floats,
    lagged_inputs: Floats,
    rows: Ints,
    times: Floats,
    y: Floats,
) -> int | None:
    """Returns the index of a tag that seems to be the throughput, or None.

    For each tag that might be a flow, the most important tags are delayed by flow passed in place
    of time. The best is returned if that cuts the squared error to under CLEARLY_BETTER of what it
    was.

    `shares` (tags,) are the tags' importance. `rows` pick from `lagged_inputs` (n, lags, tags) the
    results `y` that were drawn at `times`.
    """
    profile, lags = preprocessor.profile, preprocessor.grid.lags
    if preprocessor.grid.paced or len(lags) < 2 or len(y) < FEWEST_RESULTS:
        return None
    variations = profile.scale / np.where(profile.centre > profile.scale, profile.centre, np.inf)
    flows = np.argsort(-variations, kind="stable")[:CANDIDATES]
    flows = flows[variations[flows] > LEAST_VARIATION].tolist()
    if not flows:
        return None
    whitener = drift_whitener(times, y)
    inputs = lagged_inputs[:, :, np.argsort(-shares, kind="stable")[:DELAYED_TAGS]][rows]
    errors = {}
    for tag in flows:
        paces = 1 + variations[tag] * lagged_inputs[rows, :, tag]
        errors[tag] = _unexplained(whitener, _by_flow(lags, paces, inputs), y)
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < CLEARLY_BETTER * _unexplained(whitener, inputs, y) else None


def _by_flow(lags: Floats, paces: Floats, inputs: Floats) -> Floats:
    """Resamples z-scores (n, lags, tags) so that their lags count flow passed, and not time.

    `paces` (n, lags) are the flows at those lags, as multiples of the usual one.
    """
    means = (paces[:, 1:] + paces[:, :-1]).clip(min=1e-9) / 2
    passed = np.cumsum(np.pad(means * np.diff(lags), ((0, 0), (1, 0))), axis=1)
    places = np.array([np.interp(lags, one, np.arange(len(lags))) for one in passed])[:, :, None]
    newer = places.astype(int)
    ends = (
        np.take_along_axis(inputs, one, 1) for one in (newer, (newer + 1).clip(max=len(lags) - 1))
    )
    return np.asarray(next(ends) * (1 - places % 1) + next(ends) * (places % 1))


def _unexplained(whitener: Floats, inputs: Floats, y: Floats) -> float:
    """Returns the residual sum of squares of y, after greedy regression on a few lagged inputs.

    `whitener` is applied to both first, to remove drift.
    """
    columns = whitener @ np.column_stack([np.ones(len(y)), inputs.reshape(len(y), -1)])
    left, best = whitener @ y, 0
    for _ in range(1 + min(2 * inputs.shape[2], len(y) // 8)):
        unit = columns[:, best] / (np.linalg.norm(columns[:, best]) + 1e-300)
        columns, left = columns - np.outer(unit, unit @ columns), left - unit * (unit @ left)
        best = int(np.argmax((left @ columns) ** 2 / (np.square(columns).sum(axis=0) + 1e-6)))
    return float(left @ left)
