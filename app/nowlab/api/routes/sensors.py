"""Sensors, and their history files."""

import asyncio
import pathlib
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack
from functools import partial
from typing import Annotated

from fastapi import Path, Query, Request, Response
from pydantic import StringConstraints

from nowlab.api import events
from nowlab.api.bodies import uploaded_file
from nowlab.api.conditions import BasedOn, IdempotencyKey, IfMatch, conditional, set_etag
from nowlab.api.context import caller_of, context_of, service_of
from nowlab.api.guard import ADMINS, EVERY_ROLE, allow, guarded_router
from nowlab.api.uploads import take_extras, take_settings, uploaded_pair
from nowlab.limits import MAX_TAGS
from nowlab.messages.base import Name
from nowlab.messages.change_reports import ChangeReport
from nowlab.messages.files import ImportQuery, ImportReport, NewSensorQuery
from nowlab.messages.samples import RemovalQuery, RemovalReport
from nowlab.messages.sensor_views import SensorList, SensorView
from nowlab.messages.settings_files import NewName, SensorDocument
from nowlab.services.attempts import Attempt
from nowlab.services.configuration import creation, dry_runs, sensor_names, sensors
from nowlab.services.context import ServiceContext
from nowlab.services.ingest import removal
from nowlab.services.serving import lab_intake

router = guarded_router("sensors")

Importer = Callable[
    [ServiceContext, str, str, pathlib.Path, ImportQuery, Collection[str] | None], ImportReport
]
SensorPath = Annotated[Name, Path(examples=["debutanizer"])]
Renames = Annotated[
    tuple[Annotated[str, StringConstraints(max_length=4000)], ...],
    Query(max_length=MAX_TAGS, description='`old:new`, or `["old", "new"]`. It may be repeated.'),
]
DryRun = Annotated[bool, Query(description="Only list what would change, and what would follow.")]

_EXAMPLE_FILE = "time,TI101,FI102,butane\n2026-03-01T07:00:00Z,150.9,210.4,0.41\n"
FILE_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
        "text/csv": {"schema": {"type": "string"}, "example": _EXAMPLE_FILE},
    },
}
_NEW_SENSOR_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {
            "schema": {"type": "string", "format": "binary"},
            "example": f'{{"inputs": ["TI101", "FI102"], "target": "butane"}}\n{_EXAMPLE_FILE}',
        }
    },
}


@router.get("/sensors", openapi_extra=EVERY_ROLE)
def list_sensors(request: Request) -> SensorList:
    """List the sensors."""
    return SensorList(sensors=sensors.list_sensors(context_of(request), caller_of(request).sensors))


@router.put("/sensors/{sensor}", openapi_extra=ADMINS)
def put_sensor(
    request: Request,
    response: Response,
    sensor: SensorPath,
    body: SensorDocument,
    rename_target: bool = False,
    rename_input: Renames = (),
    dry_run: DryRun = False,
    based_on: BasedOn = None,
) -> SensorView | ChangeReport:
    """Make or change a sensor. A change keeps its history and retrains it.

    Lab results belong to their target's name. `rename_target` takes them along to a new name.
    Samples belong to their tag's name, and `rename_input` takes them along.
    """
    context, caller = context_of(request), caller_of(request)
    change = sensor, body, rename_target, caller.sensors, rename_input, based_on
    if dry_run:
        return dry_runs.try_sensor(context, *change)
    view = sensors.put_sensor(context, caller.name, *change)
    set_etag(response, view.etag)
    return view


@router.post("/sensors/{sensor}/rename", openapi_extra=ADMINS)
def rename_sensor(
    request: Request, sensor: SensorPath, body: NewName, based_on: BasedOn
) -> SensorView:
    """Rename a sensor. Its history, models, keys and audit log go with it.

    Feeds must then use the new name.
    """
    context, caller = context_of(request), caller_of(request)
    caller.require_whole_site()
    sensor_names.rename_sensor(context, caller.name, sensor, body.name, based_on)
    service_of(request).keyring.forget()
    return sensors.get_sensor(context, body.name)


