"""The models that answer for a sensor, caught up with its newest lab results."""

import logging
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection

from nowlab.errors import ConflictError
from nowlab.messages.sensors import SensorSettings
from nowlab.services.context import ServiceContext
from nowlab.services.labels import training_labels
from nowlab.services.sensor import Sensor
from nowlab.services.training_config import TrainingConfig, check_method
from nowlab_models.contract import MIN_RESULTS
from nowlab_models.data import LabResult
from nowlab_models.reasons import Code, Reason
from nowlab_models.registry import AUTO, CLASSIFIER, METHODS, TRANSFER, served_methods
from nowlab_storage import sensors
from nowlab_storage.db.database import StorageUnavailableError
from nowlab_storage.registry import deployments, versions
from nowlab_storage.registry.artefacts import BrokenArtefactError
from nowlab_storage.registry.deployments import Deployment
from nowlab_storage.registry.versions import Version

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedModel:
    version: Version
    published: Any  # the model as the registry holds it
    model: Any  # the same, with the results that came since
    results_digest: str  # of the results that `model` has seen
    pinned: bool
    slots: list[int]
    reasons: tuple[Reason, ...]


@dataclass(frozen=True)
class Choice:
    """Who answers for a method. With nobody, the reasons say why."""

    method: str
    served: LoadedModel | None
    reasons: tuple[Reason, ...]


@dataclass
class ModelCache:
    revision: tuple[int, int]
    settings: SensorSettings
    tracks: dict[str, Deployment]
    result_count: int
    blend: dict[str, float] | None
    served: dict[str, LoadedModel] = field(default_factory=dict)
    broken: list[tuple[Version, str]] = field(default_factory=list)

    def choose(self, method: str | None) -> Choice:
        own = self.settings.method
        wanted = method or own
        if served := self._serving(wanted):
            return Choice(wanted, served, served.reasons)
        if wanted == own and (stand_in := self._stand_in()):
            return stand_in
        check_method(wanted, {})
        if wanted not in self.tracks and METHODS[wanted] not in served_methods(METHODS[own]):
            raise ConflictError(
                f"This sensor has no {wanted} model. POST /models trains one.", "method"
            )
        return Choice(wanted, None, (self._why_none(self.tracks.get(wanted) or self.tracks[own]),))

    def _serving(self, method: str) -> LoadedModel | None:
        if method in self.served:
            return self.served[method]
        holder = self.served.get(self.settings.method)
        return holder if holder and method in holder.version.summary["methods"] else None

    def _stand_in(self) -> Choice | None:
        """Until the own method has a version: the method before it, or transferred knowledge."""
        own = self.settings.method
        others = [method for method in self.served if CLASSIFIER not in (method, own)]
        if not others:
            return None
        method = min(
            others,
            key=lambda one: (one == TRANSFER, self.tracks[one].recipe.get("requested", False)),
        )
        served = self.served[method]
        if (own, method) == (AUTO, TRANSFER):
            return Choice(method, served, served.reasons)
        waiting = Code.RETRAINING.reason(f"{method} stands in until {own} has a version.")
        return Choice(method, served, (*served.reasons, waiting))

    def _why_none(self, deployment: Deployment) -> Reason:
        if deployment.error:
            return Code.TRAINING_FAILED.reason(f"Training failed: {deployment.error}", "bad")
        if deployment.serving is not None:
            return Code.REBUILDING.reason("The model is being rebuilt from the historian.", "bad")
        missing = MIN_RESULTS - self.result_count
        if missing > 0 and deployment.method not in (CLASSIFIER, TRANSFER):
            message = (
                f"Warming up: it needs {missing} more lab result{'s' * (missing > 1)} "
                f"(it has {self.result_count} of {MIN_RESULTS} with a sample)."
            )
            return Code.WARMING_UP.reason(message)
        return Code.WARMING_UP.reason(
            deployment.waiting or "Warming up: its first model is in training."
        )


def current_models(context: ServiceContext, connection: Connection, sensor: Sensor) -> ModelCache:
    cache = context.cache(sensor)
    with cache.loading:
        known = cache.models
        model, training = _revision(sensor)
        if known is not None and known.revision[0] >= model and known.revision[1] >= training:
            return known
        cache.models = models = load_models(connection, sensor, known)
    try:
        if models.broken:
            with context.database.write() as writing:
                report_broken(writing, sensor, models.broken)
    except StorageUnavailableError:
        cache.models = None  # so that the next request reports it
        raise
    return models


