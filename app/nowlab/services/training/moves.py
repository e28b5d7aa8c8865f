"""Works out what an approval, a promotion, a pin, an unpin or a rollback is to store."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.models import VersionRequest
from nowlab.messages.sensors import SensorSettings
from nowlab.services.provenance.comparison import Comparison
from nowlab.services.sensor import Sensor
from nowlab.services.serving.holding import gains_by_key, obstacle
from nowlab.services.training.catalog import (
    open_regressor,
    require_deployment,
    require_version,
    shadow_version,
)
from nowlab.services.training.training_run import rebuild_obstacle
from nowlab.services.training_config import TrainingConfig, check_control, check_method
from nowlab_models.contract import NotApplicableError
from nowlab_storage.clock import now
from nowlab_storage.registry import approvals, deployments, versions
from nowlab_storage.registry.approvals import Approval
from nowlab_storage.registry.deployments import Deployment
from nowlab_storage.registry.versions import Version

Move = Literal["approve", "promote", "pin", "unpin", "rollback"]


class ServingState(NamedTuple):
    """All that decides which of a sensor's versions answers."""

    settings: SensorSettings
    deployments: dict[str, Deployment]
    approval: Approval | None

    @staticmethod
    def read(connection: Connection, sensor: Sensor) -> "ServingState":
        deployed = deployments.list_all(connection, sensor.id)
        return ServingState(sensor.settings, deployed, approvals.approval(connection, sensor.id))


@dataclass(frozen=True)
class Plan:
    action: Move  # as the audit log names it
    method: str
    after: ServingState
    replaced: int | None  # the version that served
    protected: list[int]  # the versions to keep from now on
    warnings: list[str]  # that the request overrides
    needs_job: bool


def plan_move(
    connection: Connection,
    sensor: Sensor,
    before: ServingState,
    actor: str,
    action: Move,
    request: VersionRequest,
) -> Plan | None:
    """Works out what serves after an approval, promotion, pin, unpin or rollback.

    It stores nothing. It raises if the version cannot serve, or if there are warnings and the
    request has no `force`. Returns None if the version to approve is approved and serving already.
    """
    named = _requested_version(connection, sensor, action, request)
    if named and action != "unpin":  # it may be of a method that the sensor once had
        deployment = before.deployments.get(named.method, Deployment(named.method, {}))
    else:
        deployment = require_deployment(
            connection, sensor, named.method if named else request.method
        )
    own = before.deployments[sensor.settings.method]
    # Where gains are held, to promote or roll back is to approve: a pin would stop the bias.
    held = sensor.settings.adapt == "bias" and deployment.method == own.method
    approves = action == "approve" or (held and action in ("promote", "rollback"))
    comparison = Comparison(connection, sensor)
    if action == "unpin":
        version = _version_after_unpin(comparison, deployment, before.approval, held)
        method = deployment.method
        deployed = before.deployments | {
            method: _with_serving_version(sensor.settings, deployment, version, pinned=False)
        }
        return Plan(
            action,
            method,
            before._replace(deployments=deployed),
            replaced=deployment.serving,
            protected=[],
            warnings=[],
            needs_job=True,
        )
    if held and action == "rollback":
        version = _previously_approved(comparison, before.approval, own.serving, named)
    else:
        version = named or _default_version(comparison, deployment, action)
    method = version.method  # the version that an approval replaced may be of another
    deployment = before.deployments.get(method, Deployment(method, {}))
    if approves and _is_approved(version, own, before.approval):
        return None
    settings = settings_for(sensor, version) if approves else sensor.settings
    if why := obstacle(settings, version) or rebuild_obstacle(connection, sensor, version):
        raise ConflictError(f"Version {version.version} cannot serve: {why}.", "version")
    pins = not approves and action != "promote"  # or the next lab result would undo a rollback
    warnings = list(_warnings(comparison, deployment, version, pins, approves))
    if warnings and not request.force:
        raise ConflictError(f"{' '.join(warnings)} Use force to go ahead.", "force")
    deployed = before.deployments | {
        method: _with_serving_version(settings, deployment, version, pins)
    }
    # A version that is not pinned must not go on serving what has been withdrawn.
    needs_job = not version.loadable or settings != sensor.settings or bool(warnings and not pins)
    if not approves:
        after = before._replace(deployments=deployed)
        return Plan(
            action, method, after, deployment.serving, [version.version], warnings, needs_job
        )
    if method != own.method:  # it stays trained, so that one more approval goes back to it
        config = TrainingConfig(**own.config)
        config.requested, config.params = True, sensor.settings.params | config.params
        deployed[own.method] = own._replace(config=config.model_dump())
    trail = _earlier_approvals(before.approval, version.version, back=action == "rollback")
    gains = _version_gains(connection, version)
    approval = Approval(version.version, version.checksum, gains, now(), actor, trail)
    protected = list(filter(None, (version.version, own.serving)))
    after = ServingState(settings, deployed, approval)
    return Plan("approve", method, after, own.serving, protected, warnings, needs_job)


