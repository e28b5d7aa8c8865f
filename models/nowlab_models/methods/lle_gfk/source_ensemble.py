"""What a labeled mode says about another: several source models, and how they may be wrong.

The result is a prior for the target mode, y = offset + mean(x) + basis(x)·w with w ~ N(0, I).
The basis spans the members' disagreement, their common gain and a free slope for each tag, so
a handful of target results can pick among the members and correct them.
"""

from dataclasses import dataclass
from math import hypot

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.core.metrics import rms
from nowlab_models.core.scaling import Scaler
from nowlab_models.methods.lle_gfk.maths import FOLDS, LleGfk, cross_validated_pls
from nowlab_models.preprocessing.profile import SCORE_LIMIT

# Chosen on the cases of `benchmarks.transfer_accuracy`.
RIDGES = 10.0 ** np.arange(-3, 1.1, 0.5)  # penalties to try, for each row of z-scores
SHRUNK = 10.0  # times the best ridge: slopes that suit the source are too bold for another mode
GAIN_STD = 0.3  # the prior std of the members' common gain, about 1
SLOPE_STD = 0.4  # that of the free slopes together, in stds of the source's results
LINEAR_MEMBERS = ("ridge", "shrunk_ridge", "pls")


@dataclass(frozen=True)
class SourceEnsemble:
    """Two ridge regressions, PLS and LLE-GFK, all fitted on the source."""

    embedded: LleGfk
    scaler: Scaler  # centred on the target
    slopes: Floats  # (tags, linear members)
    embedded_mean: float  # over the target's rows
    weights: Floats  # of the linear members, then of the embedded one
    source_mean: float
    source_spread: float
    source_error: float  # the best member's cross-validated RMSE
    blind_std: float  # of an estimate's error, before any result has shown the target's level

    def scores(self, rows: Floats) -> Floats:
        """Returns the rows as clipped z-scores, centred on the target mode's mean."""
        return np.clip(self.scaler.apply(rows), -SCORE_LIMIT, SCORE_LIMIT)

    def prior(self, rows: Floats) -> tuple[Floats, Floats]:
        """Returns the source models' weighted mean (n,), up to an offset, and an error basis.

        Each column of the basis (n, b) is one way in which that mean may be wrong, scaled to its
        prior standard deviation.
        """
        scores = self.scores(rows)
        members = np.zeros((len(rows), len(self.weights)))
        members[:, :-1] = scores @ self.slopes
        if self.weights[-1]:
            members[:, -1] = self.embedded.predict(rows) - self.embedded_mean
        mean = members @ self.weights
        disagreement = (members - mean[:, None]) * np.sqrt(self.weights)
        free = scores * (SLOPE_STD * self.source_spread / np.sqrt(scores.shape[1]))
        return mean, np.column_stack([disagreement, GAIN_STD * mean, free])


def fit_source_ensemble(
    source: Floats, y: Floats, target: Floats, embedded: LleGfk
) -> SourceEnsemble:
    """Fits two ridge regressions and PLS to the source, and combines them with `embedded`.

    `source` (n, tags) is in time order, with values `y` (n,). `target` is the new mode's rows (u,
    tags), and `embedded` is the fitted LLE-GFK model.
    """
    own = Scaler.fit(source)
    scores = own.apply(source)
    ridge, ridge_error = _cross_validated_ridge(scores, y)
    pls = cross_validated_pls(scores, y)[0]
    slopes = np.column_stack(
        [
            _ridge_slopes(scores, y, ridge),
            _ridge_slopes(scores, y, SHRUNK * ridge),
            pls.coefficients,
        ]
    )
    # A tag that moves more in the target than it ever did in the source is not extrapolated.
    spreads = np.maximum(np.where(np.ptp(source, axis=0) > 0, own.scale, 0), target.std(axis=0))
    moves = spreads > 1e-12 * np.abs(target.mean(axis=0))
    scaler = Scaler(target.mean(axis=0), np.where(moves, spreads, np.inf))
    overlap = _overlap(own, target, embedded)
    spread = float(y.std()) or 0.01 * abs(float(y[0])) or 1.0
    shift = float(own.apply(target).mean(axis=0) @ slopes[:, 1])
    error = min(ridge_error, embedded.source_error) if overlap else ridge_error
    return SourceEnsemble(
        embedded,
        scaler,
        slopes,
        float(embedded.predict(target).mean()),
        np.r_[np.full(slopes.shape[1], (1 - overlap) / slopes.shape[1]), overlap],
        float(y.mean()),
        spread,
        max(error, 1e-3 * spread),
        hypot(embedded.source_error, 0.5 * spread if overlap else hypot(spread, shift)),
    )


def _overlap(source: Scaler, target: Floats, embedded: LleGfk) -> float:
    """Returns the LLE-GFK model's weight in the ensemble, by how much the two modes overlap.

    The weight is from 0 to 0.7. Without a neighbour graph, only the modes' means are compared.
    """
    if embedded.graph is None:
        return 0.25 * (float(np.abs(source.apply(target).mean(axis=0)).max()) < 3)
    return 0.7 * embedded.graph.reached if embedded.graph.reached >= 0.25 else 0.0


def _ridge_slopes(x: Floats, y: Floats, ridge: float) -> Floats:
    """Returns the coefficients of a ridge regression, with a penalty of `ridge` for each row."""
    from sklearn.linear_model import Ridge  # late, since it takes seconds to import

    return np.asarray(Ridge(ridge * len(y)).fit(x, y).coef_)


def _cross_validated_ridge(x: Floats, y: Floats) -> tuple[float, float]:
    """Returns the penalty in RIDGES with the least RMSE on contiguous folds, and that RMSE.

    One fit tries all penalties, each on its own copy of y.
    """
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import cross_val_predict

    copies, training_rows = np.tile(y[:, None], len(RIDGES)), len(y) * (1 - 1 / FOLDS)
    predictions = cross_val_predict(Ridge(RIDGES * training_rows), x, copies, cv=FOLDS)
    errors = [rms(column - y) for column in predictions.T]
    return float(RIDGES[np.argmin(errors)]), min(errors)
