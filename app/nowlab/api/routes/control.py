"""What control engineers call."""

from typing import Annotated

from fastapi import Query, Request, Response

from nowlab.api.conditions import BasedOn
from nowlab.api.context import as_json, caller_of, context_of
from nowlab.api.guard import ADMINS, EVERY_ROLE, guarded_router
from nowlab.api.routes.sensors import SensorPath
from nowlab.messages.gains import (
    BiasResetReport,
    BiasResetRequest,
    EquationQuery,
    EquationView,
    GainList,
    ModelChoice,
    WhatIf,
    WhatIfRequest,
)
from nowlab.services.control import bias, equations, gains, what_if
from nowlab.services.control.equation_table import equation_table
from nowlab.services.control.structured_text import function_block

router = guarded_router("control")


@router.get("/sensors/{sensor}/gains", openapi_extra=EVERY_ROLE)
def get_gains(
    request: Request, sensor: SensorPath, query: Annotated[ModelChoice, Query()]
) -> GainList:
    """Each input's steady-state gain as the model responds, and what the data support."""
    return gains.get_gains(context_of(request), sensor, query)


@router.get(
    "/sensors/{sensor}/equation",
    response_model=EquationView,
    responses={200: {"content": {"text/plain": {}, "text/csv": {}}}},
    openapi_extra=EVERY_ROLE,
)
def get_equation(
    request: Request, sensor: SensorPath, query: Annotated[EquationQuery, Query()]
) -> Response:
    """A linear model as an IEC 61131-3 function block, or as a table for standard blocks."""
    equation = equations.get_equation(context_of(request), sensor, query)
    if query.format == "st":
        return Response(function_block(equation), media_type="text/plain")
    if query.format == "csv":
        return Response(equation_table(equation), media_type="text/csv")
    return as_json(equation)


@router.post("/what-if", openapi_extra=EVERY_ROLE)
def ask_what_if(request: Request, body: WhatIfRequest) -> WhatIf:
    """The response over time to steps in the inputs, and where it settles. It stores nothing."""
    return what_if.what_if(context_of(request), body)


@router.post("/sensors/{sensor}/bias", openapi_extra=ADMINS)
def reset_bias(
    request: Request, sensor: SensorPath, body: BiasResetRequest, based_on: BasedOn
) -> BiasResetReport:
    """Set the bias of a sensor whose gains are held, after a recalibration."""
    return bias.reset_bias(context_of(request), caller_of(request).name, sensor, body, based_on)
