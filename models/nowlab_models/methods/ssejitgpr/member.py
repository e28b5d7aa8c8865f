"""SSEJITGPR as a member of the ensemble."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.core.gp import fit_matern
from nowlab_models.core.kernels import Matern
from nowlab_models.core.warp import Warp
from nowlab_models.ensemble.composition import TuningContext
from nowlab_models.ensemble.neighbours import AGEINGS, JustInTimeMember, Neighbours
from nowlab_models.methods.ssejitgpr.maths import (
    SsejitgprSettings,
    build_library,
    estimate_ssejitgpr,
)

# Fewer pseudo-labels than the published 60 of 100: more cost time and gain nothing.
PSEUDO_LABELS = {"rounds": 1, "per_round": 4, "candidates": 8}
CHOICE = 1.5  # times the neighbours of one GP: the nearest rows, which the similarities pick from
LARGE_ARCHIVE = 1000  # rows, from which a larger neighbourhood is worth its time


@dataclass(frozen=True)
class SsejitgprMember(JustInTimeMember):
    settings: SsejitgprSettings
    kernel: Matern
    unlabeled: Floats  # (u, axes + 1), of the present age

    @property
    def params(self) -> dict[str, Any]:
        """Returns the SSEJITGPR settings, kernel parameters and ageing, as plain JSON values."""
        settings = asdict(self.settings) | {"similarities": list(self.settings.similarities)}
        return settings | asdict(self.kernel) | {"ageing": self.ageing}

    def estimate(self, neighbours: Neighbours, point: Floats) -> float:
        """Returns the SSEJITGPR mean at `point`, from nearby labeled and unlabeled rows."""
        x, y = neighbours.nearest(point, int(CHOICE * self.settings.neighbours), self.ageing)
        level = float(y.mean())
        rows = build_library(x, y - level, self.unlabeled, self.kernel)
        return level + estimate_ssejitgpr(rows, np.append(point, 0.0), self.settings).mean


def tune_ssejitgpr(context: TuningContext, fixed: Mapping[str, Any]) -> SsejitgprMember:
    """Returns the SSEJITGPR member with the least error, keeping the user's `fixed` settings."""
    return context.just_in_time(partial(_tuned_on, context, fixed))


def _tuned_on(
    context: TuningContext, fixed: Mapping[str, Any], neighbours: Neighbours
) -> SsejitgprMember:
    """Returns the member with the least error, given these candidate neighbour rows.

    It tunes the neighbour count, and how much a row's age adds to its distance. The kernel comes
    from the archive of older results if there is one, and is otherwise fitted to the trusted rows.
    """
    trusted = context.library[context.library.trusted]
    unlabeled = neighbours.space.points(context.pool.features)
    if (archive := neighbours.archive) is not None:
        kernel = archive.settings.kernel
        unlabeled = np.vstack([archive.settings.unlabeled, unlabeled])
    else:
        z = Warp.plain(trusted.targets).apply(trusted.targets)
        kernel = fit_matern(neighbours.space.points(trusted.features), z, max_rows=200)
        kernel = replace(kernel, noise=max(kernel.noise, 1e-3 * kernel.signal))
    unlabeled = np.c_[unlabeled, np.zeros(len(unlabeled))]
    counts = (60, 30, 100) if len(neighbours) >= LARGE_ARCHIVE else (30, 15)
    grid = [SsejitgprSettings(**{"neighbours": one, **PSEUDO_LABELS, **fixed}) for one in counts]
    best = context.best_of(
        SsejitgprMember(neighbours, one, grid[0], kernel, unlabeled) for one in AGEINGS
    )
    others = [replace(best, settings=one) for one in grid if one != best.settings]
    return context.best_of([best, *others])
