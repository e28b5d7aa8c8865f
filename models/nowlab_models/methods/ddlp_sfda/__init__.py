"""`ddlp-sfda`: a fault classifier, by label propagation and Fisher discriminant analysis."""

from nowlab_models.method import DataNeeds, Method
from nowlab_models.methods.ddlp_sfda.params import NAME, FaultParams
from nowlab_models.methods.ddlp_sfda.training import train_classifier

METHOD = Method(
    NAME,
    "fault classifier",
    task="classification",
    params=FaultParams,
    needs=DataNeeds(fault_labels=True),
    train=train_classifier,
)
