"""The dry run of an import that makes a sensor. It runs on a scratch database, not the service."""

from datetime import datetime
from pathlib import Path
from typing import Any

from nowlab.backtest.run import ACTOR, scratch_context
from nowlab.client import Client
from nowlab.limits import MAX_BATCH
from nowlab.messages.assets import AssetView
from nowlab.messages.files import ImportReport, NewSensorQuery
from nowlab.messages.samples import SamplesRequest
from nowlab.messages.sensors import SensorSettings
from nowlab.services.configuration import assets, sensors
from nowlab.services.configuration.creation import NewSensor, create_sensor
from nowlab.services.context import ServiceContext
from nowlab.services.ingest import samples


def import_into_scratch(
    client: Client,
    name: str,
    settings: SensorSettings,
    files: tuple[Path, Path | None],
    reading: NewSensorQuery,
    span: tuple[datetime, datetime],
) -> list[ImportReport]:
    """Imports the files into a throwaway service, and returns a dry-run report for each file.

    `span` is the first and last time of the history file's samples. An asset that exists is copied
    first, so that the counts and refusals are the real import's.
    """
    asset = client.find_asset(settings.asset) if settings.asset else None
    with scratch_context() as context:
        if asset is not None:
            _copy_settings(client, context, asset)
            _copy_samples(client, context, asset.name, *span)
        made = create_sensor(context, ACTOR, NewSensor(name, settings), *files, reading)
    return [
        report.model_copy(update={"dry_run": True, "import_id": None}) for report in made.imports
    ]


def _copy_settings(client: Client, context: ServiceContext, asset: AssetView) -> None:
    """Recreates the service's asset and its sensors in the scratch database, without data."""
    settings = asset.settings()
    if settings.timezone == "UTC":  # also shown for an asset with no zone, whose sensor sets it
        settings = settings.model_copy(update={"timezone": None})
    assets.put_asset(context, ACTOR, asset.name, settings)
    for name in asset.sensors:
        # Not its method, which may be a plug-in that only the service has.
        known = client.sensor(name).settings().model_dump(exclude={"method", "params"})
        sensors.put_sensor(context, ACTOR, name, SensorSettings(**known))


def _copy_samples(
    client: Client,
    context: ServiceContext,
    asset: str,
    start: datetime | None,
    end: datetime | None,
) -> None:
    """Copies the asset's samples in a time range from the service into the scratch database."""
    while start is not None:
        page = client.asset_samples(asset, start=start, end=end, limit=MAX_BATCH)
        items: list[Any] = [one.model_dump(mode="json") for one in page.samples]
        if items:
            samples.store_samples(context, SamplesRequest(asset=asset, samples=items))
        start = page.next
