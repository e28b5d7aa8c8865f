"""What a sensor leaves behind when it moves from one named asset to other equipment."""

import numpy as np
from sqlalchemy import Connection

from nowlab.services.asset import Asset
from nowlab.services.labels.editor import Change
from nowlab.services.labels.fault_labels import FaultLabelEditor
from nowlab.services.sensor import Sensor
from nowlab_storage import sensors
from nowlab_storage.labels import fault_labels
from nowlab_storage.labels.results import swap_assets
from nowlab_storage.registry import deployments, versions


def leave_behind(connection: Connection, actor: str, sensor: Sensor, destination: Asset) -> None:
    """No version goes with it. Its labels do only if the destination has the same history.

    A label says what one unit was doing. Against a sister's tags of the same date it is noise.
    """
    for method in deployments.list_all(connection, sensor.id):
        deployments.change(connection, sensor.id, method, serving=None, pinned=False)
    for version in versions.list_versions(connection, sensor.id):
        named = {"asset": version.settings.get("asset") or sensor.settings.asset}
        versions.change(connection, version, settings=version.settings | named)
    if _same_history(connection, sensor, destination):
        return
    swap_assets(connection, sensor.id, sensor.layout.asset_id, destination.id)
    sensors.change(connection, sensor.id, bias_resets=None, calibrations=None, released=None)
    editor = FaultLabelEditor(connection, sensor, actor, needed=True)
    for label in fault_labels.list_all(connection, sensor.id):
        editor.apply(Change(label.id, {}, "retract", editor.revision_of(label.id)))
    editor.save()


def _same_history(connection: Connection, sensor: Sensor, destination: Asset) -> bool:
    """Whether a spread of its samples has readings that the destination has too, and no others."""
    own = sensor.reader(connection).spread()
    theirs = destination.reader(connection).at(own.times)
    rows = theirs.locate(own)
    gaps = np.array(
        [
            own.values[rows >= 0, slot] - theirs.values[rows[rows >= 0], tag.slot]
            for name, slot in sensor.layout.inputs.items()
            if (tag := destination.layout.tag(name))
        ]
    )
    return bool((gaps == 0).any() and not (np.abs(gaps) > 0).any())
