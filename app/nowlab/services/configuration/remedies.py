"""Applies a remedy from screening to a sensor, as the ordinary changes that it is made of."""

from collections.abc import Collection

from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.base import parse_item
from nowlab.messages.labels import LabelsRequest
from nowlab.messages.screening import Remedy
from nowlab.messages.sensor_changes import changed_settings
from nowlab.messages.sensor_views import SensorView
from nowlab.messages.sensors import SensorSettings
from nowlab.services.configuration import sensors
from nowlab.services.context import ServiceContext
from nowlab.services.labels.exclusions import add_exclusion
from nowlab.services.preconditions import require_as_seen
from nowlab.services.serving.lab_intake import receive_labels


def apply_remedy(
    context: ServiceContext,
    actor: str,
    name: str,
    remedy: Remedy,
    allowed: Collection[str] | None = None,
    based_on: str | None = None,
) -> SensorView:
    """Applies a remedy from screening (settings, exclusions, labels), and returns the sensor.

    Settings and exclusions are one commit, and the corrections of lab results another.
    """
    if remedy.result_shift is not None:
        message = "result_shift is for reading a file. Screen the sensor itself for its remedy."
        raise InvalidError(message, "result_shift")
    with context.database.alone() as connection:
        sensor = context.sensor(connection, name, lock=True)
        require_as_seen(connection, sensor, based_on)
        before = sensor.settings.model_dump(mode="json")
        settings = parse_item(SensorSettings, changed_settings(before, remedy.settings))
        # The exclusions go first, while the sensor still reads all their tags.
        for period in remedy.exclude:
            add_exclusion(connection, actor, sensor, period)
        if settings != sensor.settings:
            sensors.change_sensor(connection, actor, name, settings, allowed=allowed)
    if remedy.labels:
        report = receive_labels(context, actor, LabelsRequest(sensor=name, labels=remedy.labels))
        if report.rejected:
            count, why = len(report.rejected), report.rejected[0].detail
            raise ConflictError(f"All is applied but the corrections of {count} results. {why}")
    return sensors.get_sensor(context, name)
