"""Makes, changes, shows and deletes sensors."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.sensor_specs import sensor_spec
from nowlab.messages.sensor_views import Counts, Learned, SensorView
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.settings_files import ABSENT, digest_of
from nowlab.services.access import withdraw_sensor
from nowlab.services.asset import Asset
from nowlab.services.configuration import moving, placement, renaming, upstream_links
from nowlab.services.configuration.consequences import inputs_without_history
from nowlab.services.configuration.differences import differences
from nowlab.services.configuration.grades import require_real_grades
from nowlab.services.configuration.joining import staged_join
from nowlab.services.configuration.placement import SampleCopy
from nowlab.services.configuration.remarks import describe_insights
from nowlab.services.configuration.renaming import Rename
from nowlab.services.context import ServiceContext
from nowlab.services.feed_access import OwnFeeds
from nowlab.services.labels.analysers import analyser_views
from nowlab.services.preconditions import etag_of, require_as_seen, require_etag
from nowlab.services.sensor import Sensor
from nowlab.services.serving.bumpless import bumpless_transfer
from nowlab.services.training.catalog import serving_versions
from nowlab.services.training_config import TrainingConfig, check_control, check_method
from nowlab_models.registry import METHODS
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.clock import EARLIEST, MICROSECOND, to_datetime
from nowlab_storage.historian import assets
from nowlab_storage.labels import exclusions, fault_labels
from nowlab_storage.labels.results import ResultStore, mark_unchecked
from nowlab_storage.registry import deployments
from nowlab_storage.registry.versions import Version


def put_sensor(
    context: ServiceContext,
    actor: str,
    name: str,
    settings: SensorSettings,
    rename_target: bool = False,
    allowed: Collection[str] | None = None,
    rename_input: Sequence[str] = (),
    based_on: str | None = None,
) -> SensorView:
    """Makes or changes a sensor, and returns it.

    Lab results belong to their target's name, so a new target starts with no results, unless
    `rename_target` is set.
    """
    check_settings(settings)  # before any samples are copied
    with context.database.read() as connection:
        found = sensors.find(connection, name) if rename_input else None
        present = None if found is None else context.asset(connection, found.asset)
    with (
        staged_join(context.database, present, rename_input, allowed) as join,
        placement.copied_samples(context.database, name, settings, allowed) as copy,
        context.database.alone() as connection,
    ):
        asset, renames = change_sensor(
            connection, actor, name, settings, rename_target, allowed, rename_input, based_on, copy
        )
        join.publish(connection, asset, renames)
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        view = _sensor_view(connection, sensor)
        view.inputs_without_history = inputs_without_history(connection, sensor)
    return view


def change_sensor(
    connection: Connection,
    actor: str,
    name: str,
    settings: SensorSettings,
    rename_target: bool = False,
    allowed: Collection[str] | None = None,
    rename_input: Sequence[str] = (),
    based_on: str | None = None,
    copy: SampleCopy | None = None,
    with_others: bool = False,
) -> tuple[Asset, list[Rename]]:
    """Makes or changes a sensor inside `Database.alone`; returns its asset and the tag renames.

    `copy` has the staged samples of a sensor that joins an existing asset. Set `with_others` if
    several sensors change together: the caller must then check afterwards which feed which.
    """
    check_settings(settings)
    feeds = OwnFeeds(connection, allowed)
    asset = placement.destination_of(connection, name, settings, allowed)
    if based_on is not None:
        found = Sensor.find(connection, name)
        if found is None:
            require_etag(f"sensor {name!r}", ABSENT, based_on)
        elif digest_of(found.settings) != digest_of(settings):  # a retry finds its own there
            require_as_seen(connection, found, based_on)
    if rename_input and name not in asset.layout.sensors:
        message = "An input cannot be renamed while its sensor is made or moves to another asset."
        raise ConflictError(message, "rename_input")
    asset, renames = rename_tags(connection, actor, asset, rename_input, "rename_input")
    for rename in renames:
        settings = rename.applied_to(settings, sent=True)
        if tag_key(rename.new) not in {tag_key(tag.name) for tag in settings.measured_tags}:
            raise InvalidError(f"{rename.new!r} is not among the inputs.", "rename_input")
    settings = placement.with_timezone(asset, name, settings)
    placement.require_formula_tags(asset, settings)
    old = Sensor.find(connection, name)
    upstream_links.require_no_mistaken_input(connection, asset, name, settings)
    if not with_others:
        upstream_links.require_sound_links({**asset.layout.sensors, name: settings})
        if old is not None and old.layout.asset_id != asset.id:
            upstream_links.require_feeds_none(
                Asset.load(connection, old.state.asset).layout.sensors, name
            )
    if old is None:
        add_sensor(connection, actor, name, settings, asset)
    elif old.settings != settings:
        with bumpless_transfer(connection, old):
            upstream_links.propagate_change(connection, old, settings)
            _move_to_asset(connection, actor, old, asset, copy)
            _adapt_to_new_settings(connection, old, settings, rename_target)
            _save_settings(connection, old.id, name, asset, settings, old.layout.own_slots)
        if changes := list(map(str, differences(old.settings, settings))):
            audit.record(connection, actor, "sensor.changed", name, changes=changes)
    feeds.require_no_others()
    require_real_grades(connection, name, old)
    return asset, renames


def add_sensor(
    connection: Connection, actor: str, name: str, settings: SensorSettings, asset: Asset
) -> None:
    """Adds a new sensor to a locked asset. Call it inside `Database.alone`."""
    settings = placement.with_timezone(asset, name, settings)
    _save_settings(
        connection, sensors.create(connection, name, asset.id), name, asset, settings, []
    )
    audit.record(connection, actor, "sensor.created", name, **_settings_for_audit(settings))


def rename_tags(
    connection: Connection, actor: str, asset: Asset, texts: Sequence[str], field: str
) -> tuple[Asset, list[Rename]]:
    """Renames tags of a locked asset in all its sensors; returns the new asset and the renames.

    `texts` are the renames as `old:new`, and `field` is the request's field to name in errors.
    """
    renames = []
    for text in texts:
        renames.append(renaming.parse_rename(connection, asset, text, field))
        for sensor, settings in renaming.rename_tag(connection, actor, asset, renames[-1]):
            _adapt_to_new_settings(connection, sensor, settings, rename_target=False)
        asset = Asset.load(connection, assets.get(connection, asset.id) or asset.state)
    return asset, renames


def get_sensor(context: ServiceContext, name: str) -> SensorView:
    with context.database.read() as connection:
        return _sensor_view(connection, context.sensor(connection, name))


def list_sensors(context: ServiceContext, allowed: Collection[str] | None) -> list[SensorView]:
    with context.database.read() as connection:
        return [_sensor_view(connection, sensor) for sensor in context.sensors(connection, allowed)]


def delete_sensor(
    context: ServiceContext,
    actor: str,
    name: str,
    based_on: str | None = None,
    allowed: Collection[str] | None = None,
) -> None:
    """Deletes a sensor. Its samples go too, unless they are a named asset's."""
    with context.database.alone() as connection:
        sensor = context.sensor(connection, name, lock=True)
        asset = Asset.load(connection, sensor.state.asset)
        asset.require_open_to(allowed)
        upstream_links.require_feeds_none(asset.layout.sensors, name)
        require_as_seen(connection, sensor, based_on)
        require_no_transfer_targets(connection, sensor)
        sensors.remove(connection, sensor.id)
        _leave_asset(connection, sensor)
        withdraw_sensor(connection, actor, name)
        samples = 0 if sensor.layout.shares_asset else sensor.state.asset.sample_count
        audit.record(connection, actor, "sensor.deleted", name, samples=samples)
    context.forget(name)


