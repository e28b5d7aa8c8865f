"""Stored history, as JSON or CSV."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import Query, Request, Response

from nowlab.api.context import as_json, context_of
from nowlab.api.downloads import as_csv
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

_ALSO_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}


def _add_route(
    name: str, page: type[Page], read: Callable[[ServiceContext, str, HistoryQuery], Page]
) -> None:
    @router.get(
        f"/sensors/{{sensor}}/{name}",
        name=f"read_{name}",
        response_model=page,
        responses=_ALSO_CSV,
        openapi_extra=READERS,
    )
    def route(
        request: Request, sensor: SensorPath, query: Annotated[HistoryQuery, Query()]
    ) -> Response:
        read_page = partial(read, context_of(request), sensor)
        return (
            as_csv(read_page, query, name) if query.format == "csv" else as_json(read_page(query))
        )


_add_route("samples", SamplePage, history.read_samples)
_add_route("labels", ResultPage, history.read_results)
_add_route("faults", FaultLabelPage, history.read_faults)
_add_route("estimates", EstimatePage, history.read_estimates)
