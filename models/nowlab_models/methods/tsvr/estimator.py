"""TSVR as a scikit-learn regressor."""

from dataclasses import replace
from typing import Self

from numpy.typing import ArrayLike

from nowlab_models.core.arrays import Floats
from nowlab_models.core.estimator import ScaledRegressor
from nowlab_models.methods.tsvr.maths import TsvrModel, TsvrSettings, fit_tsvr
from nowlab_models.methods.tsvr.tuning import RIDGES, forward_splits, shuffled_splits, tune_tsvr


class TSVRRegressor(ScaledRegressor):
    """Twin SVR, with the parameters of `TsvrSettings` in z-scored units.

    A width or ridge of None is cross-validated: on shuffled folds, or with `time_ordered`
    on later rows from earlier ones.

    >>> import numpy as np
    >>> x = np.linspace(0, 6, 40)[:, None]
    >>> model = TSVRRegressor().fit(x, np.sin(x[:, 0]))
    >>> model.predict([[np.pi / 2], [3 * np.pi / 2]]).round(1)
    array([ 1., -1.])
    """

    model_: TsvrModel

    def __init__(
        self,
        width: float | None = None,
        ridge: float | None = None,
        penalty: float = 0.5,
        epsilon: float = 0.1,
        time_ordered: bool = False,
        seed: int = 0,
    ) -> None:
        self.width = width
        self.ridge = ridge
        self.penalty = penalty
        self.epsilon = epsilon
        self.time_ordered = time_ordered
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Tunes and fits on rows (n, m) and targets (n,)."""
        x, targets, _ = self._fit_scaling(X, y)
        self.model_ = fit_tsvr(x, targets, self._tuned(x, targets))
        return self

    def predict(self, X: ArrayLike) -> Floats:
        queries = self._scale_queries(X)
        return self.y_scaler_.undo(self.model_.predict(queries))

    def _tuned(self, x: Floats, y: Floats) -> TsvrSettings:
        """Returns the settings, with any width or ridge of None chosen by cross-validation."""
        base = TsvrSettings(penalty=self.penalty, epsilon=self.epsilon)
        if self.width is not None and self.ridge is not None:
            return replace(base, width=self.width, ridge=self.ridge)
        rows = len(y)
        splits = forward_splits(rows) if self.time_ordered else shuffled_splits(rows, 5, self.seed)
        widths = None if self.width is None else [self.width]
        ridges = RIDGES if self.ridge is None else [self.ridge]
        return tune_tsvr(x, y, splits, base, widths, ridges).settings