@router.post(
    "/sensors/{sensor}",
    response_class=Response,
    responses=events.RESPONSES,
    openapi_extra=allow(requestBody=_NEW_SENSOR_BODY),
)
async def create_sensor(
    request: Request,
    sensor: Annotated[Name, Path(examples=["stabilizer"])],
    query: Annotated[NewSensorQuery, Query()],
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Make a sensor together with its history: all of it, or nothing.

    The body is its settings as one line of JSON, the history file, any extras, and any lab file.
    The answer is one JSON object a line. Its `event` is `working`, `progress` (with `done` and
    `total`), and at last `done` (with `sensor` and `imports`) or `problem` (with `detail`).
    """
    service, caller = service_of(request), caller_of(request)
    async with AsyncExitStack() as resources:
        resources.enter_context(service.uploads.place())
        history, lab = await resources.enter_async_context(uploaded_pair(request, query.lab_bytes))
        extras, source_files = await asyncio.to_thread(take_extras, history, query.extras_bytes)
        caller.require_sensor(extras.source.name if extras and extras.source else None)
        settings = await asyncio.to_thread(take_settings, history)
        asked = sensor, settings, query, history, lab, extras, *(source_files or ())
        attempt = await asyncio.to_thread(Attempt.of, caller.name, idempotency_key, *asked)
        new = creation.NewSensor(sensor, settings, caller.sensors, attempt, extras, source_files)
        await asyncio.to_thread(creation.check_new_sensor, service.context, new)
        work = partial(
            creation.create_sensor, service.context, caller.name, new, history, lab, query
        )
        lines = await resources.enter_async_context(events.reported(work, service.run_on_file))
        return events.EventStream(lines, resources.pop_all())


@router.get("/sensors/{sensor}", openapi_extra=EVERY_ROLE)
def get_sensor(request: Request, response: Response, sensor: SensorPath) -> SensorView:
    """Show a sensor's settings, its counts, and what it has learned."""
    view = sensors.get_sensor(context_of(request), sensor)
    set_etag(response, view.etag)
    return view


@router.delete("/sensors/{sensor}", status_code=204, openapi_extra=ADMINS)
def delete_sensor(request: Request, sensor: SensorPath, based_on: BasedOn) -> None:
    """Delete a sensor, with its lab results and models. The samples of a named asset stay."""
    caller = caller_of(request)
    sensors.delete_sensor(context_of(request), caller.name, sensor, based_on, caller.sensors)
    service_of(request).keyring.forget()


@router.post("/sensors/{sensor}/import", openapi_extra=allow(requestBody=FILE_BODY))
async def import_file(
    request: Request, sensor: SensorPath, query: Annotated[ImportQuery, Query()], if_match: IfMatch
) -> ImportReport:
    """Load a CSV, TSV, XLSX or Parquet file: inputs become samples, the target lab results.

    It is refused if it would change stored readings or results, unless it has `replace`.
    """
    query = conditional(query, if_match)
    return await run_import(request, lab_intake.import_file, sensor, query)


@router.delete("/sensors/{sensor}/samples", openapi_extra=ADMINS)
def remove_samples(
    request: Request, sensor: SensorPath, query: Annotated[RemovalQuery, Query()], if_match: IfMatch
) -> RemovalReport:
    """Remove a range of samples, or some of their tags. On a named asset, only its inputs."""
    query = conditional(query, if_match)
    return removal.remove_sensor_samples(context_of(request), caller_of(request), sensor, query)


async def run_import(
    request: Request, load: Importer, name: str, query: ImportQuery
) -> ImportReport:
    """Saves the uploaded file, and has `load` import it into the sensor or asset `name`."""
    service, caller = service_of(request), caller_of(request)
    with service.uploads.place():
        async with uploaded_file(request) as path:
            return await service.run_on_file(
                lambda: load(service.context, caller.name, name, path, query, caller.sensors)
            )
