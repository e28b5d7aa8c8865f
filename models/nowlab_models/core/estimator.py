"""What the scikit-learn regressors share: validation and scaling."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.scaling import BoundingBox, Scaler


class ScaledRegressor(RegressorMixin, BaseEstimator):
    """Z-scores inputs and targets, so that subclasses only call the array functions."""

    def outside_history(self, X: ArrayLike) -> Bools:
        """Marks the readings in `X` (n, m) outside the range of the labeled training rows.

        The prediction for a row with such a reading is an extrapolation.
        """
        rows = self._scale_queries(X)
        return self.envelope_.outside(rows)

    def _fit_scaling(
        self, X: ArrayLike, y: ArrayLike, unlabeled: ArrayLike | None = None, ddof: int = 0
    ) -> tuple[Floats, Floats, Floats]:
        """Fits and stores the scalers, and returns z-scored inputs, targets and unlabeled rows.

        It validates the arrays first, and also stores the range of the labeled inputs.
        """
        x, targets = validate_data(self, X, y, dtype=np.float64, order="C", y_numeric=True)
        targets, pool = targets.astype(np.float64), x[:0]
        if unlabeled is not None:
            pool = validate_data(
                self, unlabeled, dtype=np.float64, reset=False, ensure_min_samples=0
            )
        self.x_scaler_ = Scaler.fit(np.vstack([x, pool]), ddof)
        self.y_scaler_ = Scaler.fit(targets, ddof)
        x = self.x_scaler_.apply(x)
        self.envelope_ = BoundingBox.fit(x)
        return x, self.y_scaler_.apply(targets), self.x_scaler_.apply(pool)

    def _scale_queries(self, X: ArrayLike) -> Floats:
        """Validates the rows to predict for, and returns them z-scored. Raises if unfitted."""
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float64, order="C", reset=False)
        return self.x_scaler_.apply(rows)
