"""LW-PLS as a member of the ensemble."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.composition import TuningContext
from nowlab_models.ensemble.neighbours import AGEINGS, JustInTimeMember, Neighbours
from nowlab_models.methods.lwpls.maths import LwplsSettings, estimate_lwpls

# The first adds most to the stack on the replay cases, and the last suits a curved plant.
SHAPES: list[dict[str, Any]] = [
    {"phi": 0.6, "components": 4, "distance": "regression"},
    {"phi": 4.0, "components": 2},
    {"phi": 4.0, "components": 8},
    {"phi": 1.5, "components": 8},
    {"phi": 0.6, "components": 4},
]
COUNTS = (400, 100, 40)


@dataclass(frozen=True)
class LwplsMember(JustInTimeMember):
    settings: LwplsSettings
    count: int  # of the neighbours that get a weight

    @property
    def params(self) -> dict[str, Any]:
        """Returns the LW-PLS settings, the number of neighbours and the ageing."""
        return asdict(self.settings) | {"neighbours": self.count, "ageing": self.ageing}

    def estimate(self, neighbours: Neighbours, point: Floats) -> float:
        """Returns the LW-PLS estimate at `point`, from its `count` nearest labeled rows."""
        x, y = neighbours.nearest(point, self.count, self.ageing)
        return estimate_lwpls(x, y, np.append(point, 0.0), self.settings).value


def tune_lwpls(context: TuningContext, fixed: Mapping[str, Any]) -> LwplsMember:
    """Returns the LW-PLS member with the least error, keeping the user's `fixed` settings.

    It chooses how much a row's age adds to its distance, then the settings, then how many
    neighbours to use.
    """
    grid = list(dict.fromkeys(LwplsSettings(**{**point, **fixed}) for point in SHAPES))

    def on(neighbours: Neighbours) -> LwplsMember:
        """Returns the LW-PLS member with the least error, given these candidate neighbour rows."""
        best = context.best_of(LwplsMember(neighbours, one, grid[0], COUNTS[0]) for one in AGEINGS)
        best = context.best_of([best, *(replace(best, settings=one) for one in grid[1:])])
        counts = COUNTS[1:] if neighbours.archive else ()
        return context.best_of([best, *(replace(best, count=count) for count in counts)])

    return context.just_in_time(on)
