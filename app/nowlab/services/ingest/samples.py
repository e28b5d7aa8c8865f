"""Stores samples, alone or with the estimates served for them."""

from collections.abc import Sequence

from nowlab.errors import NotFoundError
from nowlab.messages.samples import SamplesReport, SamplesRequest
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.intake import take_in
from nowlab.services.ingest.sample_cache import note_stored
from nowlab.services.sensor import Sensor
from nowlab_storage import sensors
from nowlab_storage.estimates import served_estimates
from nowlab_storage.estimates.served_estimates import StoredEstimate
from nowlab_storage.historian import sample_writer
from nowlab_storage.historian.sample_set import Readings


def store_samples(context: ServiceContext, request: SamplesRequest) -> SamplesReport:
    with context.database.read() as connection:
        sensor = context.sensor(connection, request.sensor)
        intake = take_in(connection, sensor, request.samples, single=False)
    return SamplesReport(
        accepted=len(intake.indices),
        stored=commit(context, sensor, intake.readings) if intake.indices else 0,
        rejected=intake.rejected,
        ignored_tags=intake.ignored_tags,
    )


def commit(
    context: ServiceContext,
    sensor: Sensor,
    readings: Readings,
    served: Sequence[StoredEstimate] = (),
) -> int:
    """Returns how many samples were new or changed."""
    with context.database.write() as connection:
        locked = context.sensor(connection, sensor.name, lock=True)
        if locked.id != sensor.id:
            raise NotFoundError(f"The sensor {sensor.name!r} was just deleted.", "sensor")
        changed = sample_writer.store(
            connection, locked.state, readings.widened(locked.layout.width)
        )
        if served:
            served_estimates.store(connection, sensor.id, served)
            first = min(estimate.time for estimate in served)
            if locked.state.first_served is None or first < locked.state.first_served:
                sensors.change(connection, sensor.id, first_served=first)
    note_stored(context.cache(locked), locked, changed)
    return len(changed)
