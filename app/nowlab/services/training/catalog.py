"""Lists methods, model versions and pseudo-labels."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection

from nowlab.errors import ConflictError, NotFoundError
from nowlab.messages.models import (
    HelpTrainingView,
    MethodView,
    ModelState,
    ModelView,
    PseudoLabelView,
    ServingList,
    ServingModel,
)
from nowlab.services.context import ServiceContext
from nowlab.services.sensor import Sensor
from nowlab.services.serving.holding import is_held
from nowlab.services.serving.model_choice import stand_in_method
from nowlab.services.training.live_scores import shown_score
from nowlab_models.answers import PseudoLabel
from nowlab_models.contract import Regressor
from nowlab_models.registry import METHODS
from nowlab_storage.clock import SECOND, from_seconds, to_datetime, to_micros
from nowlab_storage.registry import approvals, deployments, versions
from nowlab_storage.registry.artefacts import BrokenArtefactError
from nowlab_storage.registry.deployments import Deployment
from nowlab_storage.registry.versions import Version


def serving_versions(connection: Connection, sensor: Sensor) -> dict[str, Version]:
    """Returns the serving version of each method, by name.

    An ensemble's member that has no version of its own gets the ensemble's version.
    """
    own = {}
    for deployment in deployments.list_all(connection, sensor.id).values():
        if deployment.serving and (
            version := versions.find(connection, sensor.id, deployment.serving)
        ):
            own[deployment.method] = version
    primary = own.get(sensor.settings.method)
    return (
        {name: primary for name in primary.summary["methods"] if name in METHODS} if primary else {}
    ) | own


def list_models(
    context: ServiceContext, name: str | None, allowed: Collection[str] | None
) -> list[ModelView]:
    """Lists every stored version of the sensor `name` or, if None, of all `allowed` sensors."""
    with context.database.read() as connection:
        shown = [context.sensor(connection, name)] if name else context.sensors(connection, allowed)
        return [
            view
            for sensor in shown
            for view in _views_with_roles(
                connection, sensor, versions.list_versions(connection, sensor.id)
            )
        ]


def list_serving(
    context: ServiceContext, name: str | None, allowed: Collection[str] | None
) -> ServingList:
    """Lists each method's serving version and any shadow, without reading other versions.

    It covers the sensor `name` or, if that is None, all `allowed` sensors.
    """
    views = []
    with context.database.read() as connection:
        shown = [context.sensor(connection, name)] if name else context.sensors(connection, allowed)
        for sensor in shown:
            found = (
                *serving_versions(connection, sensor).values(),
                shadow_version(connection, sensor),
            )
            views += _views_with_roles(
                connection, sensor, {one.version: one for one in found if one}.values()
            )
    return ServingList(models=list(map(ServingModel.of, views)))


def list_methods() -> list[MethodView]:
    """Describes every modelling method that nowlab has, with the JSON schema of its params."""
    return [
        MethodView(
            name=method.name,
            title=method.title,
            task=method.task,
            kind=method.kind,
            needs_source=method.needs.source,
            params=TypeAdapter(method.params).json_schema(),
        )
        for method in METHODS.values()
    ]


def list_pseudo_labels(
    context: ServiceContext, name: str, number: int | None
) -> list[PseudoLabelView]:
    """Lists the pseudo-labels of a sensor's version `number` or, if None, its serving versions."""
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        if number is None:
            by_method = serving_versions(connection, sensor)
        else:
            version = require_version(connection, sensor, number)
            by_method = dict.fromkeys(version.summary["methods"], version)
        return [
            PseudoLabelView(
                **vars(label) | {"time": to_datetime(from_seconds(label.time))},
                method=method,
                version=version.version,
            )
            for method, version in by_method.items()
            for label in _pseudo_labels(connection, version, method)
        ]


def _pseudo_labels(connection: Connection, version: Version, method: str) -> list[PseudoLabel]:
    """Returns a method's pseudo-labels in time order, loading the version only if it has any."""
    if not version.summary["methods"][method]["pseudo_labels"]:
        return []
    found = open_regressor(connection, version).summary().methods[method].pseudo_labels
    return sorted(found, key=lambda label: label.time)