def check_settings(settings: SensorSettings) -> None:
    """Raises if the method, its parameters or the control settings are invalid."""
    check_method(settings.method, settings.params)
    check_control(settings)


def _settings_for_audit(settings: SensorSettings) -> dict[str, Any]:
    """Returns the settings that are not None, for the audit log."""
    return {key: one for key, one in settings.model_dump(mode="json").items() if one is not None}


def _save_settings(
    connection: Connection,
    sensor_id: int,
    name: str,
    asset: Asset,
    settings: SensorSettings,
    slots: list[str],
) -> None:
    """Stores a sensor's settings, gives its asset any new tags, and raises its revisions.

    `slots` are the keys of the tags that the sensor has read so far. It also makes sure that the
    method has a deployment, and has the lab results checked again, as against the target's limits.
    """
    slots = list(dict.fromkeys(slots + [tag_key(tag.name) for tag in settings.measured_tags]))
    placement.add_sensor_tags(connection, asset, name, settings, slots)
    sensors.change(connection, sensor_id, settings=settings.model_dump(mode="json"), slots=slots)
    deployments.ensure(connection, sensor_id, settings.method)
    target = sensor_spec(settings).target
    ResultStore(connection, sensor_id, settings.target_key).apply_limits(target.low, target.high)
    mark_unchecked(connection, sensor_id, EARLIEST)
    sensors.note_labels(connection, sensor_id, settings.target_key)
    sensors.raise_revisions(connection, sensor_id, "settings_revision", "model_revision")


