"""The current output of each sensor, as connectors write it to a control system."""

from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import Connection

from nowlab.messages.samples import ModelName, Prediction, ReasonView
from nowlab.services.context import ServiceContext
from nowlab.services.sensor import Sensor
from nowlab.times import format_duration
from nowlab_models.reasons import Code
from nowlab_storage.clock import MICROSECOND, SECOND, now, to_datetime
from nowlab_storage.estimates import served_estimates

CLOCK_LEAD = SECOND  # an estimate from further ahead waits for its time


def current_outputs(
    context: ServiceContext, names: Collection[str] | None, max_age: timedelta
) -> dict[str, Prediction]:
    """Each sensor's newest stored estimate, whoever sent its sample. A bad one has no numbers."""
    gone = {
        name: no_output(name, Code.NO_SENSOR, "There is no such sensor.") for name in names or ()
    }
    with context.database.read() as connection:
        sensors = context.sensors(connection, names)
        return gone | {sensor.name: _current(connection, sensor, max_age) for sensor in sensors}


def no_output(sensor: str, code: Code, message: str) -> Prediction:
    return Prediction(
        sensor=sensor,
        time=None,
        status="bad",
        reasons=[ReasonView(code=code.value, message=message, severity="bad")],
        model=ModelName(method="", version=None),
        value=None,
        lower=None,
        upper=None,
    )


def _current(connection: Connection, sensor: Sensor, max_age: timedelta) -> Prediction:
    present = now()
    span = present - max_age // MICROSECOND, present + CLOCK_LEAD
    found = served_estimates.newest_outputs(connection, sensor.id, *span, limit=1)
    if not found:
        message = f"There is no estimate of the last {format_duration(max_age)}."
        return no_output(sensor.name, Code.STALE, message)
    newest = found[0]
    usable = newest.status != "bad"
    return Prediction(
        sensor=sensor.name,
        time=to_datetime(newest.time),
        batch=newest.batch or None,
        status=newest.status,
        reasons=[ReasonView.model_validate(reason) for reason in newest.reasons],
        model=ModelName(method=newest.method, version=newest.version),
        value=newest.value if usable else None,
        lower=newest.lower if usable else None,
        upper=newest.upper if usable else None,
    )
