"""A person approves a version: it serves, whatever its method, and its gains go on record."""

from contextlib import suppress

from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.models import VersionRequest
from nowlab.messages.sensors import SensorSettings
from nowlab.services.context import ServiceContext
from nowlab.services.control.gains import by_key
from nowlab.services.sensor import Sensor
from nowlab.services.serving.bumpless import bumpless_transfer
from nowlab.services.serving.holding import obstacle
from nowlab.services.training import promotion
from nowlab.services.training.catalog import (
    open_regressor,
    require_deployment,
    require_version,
    shadow_version,
)
from nowlab.services.training.fingerprints import WithdrawnLabels
from nowlab.services.training_config import TrainingConfig, check_control, check_method
from nowlab_models.contract import NotApplicableError
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.clock import now
from nowlab_storage.historian import assets
from nowlab_storage.registry import approvals, deployments, versions
from nowlab_storage.registry.approvals import Approval
from nowlab_storage.registry.versions import Version


def move(
    context: ServiceContext, actor: str, action: promotion.Move, request: VersionRequest
) -> None:
    """Where gains are held, to promote or roll back is to approve: the bias must stay alive."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, request.sensor)
        version = _to_approve(connection, sensor, action, request)
        gains = {} if version is None else _gains(connection, version)
    if version is None:
        promotion.move(context, actor, action, request)
    else:
        _approve(context, actor, request, version, gains, back=action == "rollback")


def _to_approve(
    connection: Connection, sensor: Sensor, action: promotion.Move, request: VersionRequest
) -> Version | None:
    named = require_version(connection, sensor, request.version) if request.version else None
    if action == "approve":
        if named is None:
            newest = shadow_version(connection, sensor)
            hint = f"The newest is {newest.version}." if newest else "The list of models has them."
            raise InvalidError(f"Name the version whose gains you have seen. {hint}", "version")
        if request.method not in (None, named.method):
            message = f"Version {named.version} is of {named.method}. Train "
            raise InvalidError(f"{message}{request.method} by itself, and approve that.", "method")
        return named
    own = (named.method if named else request.method) in (None, sensor.settings.method)
    if sensor.settings.adapt != "bias" or not own or action not in ("promote", "rollback"):
        return None
    approval = approvals.approval(connection, sensor.id)
    if named is None and action == "rollback" and approval and approval.replaced:
        named = versions.find(connection, sensor.id, approval.replaced[-1])
    if named is not None:
        return named
    deployment = require_deployment(connection, sensor, None)
    withdrawn = WithdrawnLabels(connection, sensor)
    return promotion.implied_version(connection, sensor, deployment, action, withdrawn)


def _gains(connection: Connection, version: Version) -> dict[str, float]:
    """Empty for a version that must be rebuilt first. Nobody has seen what it will then be."""
    with suppress(ConflictError, NotApplicableError):
        return by_key(open_regressor(connection, version).gains(version.method))
    return {}


def _approve(
    context: ServiceContext,
    actor: str,
    request: VersionRequest,
    version: Version,
    gains: dict[str, float],
    back: bool,
) -> None:
    """A rollback does not record the version that it leaves, or the next would return to it."""
    with context.database.write() as connection:
        sensor = context.sensor(connection, request.sensor, lock=True)
        require_version(connection, sensor, version.version)  # it may have been pruned meanwhile
        settings, serving = (
            _settings_for(sensor, version),
            require_deployment(connection, sensor, None),
        )
        last = approvals.approval(connection, sensor.id)
        repeated = last is not None and (last.version, last.checksum) == (
            version.version,
            version.checksum,
        )
        if repeated and serving.serving == version.version and not serving.pinned:
            return
        withdrawn = WithdrawnLabels(connection, sensor).learned_by(version)
        if withdrawn and not request.force:
            message = f"Version {version.version} learned from {withdrawn}. Use force to go ahead."
            raise ConflictError(message, "force")
        replaced = last.replaced if last else []
        if back and version.version in replaced:
            replaced = replaced[: len(replaced) - 1 - replaced[::-1].index(version.version)]
        elif not back and serving.serving and serving.serving != version.version:
            replaced = [*replaced, serving.serving]
        approval = Approval(version.version, version.checksum, gains, now(), actor, replaced)
        with bumpless_transfer(connection, sensor.name):
            _serve(connection, sensor, settings, version)
            approvals.approve(connection, sensor.id, approval)
        for number in filter(None, (version.version, serving.serving)):  # kept, to go back to
            if (kept := versions.find(connection, sensor.id, number)) is not None:
                versions.change(connection, kept, rejected=None, chosen=True)
        due = settings != sensor.settings or withdrawn or not version.loadable
        sensors.raise_revisions(
            connection, sensor.id, "model_revision", *["training_revision"] * bool(due)
        )
        detail = {"method": version.method, "version": version.version, "was": serving.serving}
        forced = {"despite": f"It learned from {withdrawn}."} if withdrawn else {}
        audit.record(connection, actor, "model.approve", sensor.name, **detail, **forced)


def _settings_for(sensor: Sensor, version: Version) -> SensorSettings:
    """The sensor's own, with the version's method."""
    if check_method(version.method, {}).classifies:
        raise InvalidError(f"Version {version.version} is a classifier. Promote it.", "version")
    settings, then = sensor.settings, SensorSettings(**version.settings)
    if version.method != settings.method:
        params = then.params if then.method == version.method else {}
        settings = settings.model_copy(update={"method": version.method, "params": params})
        check_control(settings)
    if why := obstacle(settings, version):
        raise ConflictError(f"Version {version.version} cannot serve: {why}.", "version")
    return settings


def _serve(
    connection: Connection, sensor: Sensor, settings: SensorSettings, version: Version
) -> None:
    """The method that served stays trained, so that one more approval goes back to it."""
    old = sensor.settings
    deployments.ensure(connection, sensor.id, version.method)
    fields = {"serving": version.version, "config": version.config, "pinned": False}
    deployments.change(connection, sensor.id, version.method, **fields)
    if settings.method == old.method:
        return
    config = TrainingConfig(**require_deployment(connection, sensor, old.method).config)
    config.requested, config.params = True, old.params | config.params
    deployments.change(connection, sensor.id, old.method, config=config.model_dump())
    stored = settings.model_dump(mode="json")
    sensors.raise_revisions(connection, sensor.id, "settings_revision", settings=stored)
    assets.change_setup(connection, sensor.layout.asset_id)
