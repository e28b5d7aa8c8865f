"""Help-trained TSVR as a scikit-learn regressor."""

from dataclasses import fields, replace
from typing import Self

from numpy.typing import ArrayLike

from nowlab_models.methods.htsvr.help_training import Evaluation, HelpSettings, Strategy, help_train
from nowlab_models.methods.tsvr.estimator import TSVRRegressor


class HTSVRRegressor(TSVRRegressor):
    """Help-trained twin SVR: `TSVRRegressor` plus the parameters of `HelpSettings`.

    After `fit`, `pseudo_labels_` has the rows that it labeled, in the caller's units and
    keyed by position in `unlabeled`, and `stopped_` says why it stopped.

    >>> import numpy as np
    >>> x, unlabeled = np.linspace(0, 6, 20)[:, None], np.linspace(0.1, 5.9, 50)[:, None]
    >>> model = HTSVRRegressor(rounds=5).fit(x, np.sin(x[:, 0]), unlabeled=unlabeled)
    >>> len(model.pseudo_labels_), model.stopped_
    (5, 'rounds_done')
    >>> model.predict([[np.pi / 2]]).round(1)
    array([1.])
    """

    def __init__(
        self,
        width: float | None = None,
        ridge: float | None = None,
        penalty: float = 0.5,
        epsilon: float = 0.1,
        time_ordered: bool = False,
        seed: int = 0,
        rounds: int = 50,
        pool: int = 100,
        shortlist: int = 5,
        neighbours: int = 3,
        strategy: Strategy = "help",
        evaluation: Evaluation = "cheap",
    ) -> None:
        super().__init__(width, ridge, penalty, epsilon, time_ordered, seed)
        self.rounds = rounds
        self.pool = pool
        self.shortlist = shortlist
        self.neighbours = neighbours
        self.strategy = strategy
        self.evaluation = evaluation

    def fit(self, X: ArrayLike, y: ArrayLike, unlabeled: ArrayLike | None = None) -> Self:
        """Tunes on rows (n, m) and targets (n,), then learns from unlabeled rows (u, m)."""
        settings = HelpSettings(**{f.name: getattr(self, f.name) for f in fields(HelpSettings)})
        x, targets, pool = self._fit_scaling(X, y, unlabeled)
        trained = help_train(x, targets, pool, self._tuned(x, targets), settings)
        self.model_, self.stopped_ = trained.model, trained.stopped
        mean, scale = float(self.y_scaler_.mean), float(self.y_scaler_.scale)
        self.pseudo_labels_ = tuple(
            replace(
                row,
                inputs=self.x_scaler_.undo(row.inputs),
                value=row.value * scale + mean,
                gain=row.gain * scale,
                fit_error=row.fit_error * scale,
            )
            for row in trained.pseudo_labels
        )
        return self
