"""Whether a row fits a class at all. Class probabilities cannot say: they always sum to 1."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.methods.ddlp_sfda.sfda import Scatter, class_scatter
from nowlab_models.preprocessing.imputation import conditional_mean

SINGLE_LIMIT = 5.0**2  # for one column, given the others
SMALL_CLASS = 4.0  # a class of about this many rows shows nothing of its correlations
BLOCKS = 4
WANDER_QUANTILE = 0.95
WANDER_MARGIN = 1.5
DRIFT_REACH = 3.0  # times the drift seen so far
FEWEST_WANDER_ROWS = 100


@dataclass(frozen=True)
class ClassBounds:
    """A normal distribution for each of c classes over s columns, with limits on distance."""

    means: Floats  # (c, s)
    precisions: Floats  # (c, s, s)
    joint_limit: float
    tolerance: float = 1.0  # widens both limits

    def novelty_score(self, rows: Floats, label: int) -> Floats:
        """Returns each row's distance from the class, scaled so that above 1 is outside it.

        Most faults break the relation of a few tags to the rest. A distance over all tags
        dilutes that, so each tag is also compared with what the others imply for it.
        """
        offsets = rows - self.means[label]
        precision = self.precisions[label]
        pulls = offsets @ precision
        single = (pulls**2 / precision.diagonal()).max(axis=1)
        joint = (pulls * offsets).sum(axis=1)
        novelty_score: Floats = np.maximum(single / SINGLE_LIMIT, joint / self.joint_limit)
        return novelty_score / self.tolerance

    def complete(self, row: Floats, missing: Bools) -> Floats:
        """Returns a copy of the row for each class, as (c, s), with `missing` columns imputed.

        Each copy gets that class's conditional mean, given the other columns.
        """
        completed = row[None].repeat(len(self.means), axis=0)
        if not missing.any():
            return completed
        implied = conditional_mean((row - self.means)[:, None], missing, self.precisions)[:, 0]
        completed[:, missing] = self.means[:, missing] + implied
        return completed


def fit_bounds(scatter: Scatter, floor: float) -> ClassBounds:
    """Returns each class's normal distribution and distance limit, for detecting novel rows.

    Small classes' correlations are shrunk. `floor` is added to every variance, so that a constant
    tag may move a little.
    """
    size = scatter.means.shape[1]
    shrinkage = (SMALL_CLASS / (SMALL_CLASS + scatter.counts))[:, None, None]
    covariances = scatter.shrunk
    covariances += shrinkage * (covariances * np.eye(size) - covariances) + floor * np.eye(size)
    # Estimated covariances and plant noise both have heavier tails than chi-square assumes.
    joint_limit = max(SINGLE_LIMIT, 1.5 * float(chdtri(size, 0.001)))
    return ClassBounds(scatter.means, _inverse(covariances), joint_limit)


def widen_for_drift(bounds: ClassBounds, healthy: Floats, floor: float) -> ClassBounds:
    """Returns the class bounds widened by the drift in the `healthy` rows, given in time order.

    A plant that has drifted will drift further, mostly in the same directions, and that is no
    fault. With fewer than FEWEST_WANDER_ROWS rows, the bounds are unchanged.
    """
    if len(healthy) < FEWEST_WANDER_ROWS:
        return bounds
    blocks = np.array_split(np.arange(len(healthy)), BLOCKS)
    moves = np.array([healthy[block].mean(axis=0) for block in blocks]) - healthy.mean(axis=0)
    covariances = np.linalg.inv(bounds.precisions) + DRIFT_REACH**2 * moves.T @ moves / BLOCKS
    scores = np.hstack([_held_out_scores(healthy, block, floor) for block in blocks])
    tolerance = max(1.0, WANDER_MARGIN * float(np.quantile(scores, WANDER_QUANTILE)))
    return replace(bounds, precisions=_inverse(covariances), tolerance=tolerance)


def _held_out_scores(rows: Floats, block: Ints, floor: float) -> Floats:
    """Returns the novelty of one block of rows, against bounds that are fitted to the rest."""
    rest = np.delete(rows, block, axis=0)
    return fit_bounds(class_scatter(rest, np.ones((len(rest), 1))), floor).novelty_score(
        rows[block], 0
    )


def _inverse(covariances: Floats) -> Floats:
    return np.asarray(np.linalg.inv(covariances), dtype=float)
