"""LLE-GFK as a scikit-learn regressor."""

from dataclasses import fields
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from nowlab_models.core.arrays import Floats
from nowlab_models.methods.lle_gfk.maths import LleGfk, LleGfkSettings, fit_lle_gfk


class LLEGFKRegressor(RegressorMixin, BaseEstimator):
    """LLE-GFK, with the parameters of `LleGfkSettings`.

    After `fit`, `graph_` says whether the neighbour graph joins the two modes. If it does not,
    the predictions for the target centre on the source's mean, whatever the true level.

    >>> import numpy as np
    >>> rows = np.random.default_rng(0).normal(size=(200, 4))
    >>> source, target = rows[:100], rows[100:] + 0.2
    >>> model = LLEGFKRegressor().fit(source, source.sum(axis=1), unlabeled=target)
    >>> model.score(target, target.sum(axis=1)) > 0.8
    True
    """

    model_: LleGfk

    def __init__(
        self,
        lle: bool = True,
        gfk: bool = True,
        neighbours: int = 40,
        dimension: int | None = None,
        components: int | None = None,
    ) -> None:
        self.lle = lle
        self.gfk = gfk
        self.neighbours = neighbours
        self.dimension = dimension
        self.components = components

    def fit(self, X: ArrayLike, y: ArrayLike, unlabeled: ArrayLike | None = None) -> Self:
        """Learns from source rows (n, m) with targets (n,), and the target mode's rows (u, m)."""
        x, targets = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2
        )
        pool = x[:0]
        if unlabeled is not None:
            pool = validate_data(self, unlabeled, reset=False, ensure_min_samples=0)
        settings = LleGfkSettings(**{f.name: getattr(self, f.name) for f in fields(LleGfkSettings)})
        self.model_ = fit_lle_gfk(x, targets.astype(np.float64), pool, settings)
        self.graph_ = self.model_.graph
        return self

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return self.model_.predict(validate_data(self, X, dtype=np.float64, reset=False))
