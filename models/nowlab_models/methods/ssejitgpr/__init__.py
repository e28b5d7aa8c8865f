"""`ssejitgpr`: semi-supervised ensemble just-in-time Gaussian process regression."""

from nowlab_models.ensemble.composition import MemberSpec
from nowlab_models.method import Method
from nowlab_models.methods.ssejitgpr.maths import SsejitgprSettings
from nowlab_models.methods.ssejitgpr.member import tune_ssejitgpr

METHOD = Method(
    "ssejitgpr",
    "ensemble of local Gaussian processes",
    kind="just-in-time",
    params=SsejitgprSettings,
    members=(MemberSpec("ssejitgpr", tune_ssejitgpr, prior_weight=1.2, semi_supervised=True),),
)
