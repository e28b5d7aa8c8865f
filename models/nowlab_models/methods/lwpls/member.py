"""LW-PLS as a member of the ensemble."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.composition import TuningContext
from nowlab_models.ensemble.neighbours import AGEINGS, JustInTimeMember, Neighbours
from nowlab_models.methods.lwpls.maths import LwplsSettings, estimate_lwpls

# Each is tried with the best of those before it. The smoothest come first.
SHAPES = [{"phi": phi, "components": count} for phi in (4.0, 1.5, 0.6) for count in (4, 2, 8)]
DISTANCES = [{"distance": "plain"}, {"distance": "regression"}]
COUNTS = (400, 100, 40)


@dataclass(frozen=True)
class LwplsMember(JustInTimeMember):
    settings: LwplsSettings
    count: int  # of the neighbours that get a weight

    @property
    def params(self) -> dict[str, Any]:
        return asdict(self.settings) | {"neighbours": self.count, "ageing": self.ageing}

    def estimate(self, neighbours: Neighbours, point: Floats) -> float:
        x, y = neighbours.nearest(point, self.count, self.ageing)
        return estimate_lwpls(x, y, np.append(point, 0.0), self.settings).value


def tune_lwpls(context: TuningContext, fixed: Mapping[str, Any]) -> LwplsMember:
    first = LwplsSettings(**{"phi": 1.5, "components": 4, **fixed})
    best = context.best_of(
        LwplsMember(context.neighbours, one, first, COUNTS[0]) for one in AGEINGS
    )
    for points in (SHAPES, DISTANCES):
        grid = dict.fromkeys(replace(best.settings, **{**point, **fixed}) for point in points)
        best = context.best_of([replace(best, settings=one) for one in grid])
    counts = COUNTS if context.neighbours.archive else COUNTS[:1]
    return context.best_of([replace(best, count=count) for count in counts])
