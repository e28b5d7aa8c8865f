"""SSEJITGPR as a scikit-learn regressor."""

from typing import Self

from numpy.typing import ArrayLike

from nowlab_models.core.arrays import Floats
from nowlab_models.core.estimator import ScaledRegressor
from nowlab_models.core.gp import fit_matern
from nowlab_models.core.kernels import Matern
from nowlab_models.core.similarity import SIMILARITIES, Similarity
from nowlab_models.methods.ssejitgpr.maths import (
    Scoring,
    SsejitgprSettings,
    build_library,
    predict_ssejitgpr,
)


class SSEJITGPRRegressor(ScaledRegressor):
    """Semi-supervised ensemble just-in-time GPR, with the parameters of `SsejitgprSettings`.

    `kernel` is in z-scored units. By default it maximises the likelihood of the real labels.

    >>> import numpy as np
    >>> rows = np.random.default_rng(0).uniform(-1, 1, (200, 3))
    >>> x, unlabeled = rows[:60], rows[60:]
    >>> model = SSEJITGPRRegressor().fit(x, x[:, 0] + x[:, 1] ** 2, unlabeled=unlabeled)
    >>> means, variances = model.predict_distribution([[0.25, 0.5, 0.0], [5.0, 5.0, 5.0]])
    >>> print(f"{means[0]:.1f}")
    0.5
    >>> bool(variances[1] > variances[0])  # it is less sure far from the data
    True
    """

    def __init__(
        self,
        neighbours: int = 10,
        similarities: tuple[Similarity, ...] = SIMILARITIES,
        power: float = 2.0,
        rounds: int = 30,
        per_round: int = 2,
        candidates: int = 100,
        candidate_similarity: Similarity = "euclidean",
        scoring: Scoring = "query",
        kernel: Matern | None = None,
    ) -> None:
        self.neighbours = neighbours
        self.similarities = similarities
        self.power = power
        self.rounds = rounds
        self.per_round = per_round
        self.candidates = candidates
        self.candidate_similarity = candidate_similarity
        self.scoring = scoring
        self.kernel = kernel

    def fit(self, X: ArrayLike, y: ArrayLike, unlabeled: ArrayLike | None = None) -> Self:
        """Stores rows (n, m), targets (n,) and unlabeled rows (u, m), and fits the kernel."""
        parameters = self.get_params()
        kernel = parameters.pop("kernel")
        self.settings_ = SsejitgprSettings(**parameters)
        x, targets, pool = self._fit_scaling(X, y, unlabeled)
        self.library_ = build_library(x, targets, pool, kernel or fit_matern(x, targets))
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Returns the predictive mean for each row, without its variance."""
        return self.predict_distribution(X)[0]

    def predict_distribution(self, X: ArrayLike) -> tuple[Floats, Floats]:
        """Returns means (k,) and variances (k,). `interval_factor` calibrates the variances."""
        queries = self._scale_queries(X)
        means, variances = predict_ssejitgpr(self.library_, queries, self.settings_)
        return self.y_scaler_.undo(means), variances * self.y_scaler_.scale**2