def _requested_version(
    connection: Connection, sensor: Sensor, action: Move, request: VersionRequest
) -> Version | None:
    """Returns the version that the request names, checked against its `method`, or else None.

    Raises InvalidError if an approval or a promotion names no version.
    """
    if request.version is None:
        if action in ("approve", "promote"):
            newest = shadow_version(connection, sensor)
            hint = f"The newest is {newest.version}." if newest else "The list of models has them."
            what = "whose gains you have seen" if action == "approve" else "to promote"
            raise InvalidError(f"Name the version {what}. {hint}", "version")
        return None
    named = require_version(connection, sensor, request.version)
    check_method(named.method, {})
    if action == "approve" and request.method not in (None, named.method):
        message = f"Version {named.version} is of {named.method}. Train "
        raise InvalidError(f"{message}{request.method} by itself, and approve that.", "method")
    if request.method not in (None, *named.summary["methods"]):
        raise InvalidError(f"Version {named.version} is of {named.method}.", "method")
    return named


def _previously_approved(
    comparison: Comparison, approval: Approval | None, serving: int | None, named: Version | None
) -> Version:
    """Returns the version that a held sensor rolls back to, or raises if none was approved.

    Unless one is `named`, it is the last approved version that is not `serving`.
    """
    approved = approval.history if approval else []
    advice = "To serve another version, review its gains and approve it."
    if named:
        if named.version in approved:
            return named
        message = f"Version {named.version} is not among the approvals to go back to."
        raise ConflictError(f"{message} {advice}", "version")
    for number in reversed(approved):
        version = versions.find(comparison.connection, comparison.sensor.id, number)
        if version and number != serving:
            return version
    raise ConflictError(f"There is no earlier approval to go back to. {advice}", "version")


def _default_version(comparison: Comparison, deployment: Deployment, action: Move) -> Version:
    """Returns the version for a pin or a rollback whose request names none, or raises.

    A pin takes the serving version. A rollback takes the newest earlier version whose training data
    have not been withdrawn. It prefers a tuned version, since going back by a mere update would
    undo only one result.
    """
    connection, sensor = comparison.connection, comparison.sensor
    if deployment.serving is None:
        raise ConflictError(f"{deployment.method} has no serving version yet.", "method")
    if action == "pin":
        return require_version(connection, sensor, deployment.serving)
    earlier = [
        one
        for one in _servable_versions(comparison, deployment)
        if one.version < deployment.serving
    ]
    for version in sorted(earlier, key=lambda one: not one.tuned):
        if comparison.of(version).withdrawn is None:
            return version
    message = f"There is no version before {deployment.serving} that can serve."
    for newest in earlier[:1]:
        message += f" Version {newest.version} learned from {comparison.of(newest).withdrawn}."
    raise ConflictError(message, "version")


