"""`tsvr`: twin support vector regression."""

from nowlab_models.ensemble.composition import MemberSpec
from nowlab_models.method import Method
from nowlab_models.methods.tsvr.maths import TsvrSettings
from nowlab_models.methods.tsvr.member import tune_tsvr_member

MEMBER = MemberSpec("tsvr", tune_tsvr_member)
METHOD = Method("tsvr", "twin support vector regression", params=TsvrSettings, members=(MEMBER,))
