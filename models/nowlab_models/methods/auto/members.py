"""The members that only `auto` has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nowlab_models.contract import TransferRegressor
from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.composition import MemberSpec, TuningContext
from nowlab_models.ensemble.drift_gp.member import tune_gp
from nowlab_models.ensemble.drift_gp.tuning import KernelPrior
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.ensemble.transferred import TransferredMember


@dataclass(frozen=True)
class MeanMember(Member):
    """The mean of the results. With its bias update, this is a smoothed last lab value."""

    mean: float = 0.0

    def predict(self, query: Query) -> float:
        return self.mean

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        return np.array([library.targets[step.visible].mean() for step in steps])

    def fitted(self, library: Library) -> "MeanMember":
        return MeanMember(float(library.targets[library.trusted].mean()))


def _gp(name: str, prior_weight: float, prior: KernelPrior) -> MemberSpec:
    return MemberSpec(
        name, lambda context, _: tune_gp(prior, context.library, context.dynamics), prior_weight
    )


def _transferred(context: TuningContext, _: Mapping[str, Any]) -> Member | None:
    if not isinstance(context.transferred, TransferRegressor):
        return None
    return TransferredMember(context.transferred, context.profile)


# GPs with different priors make different errors, which the stack averages. The priors and their
# weights were chosen on the replay cases; `benchmarks.ablation` shows what each one earns.
MEMBERS = (
    _gp(
        "log_gp", 3.0, KernelPrior(logarithmic=True, ageing=0.0, log_weight=-0.35, tag_spread=1.15)
    ),
    _gp(
        "static_gp",
        2.0,
        KernelPrior(lagged=False, logarithmic=True, matern_variance=0.5, tag_spread=0.6),
    ),
    _gp(
        "linear_gp",
        1.5,
        KernelPrior(
            delayed=True,
            matern_variance=0.0,
            linear_variance=1.5,
            log_weight=-0.7,
            tag_spread=1.5,
            shape_spread=0.5,
        ),
    ),
    MemberSpec("lab_level", lambda *_: MeanMember(), prior_weight=0.25),
    MemberSpec("transferred", _transferred, prior_weight=4.0),
)
