"""Fetches of history. A request only names a source: its address and query are the connector's."""

from typing import Annotated

from fastapi import Path, Query, Request

from nowlab.api.context import caller_of, context_of
from nowlab.api.guard import ADMINS, guarded_router
from nowlab.messages.fetches import FetchesQuery, FetchList, FetchRequest, FetchView, SourceList
from nowlab.services.sources import fetch_requests

router = guarded_router("imports")


@router.get("/sources", openapi_extra=ADMINS)
def list_sources(request: Request) -> SourceList:
    """The SQL queries and PI servers that history can be fetched from."""
    return fetch_requests.list_sources(context_of(request), caller_of(request).sensors)


@router.post("/fetches", status_code=202, openapi_extra=ADMINS)
def request_fetch(request: Request, body: FetchRequest) -> FetchList:
    """Have the connectors import a range of a sensor's history. `GET /fetches` shows progress."""
    caller = caller_of(request)
    return fetch_requests.request_fetch(context_of(request), caller.name, caller.sensors, body)


@router.get("/fetches", openapi_extra=ADMINS)
def list_fetches(request: Request, query: Annotated[FetchesQuery, Query()]) -> FetchList:
    """The fetches that were asked for lately, and the gaps that are being filled."""
    return fetch_requests.list_fetches(
        context_of(request), caller_of(request).sensors, query.sensor
    )


@router.delete("/fetches/{fetch_id}", openapi_extra=ADMINS)
def cancel_fetch(request: Request, fetch_id: Annotated[int, Path(ge=1, lt=2**62)]) -> FetchView:
    """Stop a fetch. What it has stored stays, until its import is undone."""
    caller = caller_of(request)
    return fetch_requests.cancel_fetch(context_of(request), caller.name, caller.sensors, fetch_id)
