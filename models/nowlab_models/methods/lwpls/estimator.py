"""LW-PLS as a scikit-learn regressor."""

from typing import Self

from numpy.typing import ArrayLike

from nowlab_models.core.arrays import Floats
from nowlab_models.core.estimator import ScaledRegressor
from nowlab_models.methods.lwpls.maths import Distance, LwplsSettings, Weighting, predict_lwpls


class LWPLSRegressor(ScaledRegressor):
    """Locally weighted PLS. The parameters are those of `LwplsSettings`.

    A local model follows a curve that one linear model could not:

    >>> import numpy as np
    >>> x = np.linspace(-2, 2, 81)[:, None]
    >>> model = LWPLSRegressor(components=1, phi=0.1).fit(x, x[:, 0] ** 2)
    >>> model.predict([[-1.0], [0.0], [1.0]]).round(1)
    array([1., 0., 1.])
    """

    def __init__(
        self,
        components: int = 3,
        phi: float = 0.4,
        distance: Distance = "plain",
        power: float = 2.0,
        weighting: Weighting = "exponential",
    ) -> None:
        self.components = components
        self.phi = phi
        self.distance = distance
        self.power = power
        self.weighting = weighting

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Scales and stores rows (n, m) and targets (n,).

        Each prediction fits its own local model.
        """
        self.settings_ = LwplsSettings(**self.get_params())
        self.rows_, self.targets_, _ = self._fit_scaling(X, y, ddof=1)
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Returns an estimate for each row, each from its own locally weighted PLS fit."""
        queries = self._scale_queries(X)
        scaled = predict_lwpls(self.rows_, self.targets_, queries, self.settings_)
        return self.y_scaler_.undo(scaled)