def _version_after_unpin(
    comparison: Comparison, deployment: Deployment, approval: Approval | None, held: bool
) -> Version | None:
    """Finds the version that takes over when a pin ends, or None to leave the serving one.

    It is the newest that can serve. Where gains are `held`, only the approved version may.
    """
    able = _servable_versions(comparison, deployment) if deployment.pinned else []
    if held:
        able = [one for one in able if approval and one.version == approval.version]
    return next(iter(able), None)


def _servable_versions(comparison: Comparison, deployment: Deployment) -> list[Version]:
    """Lists a method's versions that could serve, newest first.

    Those are not rejected, fit the present settings, and can be loaded or rebuilt.
    """
    sensor = comparison.sensor
    stored = versions.list_versions(comparison.connection, sensor.id, deployment.method)
    fitting = [one for one in stored if not (one.rejected or obstacle(sensor.settings, one))]
    return [one for one in fitting if not rebuild_obstacle(comparison.connection, sensor, one)]


def _warnings(
    comparison: Comparison, deployment: Deployment, version: Version, pins: bool, approves: bool
) -> Iterator[str]:
    """Yields a warning if serving this version ends a pin, or if its data were since corrected."""
    if deployment.pinned and not (pins or approves):
        yield (
            f"{deployment.method} is pinned to version {deployment.serving}, and promoting ends "
            f"the pin. To stay pinned, pin version {version.version} instead."
        )
    repeated = pins and deployment.pinned and deployment.serving == version.version
    if not repeated and (withdrawn := comparison.of(version).withdrawn):
        yield f"Version {version.version} learned from {withdrawn}."


def _with_serving_version(
    settings: SensorSettings, deployment: Deployment, version: Version | None, pinned: bool
) -> Deployment:
    """Returns a copy of the deployment with `version` serving and its pin set to `pinned`.

    If `version` is None, only the pin changes. A method other than the sensor's own is marked as
    requested, so that it stays trained.
    """
    if version is None:
        return deployment._replace(pinned=pinned)
    further = version.method != settings.method
    config = version.config | {"requested": further or version.config["requested"]}
    return deployment._replace(serving=version.version, config=config, pinned=pinned)


def _is_approved(version: Version, own: Deployment, approval: Approval | None) -> bool:
    """Says whether this very version is approved, serving and not pinned."""
    stands = approval and (approval.version, approval.checksum) == (
        version.version,
        version.checksum,
    )
    return bool(stands) and own.serving == version.version and not own.pinned


def settings_for(sensor: Sensor, version: Version) -> SensorSettings:
    """Returns the settings that the sensor would have once `version` is approved.

    They take the version's method and params, if its method is another. Raises InvalidError if the
    version is a classifier, or its method cannot meet the settings.
    """
    if check_method(version.method, {}).classifies:
        raise InvalidError(f"Version {version.version} is a classifier. Promote it.", "version")
    settings, then = sensor.settings, SensorSettings(**version.settings)
    if version.method != settings.method:
        params = then.params if then.method == version.method else {}
        settings = settings.model_copy(update={"method": version.method, "params": params})
        check_control(settings)
    return settings


def _earlier_approvals(last: Approval | None, approved: int, back: bool) -> list[int]:
    """Returns the approved versions that rollbacks can go to once `approved` serves, oldest first.

    A rollback (`back`) drops the approvals after its target, or the next rollback would return to
    the version that it left.
    """
    history = last.history if last else []
    if back or history[-1:] == [approved]:
        return history[: len(history) - 1 - history[::-1].index(approved)]
    return history


def _version_gains(connection: Connection, version: Version) -> dict[str, float]:
    """Returns a version's gains by tag key, or {} if it has none or cannot be loaded.

    Nobody has seen the gains of a version that must first be rebuilt.
    """
    with suppress(ConflictError, NotApplicableError):
        return gains_by_key(open_regressor(connection, version).gains(version.method))
    return {}
