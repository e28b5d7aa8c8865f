"""A sensor's report on itself."""

from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import HTMLResponse

from nowlab.api.context import as_json, context_of
from nowlab.api.guard import READERS, guarded_router
from nowlab.api.routes.sensors import SensorPath
from nowlab.messages.reports import ReportQuery, SensorReport
from nowlab.reports.markup import POLICY
from nowlab.reports.sensor_page import render_sensor_report
from nowlab.services.reports.sensor_report import read_report

router = guarded_router("history")


@router.get(
    "/sensors/{sensor}/report",
    response_model=SensorReport,
    responses={200: {"content": {"text/html": {}}}},
    openapi_extra=READERS,
)
def report(
    request: Request, sensor: SensorPath, query: Annotated[ReportQuery, Query()]
) -> Response:
    """Report how a sensor did over a period, as one HTML page. `format=json` gives the figures."""
    found = read_report(context_of(request), sensor, query)
    if query.format == "json":
        return as_json(found)
    return HTMLResponse(render_sensor_report(found), headers={"Content-Security-Policy": POLICY})
