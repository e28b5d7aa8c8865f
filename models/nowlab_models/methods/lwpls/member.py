"""LW-PLS and SSEJITGPR as members, tuned by predicting each recent result from earlier ones."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.gp import fit_matern
from nowlab_models.core.kernels import Matern
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.ensemble.projection import Space
from nowlab_models.ensemble.warp import Warp
from nowlab_models.methods.lwpls.maths import LwplsSettings, estimate_lwpls
from nowlab_models.methods.ssejitgpr.maths import (
    GpLibrary,
    SsejitgprSettings,
    build_library,
    estimate_ssejitgpr,
)

LWPLS_GRID = [
    {"components": components, "phi": phi, "distance": distance}
    for distance in ("plain", "regression")
    for phi in (4.0, 1.5, 0.6)
    for components in (2, 4, 8)
]
# Fewer pseudo-labels than the published 60 of 100: more cost time and gain nothing.
SSEJITGPR_GRID = [{"neighbours": count, "rounds": 3, "candidates": 20} for count in (30, 15)]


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


Local = TypeVar("Local", bound=Member)


def tune_lwpls(
    space: Space, library: Library, steps: Sequence[Step], fixed: Mapping[str, Any]
) -> LwplsMember:
    grid = dict.fromkeys(LwplsSettings(**{**point, **fixed}) for point in LWPLS_GRID)
    return _best((LwplsMember(space, settings) for settings in grid), library, steps)


def tune_ssejitgpr(
    space: Space, library: Library, steps: Sequence[Step], pool: Floats, fixed: Mapping[str, Any]
) -> SsejitgprMember:
    trusted = library[library.trusted]
    warp = Warp.plain(trusted.targets)
    kernel = fit_matern(space.points(trusted.features), warp.apply(trusted.targets), max_rows=200)
    kernel = replace(kernel, noise=max(kernel.noise, 1e-3 * kernel.signal))
    grid = dict.fromkeys(SsejitgprSettings(**{**point, **fixed}) for point in SSEJITGPR_GRID)
    unlabeled = space.points(pool)
    members = (SsejitgprMember(space, settings, kernel, warp, unlabeled) for settings in grid)
    return _best(members, library, steps)


def _best(members: Iterable[Local], library: Library, steps: Sequence[Step]) -> Local:
    """Grids list the smoothest settings first, and a later one must be clearly better."""
    steps = [step for step in steps if library.trusted[step.row]]
    truth = library.targets[[step.row for step in steps]]
    best, *others = members
    least = np.sum((best.predict_steps(library, steps) - truth) ** 2)
    for member in others:
        error = np.sum((member.predict_steps(library, steps) - truth) ** 2)
        if error < 0.96 * least:
            best, least = member, error
    return best
