"""Stores samples, alone or with the estimates that were served for them."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection

from nowlab.messages.samples import Addressed, SamplesReport, SamplesRequest
from nowlab.services.asset import Asset
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.request_samples import parse_samples
from nowlab.services.ingest.request_size import check_request_size
from nowlab.services.ingest.sample_cache import note_stored
from nowlab.services.sensor import Sensor
from nowlab_storage import sensors
from nowlab_storage.estimates import served_estimates
from nowlab_storage.estimates.served_estimates import StoredEstimate
from nowlab_storage.historian import sample_writer
from nowlab_storage.historian.sample_set import Readings

ServedBy = tuple[Sensor, Sequence[StoredEstimate]]


def store_samples(
    context: ServiceContext, request: SamplesRequest, allowed: Collection[str] | None = None
) -> SamplesReport:
    """`allowed` are the sensors of the caller's key; None is all."""
    with context.database.read() as connection:
        asset, _ = addressed(context, connection, request)
        asset.require_open_to(allowed)
        check_request_size(len(request.samples), asset)
        received = parse_samples(connection, asset, request.samples, single=False)
    return SamplesReport(
        accepted=len(received.indices),
        stored=commit(context, asset, received.readings) if received.indices else 0,
        rejected=received.rejected,
        ignored_tags=received.ignored_tags,
    )


def addressed(
    context: ServiceContext, connection: Connection, request: Addressed
) -> tuple[Asset, list[Sensor]]:
    """The asset that takes a request's samples, and the sensors that answer it."""
    if request.sensor is not None:
        sensor = context.sensor(connection, request.sensor)
        return context.asset(connection, sensor.state.asset), [sensor]
    asset = context.named_asset(connection, request.asset or "")
    return asset, context.sensors_of(connection, asset)


def commit(
    context: ServiceContext, asset: Asset, readings: Readings, served: Sequence[ServedBy] = ()
) -> int:
    """Store readings and estimates in one transaction. Returns how many samples changed."""
    with context.database.write() as connection:
        locked = context.refreshed(connection, asset, lock=True)
        changed = sample_writer.store(
            connection, locked.state, readings.widened(locked.layout.width)
        )
        store_estimates(connection, locked, served)
    note_stored(context, locked, changed)
    return len(changed)


def store_estimates(connection: Connection, locked: Asset, served: Sequence[ServedBy]) -> None:
    """Those of a sensor that has been deleted since it answered are left out."""
    for sensor, estimates in served:
        if sensor.state.asset.settings_revision != locked.state.settings_revision:
            present = sensors.find(connection, sensor.name)
            if present is None or present.id != sensor.id:
                continue
        if estimates:
            served_estimates.store(connection, sensor.id, estimates)
            first = min(estimate.time for estimate in estimates)
            if sensor.state.first_served is None or first < sensor.state.first_served:
                sensors.note_served(connection, sensor.id, first)
