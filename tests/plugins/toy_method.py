"""A whole method in one file: ridge regression on the ensemble's features."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from nowlab_models.ensemble.composition import MemberSpec
from nowlab_models.ensemble.member import Member
from nowlab_models.ensemble.projection import Space
from nowlab_models.method import Method


@dataclass(frozen=True)
class ToyParams:
    ridge: Annotated[float, Field(gt=0)] = 0.01


@dataclass(frozen=True)
class RidgeMember(Member):
    space: Space
    ridge: float
    slopes: np.ndarray | None = None
    intercept: float = 0.0

    @property
    def params(self):
        return {"ridge": self.ridge}

    def predict(self, query):
        return self._at(query.features)

    def predict_steps(self, library, steps):
        return np.array([self._on(library[s.visible])._at(library.features[s.row]) for s in steps])

    def fitted(self, library):
        return self._on(library[library.trusted])

    def _at(self, features):
        return float(self.space.points(features) @ self.slopes + self.intercept)

    def _on(self, rows):
        x, y = self.space.points(rows.features), rows.targets
        centred = x - x.mean(axis=0)
        gram = centred.T @ centred + self.ridge * np.eye(x.shape[1])
        slopes = np.linalg.solve(gram, centred.T @ (y - y.mean()))
        return replace(self, slopes=slopes, intercept=float(y.mean() - x.mean(axis=0) @ slopes))


def tune(context, fixed):
    ridges = [fixed["ridge"]] if "ridge" in fixed else [1.0, 0.1, 0.01]
    return context.best_of(RidgeMember(context.space, ridge) for ridge in ridges)


METHOD = Method("toy", "ridge regression", params=ToyParams, members=(MemberSpec("toy", tune),))
