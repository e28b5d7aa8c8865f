"""Screening a file or a sensor's history, and applying the remedies."""

import json
from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from nowlab.api import backtests, events
from nowlab.api.conditions import BasedOn
from nowlab.api.context import caller_of, context_of
from nowlab.api.guard import ADMINS, READERS, allow, guarded_router
from nowlab.api.routes.sensors import FILE_BODY, SensorPath
from nowlab.errors import InvalidError
from nowlab.messages.previews import BacktestQuery
from nowlab.messages.screening import Remedy, ScreeningQuery, ScreeningView
from nowlab.messages.sensor_views import SensorView
from nowlab.screening.page import PAGE_POLICY
from nowlab.services.configuration.remedies import apply_remedy
from nowlab.services.training_config import check_method

router = guarded_router("screening")


@router.post(
    "/files/screening",
    response_class=Response,
    responses=events.RESPONSES,
    openapi_extra=allow(requestBody=FILE_BODY),
)
async def screen_file(request: Request, query: Annotated[BacktestQuery, Query()]) -> Response:
    """Screen a history file, as `nowlab screen` does. Nothing is stored.

    The answer is as for `/files/backtest`, but its `done` has `screening` and `report`.
    """
    if check_method(query.method, {}).classifies:
        raise InvalidError(f"{query.method} learns faults, so none is to be left out.", "method")
    return await backtests.stream_files(request, query, backtests.SCREENING)


@router.get(
    "/sensors/{sensor}/screening",
    response_model=ScreeningView,
    responses={200: {"content": {"text/html": {}, events.MEDIA_TYPE: {}}}},
    openapi_extra=READERS,
)
async def screen_sensor(
    request: Request, sensor: SensorPath, query: Annotated[ScreeningQuery, Query()]
) -> Response:
    """List what is wrong with a sensor's stored history, the gravest first, each with a remedy."""
    stream = await backtests.stream_sensor_screening(request, sensor)
    if query.format == "events":
        return stream
    outcome = json.loads(await stream.last_line())
    if outcome.pop("event") == "problem":
        return JSONResponse(outcome, outcome["status"], media_type="application/problem+json")
    if query.format == "html":
        return HTMLResponse(outcome["report"], headers={"Content-Security-Policy": PAGE_POLICY})
    del outcome["screening"]["plots"]
    return JSONResponse(outcome["screening"])


@router.post("/sensors/{sensor}/remedies", openapi_extra=ADMINS)
def remedy(request: Request, sensor: SensorPath, body: Remedy, based_on: BasedOn) -> SensorView:
    """Apply a finding's remedy. Sending it again changes nothing."""
    caller = caller_of(request)
    return apply_remedy(context_of(request), caller.name, sensor, body, caller.sensors, based_on)
