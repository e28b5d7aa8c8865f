"""SSEJITGPR as a member of the ensemble."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.gp import fit_matern
from nowlab_models.core.kernels import Matern
from nowlab_models.core.warp import Warp
from nowlab_models.ensemble.composition import TuningContext
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.ensemble.projection import Space
from nowlab_models.methods.ssejitgpr.maths import (
    GpLibrary,
    SsejitgprSettings,
    build_library,
    estimate_ssejitgpr,
)

# Fewer pseudo-labels than the published 60 of 100: more cost time and gain nothing.
SSEJITGPR_GRID = [{"neighbours": count, "rounds": 3, "candidates": 20} for count in (30, 15)]


@dataclass(frozen=True)
class SsejitgprMember(Member):
    space: Space
    settings: SsejitgprSettings
    kernel: Matern
    warp: Warp
    unlabeled: Floats
    rows: GpLibrary | None = None

    @property
    def params(self) -> dict[str, Any]:
        settings = asdict(self.settings) | {"similarities": list(self.settings.similarities)}
        return settings | asdict(self.kernel)

    def predict(self, query: Query) -> float:
        if self.rows is None:
            raise ValueError("SSEJITGPR has no rows yet")
        return self._estimate(self.rows, self.space.points(query.features))

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        x, y = self.space.points(library.features), library.targets
        return np.array([self._estimate(self._rows(x, y, s.visible), x[s.row]) for s in steps])

    def fitted(self, library: Library) -> "SsejitgprMember":
        x, trusted = self.space.points(library.features), np.flatnonzero(library.trusted)
        return replace(self, rows=self._rows(x, library.targets, trusted))

    def _rows(self, x: Floats, y: Floats, which: Ints) -> GpLibrary:
        return build_library(x[which], self.warp.apply(y[which]), self.unlabeled, self.kernel)

    def _estimate(self, rows: GpLibrary, point: Floats) -> float:
        return self.warp.undo(estimate_ssejitgpr(rows, point, self.settings).mean)


def tune_ssejitgpr(context: TuningContext, fixed: Mapping[str, Any]) -> SsejitgprMember:
    space, trusted = context.space, context.library[context.library.trusted]
    warp = Warp.plain(trusted.targets)
    kernel = fit_matern(space.points(trusted.features), warp.apply(trusted.targets), max_rows=200)
    kernel = replace(kernel, noise=max(kernel.noise, 1e-3 * kernel.signal))
    grid = dict.fromkeys(SsejitgprSettings(**{**point, **fixed}) for point in SSEJITGPR_GRID)
    unlabeled = space.points(context.pool.features)
    return context.best_of(SsejitgprMember(space, one, kernel, warp, unlabeled) for one in grid)
