"""Operators choose the version that serves (promote, pin, unpin, roll back), and name versions."""

from collections.abc import Iterator
from typing import Literal

from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.models import NameRequest, VersionRequest
from nowlab.services.context import ServiceContext
from nowlab.services.sensor import Sensor
from nowlab.services.serving.bumpless import bumpless_transfer
from nowlab.services.serving.holding import obstacle
from nowlab.services.training.catalog import require_deployment, require_version
from nowlab.services.training.fingerprints import WithdrawnLabels
from nowlab.services.training_config import check_method
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.registry import deployments, versions
from nowlab_storage.registry.deployments import Deployment
from nowlab_storage.registry.versions import Version

Move = Literal["approve", "promote", "pin", "unpin", "rollback"]


def move(context: ServiceContext, actor: str, action: Move, request: VersionRequest) -> None:
    """A rollback pins, or the next lab result would undo it."""
    with context.database.write() as connection:
        sensor = context.sensor(connection, request.sensor, lock=True)
        named = require_version(connection, sensor, request.version) if request.version else None
        if named and request.method not in (None, *named.summary["methods"]):
            raise InvalidError(f"Version {named.version} is of {named.method}.", "method")
        if named and action != "unpin":  # it may be of a method that the sensor once had
            deployments.ensure(connection, sensor.id, check_method(named.method, {}).name)
        deployment = require_deployment(
            connection, sensor, named.method if named else request.method
        )
        warnings: list[str] = []
        if action == "unpin":
            version = (
                next(_sound(connection, sensor, deployment), None) if deployment.pinned else None
            )
        else:
            withdrawn = WithdrawnLabels(connection, sensor)
            version = named or implied_version(connection, sensor, deployment, action, withdrawn)
            if why := obstacle(sensor.settings, version):
                raise ConflictError(f"Version {version.version} cannot serve: {why}.", "version")
            warnings += _warnings(deployment, action, version, withdrawn)
            if warnings and not request.force:
                raise ConflictError(f"{' '.join(warnings)} Use force to go ahead.", "force")
            versions.change(connection, version, rejected=None, chosen=True)
        with bumpless_transfer(connection, sensor.name):
            if version is not None:
                _serve(connection, sensor, version)
            deployments.change(
                connection, sensor.id, deployment.method, pinned=action in ("pin", "rollback")
            )
        rebuild = version is not None and not version.loadable
        # A promoted version must not go on serving what has been withdrawn.
        follows = action == "unpin" or (action == "promote" and warnings)
        due = ["training_revision"] if follows or rebuild else []
        sensors.raise_revisions(connection, sensor.id, "model_revision", *due)
        serving = version.version if version else deployment.serving
        detail = {"method": deployment.method, "version": serving, "was": deployment.serving}
        forced = {"despite": " ".join(warnings)} if warnings else {}
        audit.record(connection, actor, f"model.{action}", sensor.name, **detail, **forced)


def name_version(context: ServiceContext, actor: str, request: NameRequest) -> None:
    with context.database.write() as connection:
        sensor = context.sensor(connection, request.sensor, lock=True)
        version = require_version(connection, sensor, request.version)
        if version.name != request.name:
            versions.change(connection, version, name=request.name)
            detail = {"method": version.method, "version": version.version, "name": request.name}
            audit.record(connection, actor, "model.named", sensor.name, **detail)


def _warnings(
    deployment: Deployment, action: Move, version: Version, withdrawn: WithdrawnLabels
) -> Iterator[str]:
    """What the operator must know before this version serves."""
    ends_pin = deployment.pinned and action == "promote"
    if ends_pin:
        yield (
            f"{deployment.method} is pinned to version {deployment.serving}, and promoting ends "
            f"the pin. To stay pinned, pin version {version.version} instead."
        )
    repeated = deployment.pinned and deployment.serving == version.version and not ends_pin
    if not repeated and (labels := withdrawn.learned_by(version)):
        yield f"Version {version.version} learned from {labels}."


def implied_version(
    connection: Connection,
    sensor: Sensor,
    deployment: Deployment,
    action: Move,
    withdrawn: WithdrawnLabels,
) -> Version:
    """For a rollback, the last tuned version: the update before would undo only one result."""
    if action == "promote":
        raise InvalidError("Name the version to promote. The list of models has them.", "version")
    if deployment.serving is None:
        raise ConflictError(f"{deployment.method} has no serving version yet.", "method")
    if action == "pin":
        return require_version(connection, sensor, deployment.serving)
    earlier = [
        one for one in _sound(connection, sensor, deployment) if one.version < deployment.serving
    ]
    for version in sorted(earlier, key=lambda one: not one.tuned):
        if withdrawn.learned_by(version) is None:
            return version
    message = f"There is no version before {deployment.serving} that can serve."
    if earlier:
        newest = earlier[0]
        message += f" Version {newest.version} learned from {withdrawn.learned_by(newest)}."
    raise ConflictError(message, "version")


def _sound(connection: Connection, sensor: Sensor, deployment: Deployment) -> Iterator[Version]:
    """Newest first."""
    for version in versions.list_versions(connection, sensor.id, deployment.method):
        if not (version.rejected or obstacle(sensor.settings, version)):
            yield version


def _serve(connection: Connection, sensor: Sensor, version: Version) -> None:
    """A version of another method than the sensor's own makes that a further method."""
    further = version.method != sensor.settings.method
    config = version.config | {"requested": further or version.config["requested"]}
    deployments.change(
        connection, sensor.id, version.method, serving=version.version, config=config
    )
