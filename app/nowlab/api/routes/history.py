"""Stored history, as JSON or CSV."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import Query, Request, Response

from nowlab.api.context import context_of
from nowlab.api.downloads import ALSO_CSV, page_or_csv
from nowlab.api.guard import READERS, guarded_router
from nowlab.api.routes.sensors import SensorPath
from nowlab.messages.history import (
    EstimatePage,
    FaultLabelPage,
    HistoryQuery,
    Page,
    ResultPage,
    SamplePage,
)
from nowlab.services.context import ServiceContext
from nowlab.services.monitoring import history

router = guarded_router("history")


def _add_route(
    name: str,
    page: type[Page],
    read: Callable[[ServiceContext, str, HistoryQuery], Page],
    what: str,
) -> None:
    """Adds the route GET /sensors/{sensor}/NAME, which serves `read`'s pages as JSON or CSV.

    `what` names the rows in the route's description.
    """

    @router.get(
        f"/sensors/{{sensor}}/{name}",
        name=f"read_{name}",
        description=f"Read {what}.",
        response_model=page,
        responses=ALSO_CSV,
        openapi_extra=READERS,
    )
    def route(
        request: Request, sensor: SensorPath, query: Annotated[HistoryQuery, Query()]
    ) -> Response:
        """Answers with one page of the sensor's history as JSON, or with all of it as CSV."""
        return page_or_csv(partial(read, context_of(request), sensor), query, name)


_add_route("samples", SamplePage, history.read_samples, "its stored samples")
_add_route("labels", ResultPage, history.read_results, "its lab results, with their states")
_add_route("faults", FaultLabelPage, history.read_faults, "its fault labels")
_add_route("estimates", EstimatePage, history.read_estimates, "the estimates that it has served")
