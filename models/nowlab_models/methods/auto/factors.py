"""A GP on a few factors, for a sensor that has too few results to weigh its tags one by one.

Unlabeled rows say which tags move together and which are mostly noise, and that costs no result.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.composition import TuningContext
from nowlab_models.ensemble.drift_gp.member import DriftGp, tune_gp
from nowlab_models.ensemble.drift_gp.tuning import KernelPrior
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.ensemble.projection import principal_space
from nowlab_models.preprocessing.profile import scores_of

# Chosen with `benchmarks.unlabeled`'s cases.
FACTORS = 6
FEW_RESULTS = 38  # from a tuning on so many, the members that see every tag do better without it
LEAST_SIGNAL = 0.1  # the share of a tag's variance that is taken as signal, at least
PRIOR = KernelPrior(logarithmic=True, ageing=0.0, log_weight=-0.35, tag_spread=0.6)


@dataclass(frozen=True)
class FactorGp(Member):
    """An ensemble member that projects the features onto a few factors, and runs a GP on those."""

    drifts: ClassVar[bool] = True
    loadings: Floats  # (tags, factors)
    blocks: int  # of the features: the present, and each filter of the bank
    gp: DriftGp

    def predict(self, query: Query) -> float:
        """Projects the query's features onto the factors, and returns the GP's estimate."""
        factors = _factors(query.features, self.loadings, self.blocks)
        return self.gp.predict(Query(factors, query.time))

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        """Returns the GP's backtest prediction for each lab result in `steps`.

        Each uses only the trusted results that were known when its sample was drawn.
        """
        return self.gp.predict_steps(_in_factors(library, self.loadings, self.blocks), steps)

    def fitted(self, library: Library) -> "FactorGp":
        """Returns a copy with the GP fitted on the library's trusted rows, and the same factors."""
        return replace(self, gp=self.gp.fitted(_in_factors(library, self.loadings, self.blocks)))


def tune_factor_gp(context: TuningContext, _: Mapping[str, Any]) -> FactorGp | None:
    """Returns a GP tuned on a few factors of the tags, or None where factors would not help.

    That is with FEW_RESULTS results or more, with at most FACTORS tags, or with a spectrum.
    """
    library, tags, blocks = context.library, len(context.profile.centre), len(context.dynamics.bank)
    if len(library) >= FEW_RESULTS or tags <= FACTORS or scores_of(context.spec).any():
        return None  # a spectrum's scores are factors already
    columns = slice(min(blocks, 2) * tags)
    rows = np.vstack([context.pool.features[:, columns], library.features[:, columns]], dtype=float)
    loadings = factor_loadings(rows[:, :tags], rows[:, -tags:])
    column_blocks, column_tags = np.divmod(np.arange(blocks * loadings.shape[1]), loadings.shape[1])
    dynamics = replace(context.dynamics, column_tags=column_tags, column_blocks=column_blocks)
    gp = tune_gp(PRIOR, _in_factors(library, loadings, blocks), dynamics)
    return FactorGp(loadings, blocks, gp)


def factor_loadings(present: Floats, earlier: Floats) -> Floats:
    """Returns loadings (tags, factors), from z-scores (n, tags) now and a moment earlier.

    The loadings are the principal axes, with each tag weighted by the square of its share of
    signal. Each axis is divided by the root of its standard deviation, so that the first does not
    dominate.
    """
    noise = (present - earlier).var(axis=0) / 2
    signal = np.clip(1 - noise / (present.var(axis=0) + 1e-6), LEAST_SIGNAL, 1.0)
    axes = principal_space(present, signal**2).axes[:, :FACTORS].astype(float)
    variances = (present @ axes).var(axis=0) * present.shape[1]
    axes = axes / (variances + 0.02) ** 0.25
    return np.asarray(axes / np.sqrt((present @ axes).var(axis=0).mean() or 1.0))


def _factors(features: Floats, loadings: Floats, blocks: int) -> Floats:
    """Projects each block of features onto the factors, giving (..., blocks * factors)."""
    banked = features[..., : blocks * len(loadings)].reshape(-1, len(loadings))
    return np.asarray((banked @ loadings).reshape(*features.shape[:-1], -1))


def _in_factors(library: Library, loadings: Floats, blocks: int) -> Library:
    """Returns a copy of the library with its features projected onto the factors."""
    return replace(
        library, features=_factors(library.features, loadings, blocks).astype(np.float32)
    )
