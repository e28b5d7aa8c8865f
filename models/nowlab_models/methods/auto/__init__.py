"""`auto`: a weighted mean of several GPs and of the other methods, learned from their errors."""

from nowlab_models.data import DEFAULT_METHOD
from nowlab_models.method import Method
from nowlab_models.methods.auto.members import MEMBERS

METHOD = Method(
    DEFAULT_METHOD,
    "an ensemble, weighted by lab results",
    members=MEMBERS,
    stacks=True,
)
