"""Keeps the labels and samples of one unit from those of another when a sensor moves."""

from collections.abc import Iterable

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ConflictError
from nowlab.messages.sensors import SensorSettings
from nowlab.services.asset import Asset
from nowlab.services.labels.editor import Change
from nowlab.services.labels.fault_labels import FaultLabelEditor
from nowlab.services.sensor import Sensor
from nowlab_storage import sensors
from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.historian import history_changes
from nowlab_storage.historian.sample_set import SampleSet
from nowlab_storage.labels import fault_labels
from nowlab_storage.labels.results import swap_assets
from nowlab_storage.registry import deployments, versions


def leave_behind(connection: Connection, actor: str, sensor: Sensor, destination: Asset) -> None:
    """Detaches a sensor that is moving to `destination` from what it learned on its old asset.

    No version serves any longer. Unless the destination has the same history, its lab results stay
    with the old asset and its fault labels are retracted: a label says what one unit was doing, and
    is noise against another unit's tags.
    """
    for method in deployments.list_all(connection, sensor.id):
        deployments.change(connection, sensor.id, method, serving=None, pinned=False)
    for version in versions.list_versions(connection, sensor.id):
        named = {"asset": version.settings.get("asset") or sensor.settings.asset}
        versions.change(connection, version, settings=version.settings | named)
    # It will not hear of corrections to the samples that it leaves, and it may come back.
    history_changes.withdraw_from_sensor(connection, sensor.id, [(EARLIEST, LATEST)])
    if _has_same_history(connection, sensor, destination):
        return
    swap_assets(connection, sensor.id, sensor.layout.asset_id, destination.id)
    sensors.change(connection, sensor.id, bias_resets=None, calibrations=None)
    editor = FaultLabelEditor(connection, sensor, actor, needed=True)
    for label in fault_labels.list_all(connection, sensor.id):
        editor.apply(Change(label.id, {}, "retract", editor.revision_of(label.id)))
    editor.save()


def require_same_unit(
    connection: Connection, sensor: Sensor, settings: SensorSettings, destination: Asset
) -> None:
    """Refuses to merge a sensor's own samples into an asset that may be other equipment.

    That is an asset which has readings of the sensor's tags, but not the same readings.
    """
    if not sensor.state.asset.sample_count or _has_same_history(connection, sensor, destination):
        return
    names = [*sensor.layout.inputs, *(tag.name for tag in settings.measured_tags)]
    if present := _slots_with_readings(destination, destination.reader(connection).spread(), names):
        raise ConflictError(
            f"The asset {destination.name!r} has readings of {', '.join(list(present)[:3])} that "
            "do not match the sensor's own, so it may be other equipment. If it is the same, "
            "import the sensor's samples there first. If not, first give the sensor a new asset, "
            "which keeps its samples and labels.",
            "asset",
        )


def _has_same_history(connection: Connection, sensor: Sensor, destination: Asset) -> bool:
    """Says whether the destination has the same readings of the sensor's inputs as its own asset.

    They are compared at times spread over both histories. Each input that both have must be equal
    at least once, and never differ. One equal tag is not enough, since two units may share one,
    such as the outside temperature.
    """
    readers = sensor.reader(connection), destination.reader(connection)
    times = np.concatenate([reader.spread().times for reader in readers])
    own, theirs = (reader.at(times) for reader in readers)
    rows, inputs = theirs.locate(own), sensor.layout.inputs
    differences = [
        own.values[rows >= 0, inputs[name]] - theirs.values[rows[rows >= 0], slot]
        for name, slot in _slots_with_readings(destination, theirs, inputs).items()
        if own.has_reading([inputs[name]]).any()
    ]
    return bool(differences) and all(
        (difference == 0).any() and not (np.abs(difference) > 0).any() for difference in differences
    )


def _slots_with_readings(asset: Asset, samples: SampleSet, names: Iterable[str]) -> dict[str, int]:
    """Returns the column number of each of these tags that has a reading in `samples`."""
    slot_of = {tag_key(name): slot for slot, name in enumerate(asset.layout.slots)}
    slots = {name: slot_of[tag_key(name)] for name in names if tag_key(name) in slot_of}
    return {name: slot for name, slot in slots.items() if samples.has_reading([slot]).any()}
