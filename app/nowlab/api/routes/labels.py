"""What the lab calls, and the periods that an engineer excludes."""

from typing import Annotated

from fastapi import Path, Request

from nowlab.api.conditions import BasedOn
from nowlab.api.context import caller_of, context_of, service_of
from nowlab.api.guard import ADMINS, EVERY_ROLE, LABS, guarded_router
from nowlab.api.routes.sensors import SensorPath
from nowlab.messages.labels import (
    ExclusionList,
    ExclusionRequest,
    ExclusionView,
    LabelsReport,
    LabelsRequest,
    MatchReport,
    MatchRequest,
)
from nowlab.services.labels import exclusions, matching
from nowlab.services.serving.lab_intake import receive_labels

router = guarded_router("labels")


@router.post("/labels", openapi_extra=LABS)
async def post_labels(request: Request, body: LabelsRequest, based_on: BasedOn) -> LabelsReport:
    """Enter, correct, retract, restore or confirm lab results and fault labels."""
    service, actor = service_of(request), caller_of(request).name
    return await service.run(
        lambda: receive_labels(service.context, actor, body, based_on), len(body.labels or ())
    )


@router.post("/labels/match", openapi_extra=LABS)
def match_results(request: Request, body: MatchRequest) -> MatchReport:
    """Find which of a file's lab results are stored already, also under other ids.

    It enters and corrects none, but keeps those ids as aliases.
    """
    return matching.match_results(context_of(request), caller_of(request).name, body)


@router.get("/sensors/{sensor}/exclusions", openapi_extra=EVERY_ROLE)
def list_exclusions(request: Request, sensor: SensorPath) -> ExclusionList:
    """List the periods that are kept out of training and scores."""
    return ExclusionList(exclusions=exclusions.list_exclusions(context_of(request), sensor))


@router.post("/sensors/{sensor}/exclusions", openapi_extra=ADMINS)
def exclude(
    request: Request, sensor: SensorPath, body: ExclusionRequest, based_on: BasedOn
) -> ExclusionView:
    """Keep a period, or one tag in it, out of training and scores. Nothing is deleted."""
    return exclusions.exclude(context_of(request), caller_of(request).name, sensor, body, based_on)


@router.delete("/sensors/{sensor}/exclusions/{exclusion}", status_code=204, openapi_extra=ADMINS)
def undo_exclusion(
    request: Request,
    sensor: SensorPath,
    exclusion: Annotated[int, Path(examples=[1])],
    based_on: BasedOn,
) -> None:
    """Undo an exclusion."""
    exclusions.undo_exclusion(
        context_of(request), caller_of(request).name, sensor, exclusion, based_on
    )