def require_version(connection: Connection, sensor: Sensor, number: int) -> Version:
    """Returns the sensor's version with this number, or raises NotFoundError."""
    version = versions.find(connection, sensor.id, number)
    if version is None:
        raise NotFoundError(f"There is no version {number}. It may have been pruned.", "version")
    return version


def open_regressor(connection: Connection, version: Version) -> Regressor:
    """Loads a stored version's regression model, as it was trained.

    Raises ConflictError if the version is a classifier or cannot be loaded.
    """
    model = None
    with suppress(BrokenArtefactError):
        model = versions.load(connection, version) if version.loadable else None
    if not isinstance(model, Regressor):
        why = (
            "is a classifier" if model else "has no artefact of this release until it serves again"
        )
        raise ConflictError(f"Version {version.version} {why}.", "version")
    return model


def shadow_version(connection: Connection, sensor: Sensor) -> Version | None:
    """Returns the shadow: the newest version, which goes on learning while an older is held.

    Returns None if the serving version is not held, or is itself the newest.
    """
    serving = serving_versions(connection, sensor).get(sensor.settings.method)
    if serving is None or not is_held(sensor, serving):
        return None
    newest = versions.newest(connection, sensor.id, serving.method)
    return newest if newest and newest.version > serving.version else None


def require_deployment(connection: Connection, sensor: Sensor, method: str | None) -> Deployment:
    """Returns the deployment of `method` (None: the sensor's own), or raises NotFoundError."""
    own = deployments.list_all(connection, sensor.id)
    deployment = own.get(method or sensor.settings.method)
    if deployment is None:
        message = f"{method} has no versions of its own here. These have: {', '.join(own)}."
        raise NotFoundError(message, "method")
    return deployment


def _views_with_roles(
    connection: Connection, sensor: Sensor, stored: Collection[Version]
) -> list[ModelView]:
    """Returns views of these versions, marked as primary, approved or shadow."""
    views = list(_sensor_models(connection, sensor, stored))
    approval, shadow = approvals.approval(connection, sensor.id), shadow_version(connection, sensor)
    primary = _primary_version(connection, sensor)
    for view in (one for one in views if not one.member_of):
        view.primary = view.state == "serving" and view.version == primary
        view.diagnoses = METHODS[view.method].classifies
        view.approved = approval is not None and view.version == approval.version
        view.shadow = shadow is not None and view.version == shadow.version
    return views


def _primary_version(connection: Connection, sensor: Sensor) -> int | None:
    """Returns the number of the version that gives the sensor's main answer, or None.

    That is the own method's serving version or, while it has none, another regressor's.
    """
    own = deployments.list_all(connection, sensor.id)
    serving = {name: one.serving for name, one in own.items() if one.serving and name in METHODS}
    if sensor.settings.method in serving or sensor.method.classifies:
        return serving.get(sensor.settings.method)
    regressors = [name for name in serving if not METHODS[name].classifies]
    return serving.get(stand_in_method(regressors, own) or "")


def _sensor_models(
    connection: Connection, sensor: Sensor, stored: Collection[Version]
) -> Iterator[ModelView]:
    """Yields a view of each stored version, the sensor's own method and serving versions first.

    Members of the own method's serving version get views too, as do methods with none serving.
    """
    live = deployments.live_scores(connection, sensor.id)
    own_deployments = deployments.list_all(connection, sensor.id)
    for deployment in sorted(
        own_deployments.values(), key=lambda one: one.method != sensor.settings.method
    ):
        own = [version for version in stored if version.method == deployment.method]
        if deployment.serving is None:
            yield _view_without_version(sensor, deployment)
        for version in sorted(own, key=lambda one: one.version != deployment.serving):
            serves = version.version == deployment.serving
            yield _version_view(sensor, deployment, version, deployment.method, live)
            if serves and deployment.method == sensor.settings.method:
                for member in version.summary["methods"]:
                    if member not in own_deployments and member in METHODS:
                        yield _version_view(sensor, deployment, version, member, live)
    for version in stored:
        if version.method not in own_deployments and version.method in METHODS:
            yield _version_view(sensor, Deployment(version.method, {}), version, version.method, {})


