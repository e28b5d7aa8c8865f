"""What operators call."""

from typing import Annotated

from fastapi import Path, Query, Request

from nowlab.api.conditions import BasedOn
from nowlab.api.context import caller_of, context_of
from nowlab.api.guard import ADMINS, READERS, guarded_router
from nowlab.api.routes.sensors import SensorPath
from nowlab.messages.base import MethodName, Name
from nowlab.messages.models import (
    Job,
    MethodList,
    ModelList,
    NameRequest,
    PseudoLabelList,
    ServingList,
    TrainRequest,
    VersionRequest,
)
from nowlab.services.training import catalog, offers, promotion, requests
from nowlab.services.training.moves import Move

router = guarded_router("models")

MethodPath = Annotated[MethodName, Path(examples=["tsvr"])]
ActionPath = Annotated[Move, Path(examples=["unpin"])]


@router.get("/methods", openapi_extra=READERS)
def list_methods() -> MethodList:
    """The methods that are installed, with the params that each takes."""
    return MethodList(methods=catalog.list_methods())


@router.get("/models", openapi_extra=READERS)
def list_models(request: Request, sensor: Name | None = None) -> ModelList:
    """Every stored version, serving ones first, with their live error against the lab."""
    return ModelList(
        models=offers.list_models(context_of(request), sensor, caller_of(request).sensors)
    )


@router.get("/models/serving", openapi_extra=READERS)
def list_serving(request: Request, sensor: Name | None = None) -> ServingList:
    """List each method's serving version, with its error, weight and training rows."""
    return catalog.list_serving(context_of(request), sensor, caller_of(request).sensors)


@router.post("/models", status_code=202, openapi_extra=ADMINS)
def train(request: Request, body: TrainRequest, based_on: BasedOn) -> Job:
    """Train a method from nothing, and keep it trained. `/predict` can then name it."""
    caller_of(request).require_sensor(body.source)
    return requests.request_training(context_of(request), caller_of(request).name, body, based_on)


@router.post("/models/name", openapi_extra=ADMINS)
def name_version(request: Request, body: NameRequest, based_on: BasedOn) -> ModelList:
    """Give a version a name. A named version is never pruned."""
    promotion.name_version(context_of(request), caller_of(request).name, body, based_on)
    return ModelList(models=offers.list_models(context_of(request), body.sensor, None))


@router.post("/models/{action}", openapi_extra=ADMINS)
def move(
    request: Request, action: ActionPath, body: VersionRequest, based_on: BasedOn
) -> ModelList:
    """Choose the version that serves.

    `approve` serves one of any method, and puts its gains on record.
    `promote` serves one until the next update. `pin` serves one until `unpin`.
    `rollback` pins the last tuned one before the serving one, or the one named.
    With `adapt: bias`, `promote` approves, and `rollback` returns to an earlier approval.
    """
    promotion.move(context_of(request), caller_of(request).name, action, body, based_on)
    return ModelList(models=offers.list_models(context_of(request), body.sensor, None))


@router.get("/sensors/{sensor}/models/{method}/jobs/{job}", openapi_extra=READERS)
def get_job(request: Request, sensor: SensorPath, method: MethodPath, job: int) -> Job:
    """Show whether a training that `POST /models` asked for is over, and how it went."""
    return requests.get_job(context_of(request), sensor, method, job)


@router.delete("/sensors/{sensor}/models/{method}", status_code=204, openapi_extra=ADMINS)
def drop_method(
    request: Request, sensor: SensorPath, method: MethodPath, based_on: BasedOn
) -> None:
    """Stop training a method other than the sensor's own, and delete its versions."""
    requests.drop_method(context_of(request), caller_of(request).name, sensor, method, based_on)


@router.get("/sensors/{sensor}/pseudo-labels", openapi_extra=READERS)
def list_pseudo_labels(
    request: Request,
    sensor: SensorPath,
    version: Annotated[int | None, Query(ge=1, lt=2**62)] = None,
) -> PseudoLabelList:
    """List the pseudo-labels of one model version, or of the serving versions."""
    return PseudoLabelList(
        pseudo_labels=catalog.list_pseudo_labels(context_of(request), sensor, version)
    )
