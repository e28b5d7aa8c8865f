"""What Kepware's IoT Gateway and Telegraf call, with their payloads as they come."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response

from nowlab.api.context import as_json, caller_of, context_of, service_of
from nowlab.api.guard import GATEWAYS, PROBLEMS, GuardedRoute
from nowlab.connectors.payloads import Reader, read_kepware, read_telegraf
from nowlab.errors import InvalidError, TooLargeError
from nowlab.messages.events import EventsReport, GatewayOptions
from nowlab.services.gateways.events import EventIngest

_KEPWARE_EXAMPLE = {
    "timestamp": 1772352000500,
    "values": [{"id": "TI101", "v": 151.2, "q": True, "t": 1772352000000}],
}
_TELEGRAF_EXAMPLE = {
    "metrics": [{"name": "opcua", "fields": {"TI101": 151.2}, "timestamp": 1772352000}]
}
_BYTES_AN_ITEM = 100  # roughly, to tell a backfill from live data before it is read
Options = Annotated[GatewayOptions, Query()]


class GatewayRoute(GuardedRoute):
    """A guarded route that answers 200 to a body that cannot be read.

    A gateway sends a refused body again for ever, and nothing newer. A body that is only too large
    is still refused: its readings are sound, and the gateway keeps them until its batches are made
    smaller.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Wraps the handler so that a malformed payload gets 200, and is not sent again."""
        handle = super().get_route_handler()

        async def forgiving(request: Request) -> Response:
            """Runs the handler, and answers an invalid body with 200 and the reason.

            An invalid or oversized body is recorded as an incident. An oversized or stalled body
            still raises.
            """
            try:
                return await handle(request)
            except (InvalidError, TooLargeError) as error:
                if isinstance(error.__context__, TimeoutError):
                    raise  # the body stalled, so another try can help
                incidents = _ingest_of(request).incidents
                incidents.note(caller_of(request).name, "events.refused", None, error.detail)
                await service_of(request).run(incidents.flush)
                if isinstance(error, TooLargeError):
                    raise
                return as_json(EventsReport(refused=error.detail))

        return forgiving


router = APIRouter(tags=["gateways"], route_class=GatewayRoute, responses=PROBLEMS)


@router.post("/gateways/kepware", response_model=EventsReport, openapi_extra=GATEWAYS)
async def kepware(
    request: Request, options: Options, body: Annotated[Any, Body(examples=[_KEPWARE_EXAMPLE])]
) -> Response:
    """Take the IoT Gateway's standard template, and estimate for each sensor that it feeds."""
    return await _take(request, read_kepware, body, options)


@router.post("/gateways/telegraf", response_model=EventsReport, openapi_extra=GATEWAYS)
async def telegraf(
    request: Request, options: Options, body: Annotated[Any, Body(examples=[_TELEGRAF_EXAMPLE])]
) -> Response:
    """Take Telegraf's JSON format, and estimate for each sensor that it feeds."""
    return await _take(request, read_telegraf, body, options)


async def _take(request: Request, read: Reader, body: Any, options: GatewayOptions) -> Response:
    """Parses a gateway's payload with `read`, stores its events, and answers with a report."""
    ingest, caller = _ingest_of(request), caller_of(request)

    def answer() -> Response:
        """Ingests the payload's events, stores any incidents, and returns the JSON report."""
        report = ingest.take(caller.name, caller.sensors, read(body, options))
        ingest.incidents.flush()
        return as_json(report)

    return await service_of(request).run(answer, len(await request.body()) // _BYTES_AN_ITEM)


def _ingest_of(request: Request) -> EventIngest:
    """Returns this process's EventIngest, which takes gateways' events. It is made on first use."""
    state = request.app.state
    if not hasattr(state, "event_ingest"):
        state.event_ingest = EventIngest(context_of(request))
    ingest: EventIngest = state.event_ingest
    return ingest
