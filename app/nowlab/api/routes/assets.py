"""Assets: the equipment whose samples sensors share. A key must cover all of an asset's sensors."""

from functools import partial
from typing import Annotated

from fastapi import Path, Query, Request, Response

from nowlab.api.conditions import BasedOn, IfMatch, conditional, set_etag
from nowlab.api.context import caller_of, context_of
from nowlab.api.downloads import ALSO_CSV, page_or_csv
from nowlab.api.guard import ADMINS, EVERY_ROLE, READERS, allow, guarded_router
from nowlab.api.routes.sensors import FILE_BODY, DryRun, Renames, run_import
from nowlab.messages.assets import AssetList, AssetView
from nowlab.messages.base import Name
from nowlab.messages.change_reports import ChangeReport
from nowlab.messages.files import ImportQuery, ImportReport
from nowlab.messages.history import HistoryQuery, SamplePage
from nowlab.messages.samples import RemovalQuery, RemovalReport
from nowlab.messages.settings_files import AssetDocument
from nowlab.services.configuration import assets, dry_runs
from nowlab.services.ingest import removal
from nowlab.services.monitoring import history
from nowlab.services.serving import lab_intake

router = guarded_router("assets")

AssetPath = Annotated[Name, Path(examples=["column"])]


@router.get("/assets", openapi_extra=EVERY_ROLE)
def list_assets(request: Request) -> AssetList:
    """List the assets."""
    return AssetList(assets=assets.list_assets(context_of(request), caller_of(request).sensors))


@router.put("/assets/{asset}", openapi_extra=ADMINS)
def put_asset(
    request: Request,
    asset: AssetPath,
    body: AssetDocument,
    rename_tag: Renames = (),
    dry_run: DryRun = False,
    based_on: BasedOn = None,
) -> AssetView | ChangeReport:
    """Make or change an asset. Making a sensor that names a new asset also makes the asset.

    `rename_tag` gives a tag and its history a new name, also in every sensor that reads it.
    """
    context, caller = context_of(request), caller_of(request)
    change = asset, body, caller.sensors, rename_tag, based_on
    if dry_run:
        return dry_runs.try_asset(context, *change)
    return assets.put_asset(context, caller.name, *change)


@router.get("/assets/{asset}", openapi_extra=EVERY_ROLE)
def get_asset(request: Request, response: Response, asset: AssetPath) -> AssetView:
    """Show an asset's tags, its sensors, and how many samples it has."""
    view = assets.get_asset(context_of(request), asset, caller_of(request).sensors)
    set_etag(response, view.digest)
    return view


@router.post("/assets/{asset}/import", openapi_extra=allow(requestBody=FILE_BODY))
async def import_into_asset(
    request: Request, asset: AssetPath, query: Annotated[ImportQuery, Query()], if_match: IfMatch
) -> ImportReport:
    """Import a file into an asset. Its sensors' targets become lab results, the rest tags."""
    query = conditional(query, if_match)
    return await run_import(request, lab_intake.import_into_asset, asset, query)


@router.get(
    "/assets/{asset}/samples", response_model=SamplePage, responses=ALSO_CSV, openapi_extra=READERS
)
def read_asset_samples(
    request: Request, asset: AssetPath, query: Annotated[HistoryQuery, Query()]
) -> Response:
    """Read an asset's stored samples, with all its tags."""
    read = partial(
        history.read_asset_samples, context_of(request), asset, caller_of(request).sensors
    )
    return page_or_csv(read, query, "samples")


@router.delete("/assets/{asset}/samples", openapi_extra=ADMINS)
def remove_asset_samples(
    request: Request, asset: AssetPath, query: Annotated[RemovalQuery, Query()], if_match: IfMatch
) -> RemovalReport:
    """Remove a range of samples, or some of their tags."""
    query = conditional(query, if_match)
    return removal.remove_asset_samples(context_of(request), caller_of(request), asset, query)


@router.delete("/assets/{asset}", status_code=204, openapi_extra=ADMINS)
def delete_asset(request: Request, asset: AssetPath, based_on: BasedOn) -> None:
    """Delete an asset with all its samples. This is refused while a sensor reads the asset."""
    caller = caller_of(request)
    assets.delete_asset(context_of(request), caller.name, asset, caller.sensors, based_on)
