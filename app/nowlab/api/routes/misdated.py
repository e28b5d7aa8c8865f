"""Readings that were set aside because their sender's clock was wrong."""

from functools import partial
from typing import Annotated

from fastapi import Query, Request, Response

from nowlab.api.context import caller_of, context_of
from nowlab.api.downloads import ALSO_CSV, page_or_csv
from nowlab.api.guard import ADMINS, READERS, guarded_router
from nowlab.api.routes.assets import AssetPath
from nowlab.api.routes.sensors import SensorPath
from nowlab.messages.history import HistoryQuery
from nowlab.messages.misdated import MisdatedPage, RestoreQuery, RestoreReport
from nowlab.services.ingest.misdated_readings import (
    asset_scope,
    read_misdated,
    restore_misdated,
    sensor_scope,
)

router = guarded_router("history")
listing = partial(
    router.get, response_model=MisdatedPage, responses=ALSO_CSV, openapi_extra=READERS
)


@listing("/sensors/{sensor}/misdated")
def read_sensor_misdated(
    request: Request, sensor: SensorPath, query: Annotated[HistoryQuery, Query()]
) -> Response:
    """Read a sensor's readings that were set aside for a wrong timestamp.

    `start` and `end` bound when they arrived.
    """
    context = context_of(request)
    read = partial(read_misdated, context, sensor_scope(context, sensor))
    return page_or_csv(read, query, "misdated")


@listing("/assets/{asset}/misdated")
def read_asset_misdated(
    request: Request, asset: AssetPath, query: Annotated[HistoryQuery, Query()]
) -> Response:
    """Read an asset's readings that were set aside for a wrong timestamp.

    `start` and `end` bound when they arrived.
    """
    context = context_of(request)
    read = partial(read_misdated, context, asset_scope(context, asset, caller_of(request).sensors))
    return page_or_csv(read, query, "misdated")


@router.post("/sensors/{sensor}/misdated/restore", openapi_extra=ADMINS)
def restore_sensor_misdated(
    request: Request, sensor: SensorPath, query: Annotated[RestoreQuery, Query()]
) -> RestoreReport:
    """Put a sensor's misdated readings into its history. They replace no stored reading."""
    context = context_of(request)
    return restore_misdated(context, caller_of(request), sensor_scope(context, sensor), query)


@router.post("/assets/{asset}/misdated/restore", openapi_extra=ADMINS)
def restore_asset_misdated(
    request: Request, asset: AssetPath, query: Annotated[RestoreQuery, Query()]
) -> RestoreReport:
    """Put an asset's misdated readings into its history. They replace no stored reading."""
    context, caller = context_of(request), caller_of(request)
    return restore_misdated(context, caller, asset_scope(context, asset, caller.sensors), query)
