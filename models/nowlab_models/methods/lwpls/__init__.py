"""`lwpls`: locally weighted partial least squares, fitted anew for each estimate."""

from nowlab_models.ensemble.composition import MemberSpec
from nowlab_models.method import Method
from nowlab_models.methods.lwpls.maths import LwplsSettings
from nowlab_models.methods.lwpls.member import tune_lwpls

METHOD = Method(
    "lwpls",
    "locally weighted PLS",
    kind="just-in-time",
    params=LwplsSettings,
    members=(MemberSpec("lwpls", tune_lwpls, prior_weight=1.5),),
)
