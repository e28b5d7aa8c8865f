"""Lists versions with what stands in the way of serving each, so that no dead end is offered."""

import json
from collections.abc import Collection

from nowlab.errors import InvalidError
from nowlab.messages.models import ModelView
from nowlab.services.context import ServiceContext
from nowlab.services.sensor import Sensor
from nowlab.services.serving.holding import obstacle
from nowlab.services.training import catalog
from nowlab.services.training.moves import settings_for
from nowlab.services.training.training_run import rebuild_obstacle
from nowlab_storage.registry import versions
from nowlab_storage.registry.versions import Version


def list_models(
    context: ServiceContext, name: str | None, allowed: Collection[str] | None
) -> list[ModelView]:
    """Lists the versions of the sensor `name` or, if None, of all `allowed` sensors.

    For one sensor, each version also says what keeps it from serving, and if it can be approved.
    """
    views = catalog.list_models(context, name, allowed)
    if name is None:
        return views
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        stored = {one.version: one for one in versions.list_versions(connection, sensor.id)}
        gone = {number: rebuild_obstacle(connection, sensor, one) for number, one in stored.items()}
    verdicts: dict[str, tuple[str | None, bool]] = {}  # most versions share their set-up
    for view in views:
        if not view.member_of and (version := stored.get(view.version or 0)):
            setup = json.dumps([version.method, version.settings, version.config])
            if setup not in verdicts:
                verdicts[setup] = (
                    obstacle(sensor.settings, version),
                    _is_approvable(sensor, version),
                )
            view.obstacle, may_lead = verdicts[setup]
            if why := gone[version.version]:
                view.obstacle, may_lead = why, False
            view.approvable = may_lead and (version.loadable or sensor.settings.batch is not None)
    return views


def _is_approvable(sensor: Sensor, version: Version) -> bool:
    """Says whether the version could be approved as the sensor's own model."""
    try:
        return obstacle(settings_for(sensor, version), version) is None
    except InvalidError:
        return False
