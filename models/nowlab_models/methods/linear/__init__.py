"""`linear`: a gain, a dead time and a lag for each input, and a bias."""

from nowlab_models.ensemble.composition import MemberSpec
from nowlab_models.method import Method
from nowlab_models.methods.linear.member import tune_linear

METHOD = Method(
    "linear",
    "gains, dead times and lags",
    members=(MemberSpec("linear", tune_linear, prior_weight=0.5),),
)
