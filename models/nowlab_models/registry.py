"""Every method, by the name that users know. A new one registers here and nowhere else."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, cast

from nowlab_models.batch.training import learn_batches
from nowlab_models.contract import Model, Regressor, TrainingData
from nowlab_models.ensemble import training
from nowlab_models.methods.ddlp_sfda import training as diagnosis
from nowlab_models.methods.lle_gfk import training as transfer

AUTO = "auto"
TRANSFER = "lle-gfk"
CLASSIFIER = "ddlp-sfda"


@dataclass(frozen=True)
class Method:
    kind: Literal["just-in-time", "trained"]
    learn: Callable[[TrainingData], Model]
    check_params: Callable[[Mapping[str, Any]], None]  # raises ValueError
    # The methods whose models can also answer for this one.
    member_of: tuple[str, ...] = ()


def _from_results(
    name: str, kind: Literal["just-in-time", "trained"], member_of: tuple[str, ...] = ()
) -> Method:
    return Method(kind, training.learn, partial(training.check_params, name), member_of)


_LAB_DRIVEN = (AUTO, "lwpls", "ssejitgpr", "tsvr", "htsvr")

METHODS = {
    AUTO: _from_results(AUTO, "trained"),
    "lwpls": _from_results("lwpls", "just-in-time", _LAB_DRIVEN),
    "ssejitgpr": _from_results("ssejitgpr", "just-in-time", _LAB_DRIVEN),
    "tsvr": _from_results("tsvr", "trained"),
    "htsvr": _from_results("htsvr", "trained", (AUTO,)),
    TRANSFER: Method("trained", transfer.learn_transfer, transfer.check_params),
    CLASSIFIER: Method("trained", diagnosis.learn_faults, diagnosis.check_params),
}


def learn(data: TrainingData) -> Model:
    method = METHODS[data.spec.method]
    if data.spec.batch is None or data.spec.method == CLASSIFIER:
        return method.learn(data)
    return learn_batches(data, cast(Callable[[TrainingData], Regressor], method.learn))
