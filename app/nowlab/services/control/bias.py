"""Sets the bias of a held version by hand, after a recalibration that someone knows about."""

from nowlab.conversion.times import bound_of, local_text
from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.gains import BiasResetReport, BiasResetRequest
from nowlab.services.context import ServiceContext
from nowlab.services.preconditions import require_as_seen
from nowlab.services.serving.bias_limits import ServedBias
from nowlab.services.serving.model_cache import current_models
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.clock import EARLIEST, SECOND, to_datetime, to_iso
from nowlab_storage.estimates import served_estimates
from nowlab_storage.registry import approvals
from nowlab_storage.registry.approvals import StoredReset


def reset_bias(
    context: ServiceContext,
    actor: str,
    name: str,
    request: BiasResetRequest,
    based_on: str | None = None,
) -> BiasResetReport:
    """Sets the bias of a sensor whose gains are held, and records that in the audit log.

    The new bias acts at once, ignoring `max_step` and `ramp`. The report also has the former bias.
    """
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        loaded = current_models(context, connection, sensor).regressors.get(sensor.settings.method)
        newest = sensor.last_sample or EARLIEST
        last_output = served_estimates.newest_outputs(connection, sensor.id, EARLIEST, newest, 1)
    if loaded is None or loaded.bias is None:
        raise ConflictError(
            'Only a sensor with "adapt": "bias" and a version that is not pinned has a bias to '
            "set. Otherwise confirm the first lab result after the recalibration.",
            "sensor",
        )
    version = loaded.version.version
    was, when = loaded.bias.at(newest / SECOND), None
    if last_output and last_output[0].bias is not None:
        was, when = last_output[0].bias, to_datetime(last_output[0].time)
    time = min(bound_of(request.time, sensor.layout.zone, newest), newest)
    if time < loaded.version.horizon:
        drawn = local_text(loaded.version.horizon, sensor.layout.zone)
        message = f"The version has learned from a result drawn at {drawn}."
        raise InvalidError(f"{message} A reset must be later.", "time")
    reset = StoredReset(version, time, request.bias, request.bias - loaded.bias.wanted.value)
    with context.database.write() as connection:
        locked = context.sensor(connection, name, lock=True)
        last = next(reversed(approvals.bias_resets(connection, sensor.id)), None)
        if last is not None and time < last.time:
            since = local_text(last.time, sensor.layout.zone)
            message = f"The bias was set again since, for {since}. A reset must be later."
            raise ConflictError(message, "time")
        if last is None or last._replace(step=reset.step) != reset:
            require_as_seen(connection, locked, based_on)
            approvals.add_reset(connection, sensor.id, reset)
            ServedBias.standing(version, newest, reset.bias, reset.bias).save(connection, sensor)
            sensors.raise_revisions(connection, sensor.id, "model_revision", output_offset=None)
            detail = {"bias": request.bias, "was": was, "at": to_iso(time), "note": request.note}
            audit.record(connection, actor, "bias.reset", name, **detail)
    return BiasResetReport(time=to_datetime(time), bias=request.bias, was=was, served=when)
