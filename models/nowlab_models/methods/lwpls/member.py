"""LW-PLS as a member of the ensemble."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.composition import TuningContext
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.ensemble.projection import Space
from nowlab_models.methods.lwpls.maths import LwplsSettings, estimate_lwpls

LWPLS_GRID = [
    {"components": components, "phi": phi, "distance": distance}
    for distance in ("plain", "regression")
    for phi in (4.0, 1.5, 0.6)
    for components in (2, 4, 8)
]


@dataclass(frozen=True)
class LwplsMember(Member):
    space: Space
    settings: LwplsSettings
    points: Floats = field(default_factory=lambda: np.empty(0))
    targets: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def params(self) -> dict[str, Any]:
        return asdict(self.settings)

    def predict(self, query: Query) -> float:
        return self._estimate(self.points, self.targets, self.space.points(query.features))

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        x, y = self.space.points(library.features), library.targets
        return np.array([self._estimate(x[s.visible], y[s.visible], x[s.row]) for s in steps])

    def fitted(self, library: Library) -> "LwplsMember":
        trusted = library[library.trusted]
        return replace(self, points=self.space.points(trusted.features), targets=trusted.targets)

    def _estimate(self, x: Floats, y: Floats, point: Floats) -> float:
        return estimate_lwpls(x, y, point, self.settings).value


def tune_lwpls(context: TuningContext, fixed: Mapping[str, Any]) -> LwplsMember:
    grid = dict.fromkeys(LwplsSettings(**{**point, **fixed}) for point in LWPLS_GRID)
    return context.best_of(LwplsMember(context.space, settings) for settings in grid)
