"""`htsvr`: twin support vector regression that also learns from pseudo-labels."""

from dataclasses import dataclass
from typing import Literal

from nowlab_models.ensemble.composition import MemberSpec
from nowlab_models.method import Method
from nowlab_models.methods import tsvr
from nowlab_models.methods.htsvr.help_training import HelpSettings
from nowlab_models.methods.htsvr.member import tune_htsvr_member
from nowlab_models.methods.tsvr.maths import TsvrSettings


@dataclass(frozen=True)
class HtsvrParams(HelpSettings, TsvrSettings):
    helper: Literal["gp", "neighbours"] = "gp"  # the paper has the second

    def __post_init__(self) -> None:
        """Validates both the help-training settings and the TSVR settings."""
        HelpSettings.__post_init__(self)
        TsvrSettings.__post_init__(self)


MEMBER = MemberSpec("htsvr", tune_htsvr_member, 0.7, semi_supervised=True, fallback=tsvr.MEMBER)
METHOD = Method("htsvr", "twin SVR with pseudo-labels", params=HtsvrParams, members=(MEMBER,))
