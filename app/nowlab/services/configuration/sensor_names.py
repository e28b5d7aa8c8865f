"""Gives a sensor a new name."""

from sqlalchemy import Connection

from nowlab.errors import ConflictError
from nowlab.services.configuration.sensors import require_no_transfer_targets
from nowlab.services.configuration.upstream_links import propagate_rename
from nowlab.services.context import ServiceContext
from nowlab.services.preconditions import require_as_seen
from nowlab_storage import sensors
from nowlab_storage.admin import audit, keys
from nowlab_storage.historian import assets
from nowlab_storage.registry import deployments, versions


def rename_sensor(
    context: ServiceContext, actor: str, name: str, new: str, based_on: str | None = None
) -> None:
    """Renames a sensor. Its history, its models, its keys and its audit log go with it."""
    with context.database.alone() as connection:
        sensor = context.sensor(connection, name, lock=True)
        if new == name:
            return
        require_as_seen(connection, sensor, based_on)
        if sensors.find(connection, new) is not None:
            raise ConflictError(f"There is a sensor {new!r} already. Take another name.", "name")
        require_no_transfer_targets(connection, sensor)
        propagate_rename(connection, sensor, new)
        sensors.change(connection, sensor.id, name=new)
        sensors.raise_revisions(connection, sensor.id, "settings_revision")
        _rename_source(connection, sensor.id, name, new)
        assets.change_setup(connection, sensor.layout.asset_id)
        for key in keys.list_all(connection):
            if key.sensors is not None and name in key.sensors:
                covered = dict.fromkeys(new if one == name else one for one in key.sensors)
                keys.limit_to(connection, key.name, list(covered))
        audit.rename_sensor(connection, name, new)
        audit.record(connection, actor, "sensor.renamed", new, old=name, new=new)
    context.forget(name)


def _rename_source(connection: Connection, sensor_id: int, old: str, new: str) -> None:
    """Replaces the source name `old` with `new` in the sensor's deployments and versions.

    A sensor is its own source when it transfers between two of its periods.
    """
    for one in deployments.list_all(connection, sensor_id).values():
        for field, config in (("config", one.config), ("request", one.request)):
            if config and config.get("source") == old:
                renamed = {field: config | {"source": new}}
                deployments.change(connection, sensor_id, one.method, **renamed)
    for version in versions.list_versions(connection, sensor_id):
        if version.config.get("source") == old:
            versions.change(connection, version, config=version.config | {"source": new})
