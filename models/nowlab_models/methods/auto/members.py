"""The members that only `auto` has."""

from nowlab_models.ensemble.composition import MemberSpec
from nowlab_models.ensemble.drift_gp.member import tune_gp
from nowlab_models.ensemble.drift_gp.tuning import KernelPrior
from nowlab_models.ensemble.main_gp import STATIC_PRIOR
from nowlab_models.methods.auto.chemometric import tune_chemometric
from nowlab_models.methods.auto.factors import tune_factor_gp


def _gp(name: str, prior_weight: float, prior: KernelPrior) -> MemberSpec:
    """Returns the spec of an ensemble member that is a drift GP tuned with this kernel prior."""
    return MemberSpec(
        name, lambda context, _: tune_gp(prior, context.library, context.dynamics), prior_weight
    )


# GPs with different priors make different errors, which the stack averages. The priors and their
# weights were chosen on the plants of docs/accuracy.md;
# `benchmarks.ablation` shows what each one earns.
MEMBERS = (
    _gp(
        "log_gp", 3.0, KernelPrior(logarithmic=True, ageing=0.0, log_weight=-0.35, tag_spread=1.15)
    ),
    _gp("static_gp", 4.0, STATIC_PRIOR),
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
    MemberSpec("factor_gp", tune_factor_gp, prior_weight=5.0),
    MemberSpec("chemometric", tune_chemometric, prior_weight=60.0),  # from `benchmarks.spectra`
)
