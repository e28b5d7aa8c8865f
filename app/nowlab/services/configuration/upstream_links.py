"""Keeps sound the links by which one sensor of an asset feeds another."""

from collections.abc import Mapping
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter

from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ConflictError, InvalidError
from nowlab.limits import MAX_UPSTREAM
from nowlab.messages.sensors import SensorSettings
from nowlab.services.asset import Asset
from nowlab.services.sensor import Sensor
from nowlab_models.registry import METHODS
from nowlab_storage import sensors
from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.historian import history_changes, upstream_estimates
from nowlab_storage.registry import versions

BySensor = Mapping[str, SensorSettings]


def upstream_first(every: BySensor) -> list[str]:
    """Returns the sensors' names, each after the sensors that feed it. Refuses a cycle."""
    graph = {name: list(one.upstream.values()) for name, one in every.items()}
    try:
        return [name for name in TopologicalSorter(graph).static_order() if name in every]
    except CycleError as error:
        message = f"A sensor cannot feed itself, and this is a cycle: {' → '.join(error.args[1])}."
        raise InvalidError(message, "inputs") from None


def require_sound_links(every: BySensor) -> None:
    """Raises if one of an asset's sensors uses another's estimate as an input in an invalid way.

    The upstream sensor must estimate at each sample, with no cycle and at most MAX_UPSTREAM
    estimates behind one sensor. A tag that is a sensor's handle (moved for control), or has gain
    bounds, must not also reach that sensor through an upstream one.
    """
    further: dict[str, list[str]] = {}  # the sensors upstream of each, once for each path
    for name in upstream_first(every):
        own = every[name]
        for source in own.upstream.values():
            if why := _why_cannot_feed(source, every):
                raise InvalidError(f"{name!r} cannot be fed by {source!r}: {why}", "inputs")
        further[name] = [one for up in own.upstream.values() for one in (up, *further[up])]
        if len(further[name]) > MAX_UPSTREAM:
            message = f"{name!r} would rest on over {MAX_UPSTREAM} estimates of other sensors."
            raise InvalidError(message, "inputs")
        read = {tag_key(tag.name): up for up in further[name] for tag in every[up].measured_tags}
        for tag in (one for one in own.input_tags if one.declaration.is_bounded or one.handle):
            if not tag.sensor and (source := read.get(tag_key(tag.name), "")):
                raise InvalidError(
                    f"In {name!r}, {tag.name} has a bound or is a handle, which its effect through "
                    f"{source!r} would break. Declare that in {source!r}.",
                    "inputs",
                )


def require_feeds_none(every: BySensor, name: str) -> None:
    """Raises ConflictError if the sensor `name` is an input of another sensor in `every`."""
    if fed := [other for other, one in every.items() if name in one.upstream.values()]:
        message = f"{name!r} feeds {', '.join(map(repr, fed))}. Take that input away first."
        raise ConflictError(message, "sensor")


def require_no_mistaken_input(
    connection: Connection, asset: Asset, name: str, settings: SensorSettings
) -> None:
    """Refuses a new input with no readings that is named like another sensor's target.

    It would stay missing, and was probably meant as that sensor's estimate.
    """
    layout, had = asset.layout, asset.layout.sensors.get(name)
    known = {*layout.declared, *(tag_key(tag.name) for tag in (had.measured_tags if had else ()))}
    for tag in settings.measured_tags:
        key, kept = tag_key(tag.name), layout.tag(tag.name)
        if key in known or tag.address or not (hint := layout.probably_meant(name, tag.name)):
            continue
        if kept is None or not asset.reader(connection).spread().has_reading([kept.slot]).any():
            way = "If it is a tag too, first add it to the asset's tags."
            raise InvalidError(f"{hint} {way}", "inputs")


def propagate_change(connection: Connection, old: Sensor, new: SensorSettings) -> None:
    """Passes a change of a sensor's settings on to the sensors that it feeds.

    It also deletes the stored upstream estimates that no longer apply: those from a sensor that has
    stopped feeding this one, and this one's own if its target changes.
    """
    before, after = (
        {tag_key(k): v for k, v in one.upstream.items()} for one in (old.settings, new)
    )
    kept = {link.id for key, link in old.layout.upstream.items() if after.get(key) == before[key]}
    if before.items() - after.items():
        _delete_upstream_estimates(connection, old, set(_upstream_ids(old)) - kept)
    for fed in downstream_of(connection, old):
        sensors.raise_revisions(connection, fed.id, "settings_revision")
        if new.target_key != old.settings.target_key and old.id in _upstream_ids(fed):
            _delete_upstream_estimates(connection, fed, {old.id})


def propagate_rename(connection: Connection, sensor: Sensor, new: str) -> None:
    """Writes a sensor's `new` name into the settings and versions of the sensors that it feeds."""

    def renamed(settings: dict[str, object]) -> dict[str, object]:
        """Returns dumped settings in which each input from the renamed sensor has its new name."""
        parsed = SensorSettings.model_validate(settings)
        inputs = [
            tag.model_copy(update={"sensor": new}) if tag.sensor == sensor.name else given
            for given, tag in zip(parsed.inputs, parsed.input_tags, strict=True)
        ]
        return parsed.model_copy(update={"inputs": inputs}).model_dump(mode="json")

    for fed in downstream_of(connection, sensor):
        settings = renamed(fed.settings.model_dump(mode="json"))
        sensors.raise_revisions(connection, fed.id, "settings_revision", settings=settings)
        for version in versions.list_versions(connection, fed.id):
            versions.change(connection, version, settings=renamed(version.settings))


def downstream_of(connection: Connection, sensor: Sensor) -> list[Sensor]:
    """Lists the sensors that use this sensor's estimate as an input, directly or through others."""
    states = sensors.list_of_asset(connection, sensor.layout.asset_id)
    every = (Sensor.load(connection, state) for state in states if state.id != sensor.id)
    return [one for one in every if sensor.id in (link.id for link in one.layout.all_upstream)]


def _upstream_ids(sensor: Sensor) -> list[int]:
    return [link.id for link in sensor.layout.upstream.values()]


def _delete_upstream_estimates(connection: Connection, fed: Sensor, upstream_ids: set[int]) -> None:
    """Deletes the estimates of these upstream sensors that are stored as the `fed` sensor's input.

    It also marks the `fed` sensor's whole history as no longer valid, so that it is trained again.
    """
    stored = upstream_estimates.list_all(connection, fed.id)
    draws = [draw for draw in stored if draw.upstream_id in upstream_ids]
    upstream_estimates.remove(connection, fed.id, draws)
    history_changes.withdraw_from_sensor(connection, fed.id, [(EARLIEST, LATEST)])


def _why_cannot_feed(source: str, every: BySensor) -> str | None:
    """Returns why `source` cannot feed another sensor, or None if it can."""
    if (found := every.get(source)) is None:
        by_target = {one.target_key: name for name, one in every.items()}
        near = [
            *filter(None, [by_target.get(tag_key(source))]),
            *get_close_matches(source, every, 1),
        ]
        return "its asset has no such sensor. " + (
            f"Is it {near[0]!r}?" if near else "Make it first."
        )
    if found.batch is not None or METHODS[found.method].classifies or found.target is None:
        return "that sensor does not estimate a quality at each sample."
    return None