def report_broken(
    connection: Connection, sensor: Sensor, broken: list[tuple[Version, str]]
) -> None:
    sensors.find(connection, sensor.name, lock=True)
    if sum(versions.mark_broken(connection, version, why) for version, why in broken):
        sensors.raise_revisions(connection, sensor.id, "training_revision", "model_revision")


def load_models(
    connection: Connection, sensor: Sensor, known: ModelCache | None = None
) -> ModelCache:
    setup = sensors.setup(connection, sensor.id)
    results = training_labels.usable_results(connection, sensor)
    own_deployments = deployments.list_all(connection, sensor.id)
    blend = setup.blend if setup else None
    models = ModelCache(_revision(sensor), sensor.settings, own_deployments, len(results), blend)
    for deployment in own_deployments.values():
        before = known.served.get(deployment.method) if known else None
        if found := _open(connection, sensor, deployment, before, models.broken):
            models.served[deployment.method] = _catch_up(
                connection, sensor, deployment, *found, results, before
            )
    return models


def _revision(sensor: Sensor) -> tuple[int, int]:
    return sensor.state.model_revision, sensor.state.training_revision


def _open(
    connection: Connection,
    sensor: Sensor,
    deployment: Deployment,
    before: LoadedModel | None,
    broken: list[tuple[Version, str]],
) -> tuple[Version, Any] | None:
    """The serving version or, if that is broken, the newest earlier one that is sound."""
    if deployment.serving is None:
        return None
    if before is not None and before.version.version == deployment.serving:
        return before.version, before.published
    for version in versions.list_versions(connection, sensor.id, deployment.method):
        same_target = SensorSettings(**version.settings).target_key == sensor.settings.target_key
        fits = same_target or deployment.method == CLASSIFIER
        if (
            version.version <= deployment.serving
            and fits
            and not (version.rejected or version.broken)
        ):
            try:
                return version, versions.load(connection, version)
            except BrokenArtefactError as error:
                broken.append((version, str(error)))
    return None


def _catch_up(
    connection: Connection,
    sensor: Sensor,
    deployment: Deployment,
    version: Version,
    published: Any,
    results: list[LabResult],
    before: LoadedModel | None,
) -> LoadedModel:
    recipe = TrainingConfig(**version.recipe)
    own = recipe.own_results(results)
    seen = training_labels.digest(own)
    current = published.spec == recipe.spec(sensor.settings, deployment.method)
    reasons = _caveats(deployment, version, current) + _withdrawn(deployment, version, own)
    model = published
    same = (
        before is not None and before.published is published and before.pinned == deployment.pinned
    )
    if before and same and before.results_digest == seen:
        model = before.model
    elif deployment.method != CLASSIFIER and seen != version.result_digest:
        history = sensor.history(connection, published.spec, *recipe.target_range)
        try:
            model = published.absorb(history, own, learn=not deployment.pinned)
        except (ArithmeticError, ValueError, IndexError):
            log.exception("%s could not take in new lab results", sensor.name)
            seen = version.result_digest
            reasons += (Code.LAB_NOT_APPLIED.reason("The newest lab results are not applied yet."),)
    slots = sensor.layout.slots_for(published.spec)
    return LoadedModel(version, published, model, seen, deployment.pinned, slots, reasons)


def _caveats(deployment: Deployment, version: Version, current: bool) -> tuple[Reason, ...]:
    reasons = []
    if version.version != deployment.serving:
        message = (
            f"Version {deployment.serving} is being rebuilt; version {version.version} stands in."
        )
        reasons.append(Code.REBUILDING.reason(message))
    if not current:
        reasons.append(
            Code.RETRAINING.reason("This model was trained before the settings changed.")
        )
    if deployment.error:
        reasons.append(Code.TRAINING_FAILED.reason(f"The last update failed: {deployment.error}"))
    if deployment.pinned:
        message = f"Pinned to version {version.version}: new lab results do not correct it."
        reasons.append(Code.PINNED.reason(message))
    return tuple(reasons)


def _withdrawn(
    deployment: Deployment, version: Version, own: list[LabResult]
) -> tuple[Reason, ...]:
    """A model cannot unlearn: only a new version is free of a retracted result."""
    if deployment.method == CLASSIFIER:
        return ()
    if deployment.method != TRANSFER and len(own) < MIN_RESULTS:
        message = f"Only {len(own)} lab results are left, and a model needs {MIN_RESULTS}."
        return (Code.RESULTS_CHANGED.reason(message, "bad"),)
    if (
        deployment.pinned
        and training_labels.digest(own[: version.result_count]) != version.result_digest
    ):
        message = "Lab results that this pinned version learned from have changed. Unpin it."
        return (Code.RESULTS_CHANGED.reason(message),)
    return ()
