"""Says what the tags and the other results lead one to expect of each lab result."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import cho_solve

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.conditioning import cholesky_factor, leave_one_out
from nowlab_models.core.kernels import matern, squared_distances
from nowlab_models.core.warp import Warp
from nowlab_models.lab_evidence.filter import FAR
from nowlab_models.preprocessing.responses import lab_interval

CURVES, DRIFTS = (1.0, 30.0), (0.3, 3.0, 30.0)  # variances to try, beside a noise of 1
LINEAR = 100.0
DRIFT_RESULTS = 20  # over which a drift is forgotten
MOST_SET_ASIDE = 0.1  # of the results


@dataclass(frozen=True)
class Expectation:
    """The value expected of each lab result, given the tags and all the other sound results."""

    means: Floats
    stds: Floats  # in the target's unit, on the side on which the result lies


def expect(features: Floats, times: Floats, values: Floats, sound: Bools) -> Expectation:
    """Returns each result's expected value and std, given the tags and the other `sound` results.

    It fits a Gaussian process with a linear and a curved part in the z-scores (n, features), and a
    drift in time. Outliers are set aside from the fit, and no result helps to predict itself.
    """
    count = max(features.shape[1], 1)
    squares = squared_distances(features, features) / count
    parts = (
        LINEAR * (1 + features @ features.T / count),
        matern(squares, 2.0),
        np.exp(-np.abs(times[:, None] - times) / (DRIFT_RESULTS * lab_interval(times))),
    )
    kept = sound
    for _ in range(2):  # the first tuning takes the wrong results for noise
        warp, covariance = _tuned(parts, values, kept)
        z = warp.apply(values)
        kept = _without_far(covariance, z, sound)
    precision = np.asarray(np.linalg.inv(covariance[np.ix_(kept, kept)]), float)
    cross = covariance[:, kept]
    misses = z - cross @ (precision @ z[kept])
    variances = covariance.diagonal() - np.vecdot(cross @ precision, cross)
    misses[kept], variances[kept] = leave_one_out(precision, z[kept])
    scores = misses / np.sqrt(variances)
    usual = np.sqrt(np.mean(scores[kept] ** 2)) or 1e-6
    means = warp.undo(z - misses)
    stds = np.abs(values - means) / np.maximum(np.abs(scores), 1e-9) * usual
    return Expectation(means, np.maximum(stds, 1e-6 * (np.ptp(values) or 1.0)))


def _tuned(parts: tuple[Floats, ...], values: Floats, kept: Bools) -> tuple[Warp, Floats]:
    """Returns the target warp and covariance matrix that make the `kept` values likeliest.

    The warp is plain or logarithmic. The covariance is of all results, up to a scale. `parts` are
    the linear, curved and drift kernels, and the last two are weighted by each of CURVES and DRIFTS
    in turn.
    """
    y, cells = values[kept], np.ix_(kept, kept)
    best: list[tuple[float, Warp, Floats]] = []
    for curve, drift in product(CURVES, DRIFTS):
        covariance = parts[0] + curve * parts[1] + drift * parts[2] + np.eye(len(values))
        factor = cholesky_factor(covariance[cells])
        for warp in (Warp.plain(y), Warp.logarithmic(y)):
            z = warp.apply(y)
            slopes = 1 / warp.scale / (np.ones(len(y)) if warp.origin is None else y - warp.origin)
            cost = len(y) / 2 * np.log(z @ cho_solve((factor, True), z) + 1e-300)
            cost += np.log(factor.diagonal()).sum() - np.log(slopes).sum()
            best = [min([*best, (cost, warp, covariance)], key=lambda one: one[0])]
    return best[0][1:]


def _without_far(covariance: Floats, z: Floats, sound: Bools) -> Bools:
    """Marks the `sound` results that remain once the outliers are set aside.

    The one with the largest leave-one-out miss goes first, and the rest are scored again, since an
    outlier makes its neighbours seem wrong. At most MOST_SET_ASIDE of them go.
    """
    rows, kept = np.flatnonzero(sound), sound.copy()
    precision = np.linalg.inv(covariance[np.ix_(sound, sound)])
    for _ in range(int(MOST_SET_ASIDE * len(rows))):
        left = kept[rows]
        scores = np.abs(precision @ z[rows]) / np.sqrt(np.where(left, precision.diagonal(), np.inf))
        worst = int(scores.argmax())
        if scores[worst] <= FAR * np.quantile(scores[left], 0.68):
            break
        kept[rows[worst]] = False
        precision -= np.outer(precision[worst], precision[worst]) / precision[worst, worst]
    return kept