def _view_without_version(sensor: Sensor, deployment: Deployment) -> ModelView:
    """Returns the view of a method with no serving version: training, failed or warming up."""
    state: ModelState = (
        "training" if sensor.state.due else "failed" if deployment.error else "warming_up"
    )
    return ModelView(
        sensor=sensor.name,
        method=deployment.method,
        kind=METHODS[deployment.method].kind,
        version=None,
        state=state,
        detail=deployment.error or deployment.waiting,
    )


def _version_view(
    sensor: Sensor,
    deployment: Deployment,
    version: Version,
    method: str,
    live: dict[str, dict[str, Any]],
) -> ModelView:
    """Returns the API view of a version, for its own method or for a member `method` of it.

    `live` has the stored live scores, by method.
    """
    summary, serves = version.summary["methods"][method], version.version == deployment.serving
    score = shown_score(live, method, version.version)
    weights = version.summary["insights"].get("members") if METHODS[version.method].stacks else None
    first, last = map(datetime.fromisoformat, version.summary["trained_range"])
    return ModelView(
        sensor=sensor.name,
        method=method,
        kind=METHODS[method].kind,
        version=version.version,
        state=_version_state(deployment, version),
        detail=version.broken or version.rejected or (deployment.error if serves else None),
        pinned=serves and deployment.pinned,
        member_of=None if method == version.method else version.method,
        weight=_ensemble_weight(weights, method) if method != version.method else None,
        members=weights if method == version.method else None,
        rows=summary.get("rows"),
        help_training=_help_training_view(summary.get("help_training")),
        trained_at=to_datetime(version.trained_at),
        age=max((sensor.last_sample or 0) - to_micros(last), 0) / SECOND,
        cause=version.cause,
        tuned=version.tuned,
        name=version.name,
        protected=version.chosen or version.name is not None,
        labels=version.summary["labels"],
        pseudo_labels=summary["pseudo_labels"],
        pseudo_labels_kept=summary["pseudo_labels_kept"],
        metrics=summary["metrics"] | ({"live": score} if score else {}),
        params=summary["params"],
        source=version.config.get("source"),
        training_range=(first, last),
        checksum=version.checksum,
        libraries=version.libraries,
    )


def _ensemble_weight(weights: dict[str, float] | None, method: str) -> float | None:
    """Returns a method's weight in an ensemble's `weights`, or None if it has none there.

    A method that has members gets the sum of their weights, their fallbacks' included.
    """
    if weights is None:
        return None
    members = [member for member in METHODS[method].members if member.prior_weight]
    names = [one.name for member in members for one in (member, member.fallback) if one]
    return sum(weights.get(name, 0.0) for name in names) if names else weights.get(method)


def _help_training_view(stored: dict[str, Any] | None) -> HelpTrainingView | None:
    """Returns the API view of a method's stored pseudo-label counts, and their effect on error."""
    if stored is None:
        return None
    made, updates, gain = stored["made"], stored["updates"], stored["gain"] or 0.0
    way = "lower" if gain > 0 else "raise"
    effect = f"{way} this method's error on recent lab results by {abs(gain):.1%}"
    if not round(gain, 3):
        effect = "make no difference to the error so far"
    elif not stored["kept"]:
        effect = f"would {effect}"
    kept = f"{stored['kept']:,}" if stored["kept"] else "none"
    message = (
        f"It has made {made:,} pseudo-label{'s' * (made != 1)} in {updates:,} "
        f"update{'s' * (updates != 1)} since the last tuning, and keeps {kept}. "
        f"They {effect}."
    )
    return HelpTrainingView(**stored, message=message)


def _version_state(deployment: Deployment, version: Version) -> ModelState:
    """Returns a version's state: broken, rejected, serving, standby or retired.

    A standby version is newer than the serving one.
    """
    if version.broken:
        return "broken"
    if version.rejected:
        return "rejected"
    if version.version == deployment.serving:
        return "serving"
    return "standby" if deployment.serving and version.version > deployment.serving else "retired"
