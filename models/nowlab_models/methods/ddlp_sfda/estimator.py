"""DDLP-SFDA as a scikit-learn classifier."""

from dataclasses import fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.scaling import Scaler
from nowlab_models.methods.ddlp_sfda.maths import FaultModel, FaultSettings, Views, train
from nowlab_models.methods.ddlp_sfda.screening import screen


class DDLPSFDAClassifier(ClassifierMixin, BaseEstimator):
    """Classifies independent rows from a few labels, with the parameters of `FaultSettings`.

    With `screened`, unlabeled rows that fit no class stay out of the training, and
    `admitted_` says which of them were used.

    >>> import numpy as np
    >>> normal, leak = np.random.default_rng(0).normal(size=(2, 60, 2))
    >>> leak += 8
    >>> x, y = np.vstack([normal[:5], leak[:5]]), ["normal"] * 5 + ["leak"] * 5
    >>> model = DDLPSFDAClassifier().fit(x, y, unlabeled=np.vstack([normal[5:], leak[5:]]))
    >>> model.predict([[0, 0], [8, 8]]).tolist()
    ['normal', 'leak']
    >>> model.is_unknown([[8, 8], [-20, 20]]).tolist()
    [False, True]
    """

    model_: FaultModel

    def __init__(
        self,
        neighbours: int = 7,
        alpha: float = 0.5,
        beta: float = 0.5,
        dimension: int = 4,
        width: float | None = None,
        omega: float = 0.98,
        rank: int | None = None,
        refinements: int = 20,
        tails: float | None = 4.0,
        screened: bool = True,
    ) -> None:
        self.neighbours = neighbours
        self.alpha = alpha
        self.beta = beta
        self.dimension = dimension
        self.width = width
        self.omega = omega
        self.rank = rank
        self.refinements = refinements
        self.tails = tails
        self.screened = screened

    def fit(self, X: ArrayLike, y: ArrayLike, unlabeled: ArrayLike | None = None) -> Self:
        """Learns from rows (n, m) with classes (n,), and from unlabeled rows (u, m)."""
        x, names = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(names)
        self.classes_, classes = np.unique(names, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y holds one class; label rows of at least two")
        if unlabeled is not None:
            x = np.vstack([x, validate_data(self, unlabeled, reset=False, ensure_min_samples=0)])
        self.scaler_ = Scaler.fit(x)
        rows = Views.plain(self.scaler_.apply(x))
        settings = FaultSettings(**{f.name: getattr(self, f.name) for f in fields(FaultSettings)})
        admitted = np.ones(len(rows), dtype=bool)
        if self.screened:
            admitted = screen(rows, classes, settings).admitted
        self.admitted_ = admitted[len(classes) :]
        self.model_ = train(rows[admitted], classes, settings)
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Returns the class probabilities (n, classes), in the order of `classes_`."""
        rows = self._views(X)
        return self.model_.probabilities(rows)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Returns the likeliest class, also for rows that `is_unknown` flags."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def is_unknown(self, X: ArrayLike) -> Bools:
        """Marks the rows that do not fit even their likeliest class."""
        rows = self._views(X)
        return self.model_.novelty_score(rows, self.model_.probabilities(rows).argmax(axis=1)) > 1

    def _views(self, X: ArrayLike) -> Views:
        """Validates and scales rows, and returns them in the form that the classifier takes."""
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return Views.plain(self.scaler_.apply(rows))