def _move_to_asset(
    connection: Connection, actor: str, old: Sensor, asset: Asset, copy: SampleCopy | None
) -> None:
    """Moves the sensor to `asset`, unless it is there already.

    Samples of a named asset stay behind. Samples of a private asset come along, staged in `copy`.
    """
    if old.layout.asset_id == asset.id:
        return
    if old.layout.shares_asset:
        require_no_transfer_targets(connection, old)
        moving.leave_behind(connection, actor, old, asset)
    elif copy is None:
        message = f"Its samples must first be copied into the asset {asset.name!r}."
        raise ConflictError(f"{message} Send its settings again, by themselves.", "asset")
    else:
        copy.publish(connection, old, asset)
    sensors.change(connection, old.id, asset_id=asset.id, changed_from=EARLIEST)
    _leave_asset(connection, old)


def _leave_asset(connection: Connection, sensor: Sensor) -> None:
    """Deletes the sensor's private asset, or marks a shared one as changed."""
    if sensor.layout.shares_asset:
        assets.change_setup(connection, sensor.layout.asset_id)
    else:
        assets.remove(connection, sensor.layout.asset_id)


def require_no_transfer_targets(connection: Connection, source: Sensor) -> None:
    """Raises ConflictError if another sensor has a transfer model that learns from `source`."""
    transferring = set(deployments.list_transfer_targets(connection, source.name)) - {source.id}
    if names := [state.name for state in sensors.list_all(connection) if state.id in transferring]:
        raise ConflictError(
            f"{', '.join(names)} transfers from this sensor's tags and results. "
            "Drop that model first.",
            "sensor",
        )


def _adapt_to_new_settings(
    connection: Connection, old: Sensor, new: SensorSettings, rename_target: bool
) -> None:
    """Adapts the sensor's lab results and deployments to its new settings.

    Results follow a new lab delay, and go to the new target if it is renamed or is the first. A pin
    ends if its method would now be trained differently.
    """
    keeps_inputs = {tag_key(tag.name) for tag in new.measured_tags} >= set(
        map(tag_key, old.layout.inputs)
    )
    if not keeps_inputs or (new.target_key != old.settings.target_key and not rename_target):
        require_no_transfer_targets(connection, old)
    store, new_store = old.results(connection), ResultStore(connection, old.id, new.target_key)
    if new.lab_delay != old.settings.lab_delay:
        store.change_delay(old.settings.lab_delay // MICROSECOND, new.lab_delay // MICROSECOND)
    if new.target_key != old.settings.target_key and (rename_target or old.settings.target is None):
        if new_store.is_empty():
            store.rename_target(new.target_key)
            for one in exclusions.list_all(connection, old.id):
                if one.tag and new.target_tag and tag_key(one.tag) == old.settings.target_key:
                    exclusions.change(connection, one.id, tag=new.target_tag.name)
        elif rename_target:
            raise ConflictError(f"{new.target_key!r} already has results of its own.", "target")
    for deployment in deployments.list_all(connection, old.id).values():
        config = TrainingConfig(**deployment.config)
        switched = new.method != old.settings.method and not config.requested
        if deployment.method == new.method and (switched or new.params != old.settings.params):
            config.params = {}  # the new settings win over an earlier request's
        elif deployment.method == old.settings.method and switched:
            config.params = old.settings.params | config.params  # it may still serve, unchanged
        unchanged = config.spec(new, deployment.method) == TrainingConfig(**deployment.config).spec(
            old.settings, deployment.method
        )
        deployments.change(
            connection,
            old.id,
            deployment.method,
            config=config.model_dump(),
            pinned=deployment.pinned and unchanged,
        )


def _sensor_view(connection: Connection, sensor: Sensor) -> SensorView:
    """Returns the sensor as the API shows it: settings, counts, and what its models learned."""
    state, store, etag = sensor.state, sensor.results(connection), etag_of(connection, sensor)
    serving = serving_versions(connection, sensor)
    classifier = next((one for name, one in serving.items() if METHODS[name].classifies), None)
    return SensorView(
        **dict(sensor.settings),
        name=sensor.name,
        digest=digest_of(sensor.settings),
        etag=etag,
        counts=Counts(
            samples=state.asset.sample_count,
            labels=store.count(),
            suspect_labels=store.count_suspect(),
            fault_labels=len(fault_labels.list_all(connection, sensor.id)),
            pseudo_labels=sum(
                version.summary["methods"][method]["pseudo_labels"]
                for method, version in serving.items()
            ),
        ),
        pending_jobs=int(state.due),
        last_sample=None if sensor.last_sample is None else to_datetime(sensor.last_sample),
        learned=_learned_by_serving_models(
            serving.get(sensor.settings.method), classifier
        ).model_copy(update={"analysers": analyser_views(connection, sensor)}),
    )


def _learned_by_serving_models(own: Version | None, classifier: Version | None) -> Learned:
    """Returns what the serving versions of the sensor's `own` method and classifier learned."""
    fields = {name: own.summary[name] for name in ("period", "tags", "insights")} if own else {}
    fields["remarks"] = describe_insights(fields.get("insights", {}))
    return Learned(**fields, worth_labeling=classifier.summary["suggestions"] if classifier else [])
