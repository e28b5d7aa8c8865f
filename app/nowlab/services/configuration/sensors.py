"""Makes, changes, shows and deletes sensors."""

from collections.abc import Collection
from contextlib import nullcontext

from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError
from nowlab.limits import MAX_TAGS_EVER
from nowlab.messages.sensors import Counts, Learned, SensorSettings, SensorView
from nowlab.services.context import ServiceContext
from nowlab.services.sensor import Sensor
from nowlab.services.serving.bumpless import bumpless_transfer
from nowlab.services.training.catalog import serving_versions
from nowlab.services.training_config import TrainingConfig, check_method
from nowlab.tag_names import tag_key
from nowlab_models.registry import CLASSIFIER, TRANSFER
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.clock import MICROSECOND, to_datetime
from nowlab_storage.labels import fault_labels
from nowlab_storage.labels.results import ResultStore
from nowlab_storage.registry import deployments
from nowlab_storage.registry.versions import Version


def put_sensor(
    context: ServiceContext,
    actor: str,
    name: str,
    settings: SensorSettings,
    rename_target: bool = False,
) -> SensorView:
    """Results belong to their target's name, so a new target starts without any, unless renamed."""
    check_method(settings.method, settings.params)
    stored = settings.model_dump(mode="json")
    with context.database.write() as connection:
        created = sensors.create(connection, name, stored)
        state = sensors.find(connection, name, lock=True)
        if state is None:
            raise ConflictError(f"The sensor {name!r} was just deleted. Send it again.", "sensor")
        old = None if created else Sensor.load(connection, state)
        if old is None or old.settings != settings:
            with bumpless_transfer(connection, name) if old else nullcontext():
                slots = _slots(list(old.layout.slots) if old else [], settings)
                sensors.change(connection, state.id, settings=stored, slots=slots)
                deployments.ensure(connection, state.id, settings.method)
                if old is not None:
                    _carry_over(connection, old, settings, rename_target)
                sensors.note_labels(connection, state.id, settings.target_key)
                sensors.raise_revisions(connection, state.id, "settings_revision", "model_revision")
            action = "sensor.created" if created else "sensor.changed"
            before = old.settings.model_dump(mode="json") if old else {}
            changes = {key: value for key, value in stored.items() if before.get(key) != value}
            audit.record(connection, actor, action, name, **changes)
    return get_sensor(context, name)


def get_sensor(context: ServiceContext, name: str) -> SensorView:
    with context.database.read() as connection:
        return _view(connection, context.sensor(connection, name))


def list_sensors(context: ServiceContext, allowed: Collection[str] | None) -> list[SensorView]:
    with context.database.read() as connection:
        return [_view(connection, sensor) for sensor in context.sensors(connection, allowed)]


def delete_sensor(context: ServiceContext, actor: str, name: str) -> None:
    with context.database.write() as connection:
        sensor = context.sensor(connection, name, lock=True)
        _require_no_transfer_targets(connection, sensor)
        sensors.remove(connection, sensor.id)
        audit.record(connection, actor, "sensor.deleted", name, samples=sensor.state.sample_count)
    context.forget(name)


def _require_no_transfer_targets(connection: Connection, source: Sensor) -> None:
    transferring = set(deployments.list_transfer_targets(connection, source.name)) - {source.id}
    if names := [state.name for state in sensors.list_all(connection) if state.id in transferring]:
        raise ConflictError(
            f"{', '.join(names)} transfers from this sensor's tags and results. "
            f"Drop that {TRANSFER} model first.",
            "sensor",
        )


def _slots(slots: list[str], settings: SensorSettings) -> list[str]:
    slots = list(dict.fromkeys(slots + [tag_key(tag.name) for tag in settings.input_tags]))
    if len(slots) > MAX_TAGS_EVER:
        message = f"A sensor can have {MAX_TAGS_EVER} tags over its life. Make a new sensor."
        raise InvalidError(message, "inputs")
    return slots


def _carry_over(
    connection: Connection, old: Sensor, new: SensorSettings, rename_target: bool
) -> None:
    kept = {tag_key(tag.name) for tag in new.input_tags} >= set(map(tag_key, old.layout.inputs))
    if not kept or (new.target_key != old.settings.target_key and not rename_target):
        _require_no_transfer_targets(connection, old)
    book, new_book = old.results(connection), ResultStore(connection, old.id, new.target_key)
    if new.lab_delay != old.settings.lab_delay:
        book.change_delay(old.settings.lab_delay // MICROSECOND, new.lab_delay // MICROSECOND)
    if new.target_key != old.settings.target_key and (rename_target or old.settings.target is None):
        if new_book.is_empty():
            book.rename_target(new.target_key)
        elif rename_target:
            raise ConflictError(f"{new.target_key!r} already has results of its own.", "target")
    for deployment in deployments.list_all(connection, old.id).values():
        recipe = TrainingConfig(**deployment.recipe)
        if deployment.method == new.method and new.params != old.settings.params:
            recipe.params = {}  # the newer word on this method
        unchanged = recipe.spec(new, deployment.method) == TrainingConfig(**deployment.recipe).spec(
            old.settings, deployment.method
        )
        deployments.change(
            connection,
            old.id,
            deployment.method,
            recipe=recipe.model_dump(),
            pinned=deployment.pinned and unchanged,
        )


def _view(connection: Connection, sensor: Sensor) -> SensorView:
    state, book = sensor.state, sensor.results(connection)
    serving = serving_versions(connection, sensor)
    return SensorView(
        **dict(sensor.settings),
        name=sensor.name,
        counts=Counts(
            samples=state.sample_count,
            labels=book.count(),
            suspect_labels=book.count_suspect(),
            fault_labels=len(fault_labels.list_all(connection, sensor.id)),
            pseudo_labels=sum(
                version.summary["methods"][method]["pseudo_labels"]
                for method, version in serving.items()
            ),
        ),
        pending_jobs=int(state.due),
        last_sample=None if state.last_sample is None else to_datetime(state.last_sample),
        learned=_learned(serving.get(sensor.settings.method), serving.get(CLASSIFIER)),
    )


def _learned(own: Version | None, classifier: Version | None) -> Learned:
    fields = {name: own.summary[name] for name in ("period", "tags", "insights")} if own else {}
    return Learned(**fields, worth_labeling=classifier.summary["suggestions"] if classifier else [])
