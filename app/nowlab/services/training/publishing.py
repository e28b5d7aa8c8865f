"""Writes a training job's outcomes to the registry, in the job's one transaction."""

from sqlalchemy import Connection

from nowlab.services.sensor import Sensor
from nowlab.services.serving import bumpless
from nowlab.services.serving.bumpless import OutputStep
from nowlab.services.training.candidates import Candidate
from nowlab.services.training.trainer import MODEL_CHANGES, REVISED_LABELS, UPDATE, TrainingOutcome
from nowlab.services.training_config import TrainingConfig
from nowlab_models.contract import Regressor
from nowlab_models.registry import METHODS
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.registry import deployments, provenance, versions
from nowlab_storage.registry.deployments import Deployment

ACTOR = "worker"


def is_wanted(sensor: Sensor, deployment: Deployment) -> bool:
    """Says whether to keep a method trained: the sensor's own, a classifier, or a requested one."""
    asked = deployment.request is not None or TrainingConfig(**deployment.config).requested
    return (
        asked
        or deployment.method == sensor.settings.method
        or METHODS[deployment.method].classifies
    )


def stands_in(sensor: Sensor, deployment: Deployment, own_serves: bool) -> bool:
    """Says whether a former method must go on serving until the sensor's own has a version.

    `own_serves` says that the sensor's own method has one.
    """
    return deployment.serving is not None and not (own_serves or sensor.method.classifies)


def output_step(
    connection: Connection, sensor: Sensor, outcomes: list[TrainingOutcome]
) -> OutputStep | None:
    """Returns how far the estimate would jump when these training outcomes are published.

    Publishing hides that jump behind a fading offset. Returns None if no model changes, or only
    through new lab results, which should act at once. No lock is needed.
    """
    if not any(map(_changes_model, _regression_outcomes(outcomes))):
        return None
    deployed = {one.deployment.method: _updated_deployment(one) for one in outcomes}
    for one in _unwanted_deployments(sensor, deployed):
        del deployed[one.method]
    fresh = {
        candidate.version.version: (candidate.version, candidate.model)
        for one in outcomes
        for candidate in one.candidates
    }
    return bumpless.step_to(connection, sensor, sensor, deployed, fresh)


def is_overtaken(connection: Connection, sensor: Sensor, outcomes: list[TrainingOutcome]) -> bool:
    """Says whether any method's deployment has been changed since the training job read it."""
    present = deployments.list_all(connection, sensor.id)
    return any(present.get(one.deployment.method) != one.deployment for one in outcomes)


def publish(
    connection: Connection, sensor: Sensor, outcomes: list[TrainingOutcome], step: OutputStep | None
) -> None:
    """Stores a locked sensor's new versions, sets which ones serve, and marks suspect results.

    It also retires unwanted methods, and hides the estimate's jump `step` behind a fading offset.
    """
    estimating = _regression_outcomes(outcomes)
    for outcome in outcomes:
        _publish_one(connection, sensor, outcome)
    _retire_unwanted(connection, sensor)
    bumpless.store_fading_offset(connection, sensor, step)
    numbers = [candidate.version.version for one in outcomes for candidate in one.candidates]
    fields: dict[str, int | None] = {"last_version": max([sensor.state.last_version, *numbers])}
    if any(one.cause == REVISED_LABELS and not one.keeps_serving for one in estimating):
        fields["output_offset"] = None  # it would carry on the effect of what was retracted
    sensors.raise_revisions(connection, sensor.id, "model_revision", **fields)
    _mark_suspects(connection, sensor, estimating)


def _regression_outcomes(outcomes: list[TrainingOutcome]) -> list[TrainingOutcome]:
    """Returns the outcomes of the regression methods."""
    return [one for one in outcomes if not METHODS[one.deployment.method].classifies]


def _unwanted_deployments(sensor: Sensor, deployed: dict[str, Deployment]) -> list[Deployment]:
    """Returns the deployments of methods that need no longer be kept trained.

    Kept are the sensor's own method, classifiers, requested methods, and a former method that
    serves until the sensor's own has a version.
    """
    own_serves = deployed[sensor.settings.method].serving is not None
    return [
        one
        for one in deployed.values()
        if not (is_wanted(sensor, one) or stands_in(sensor, one, own_serves))
    ]


def _retire_unwanted(connection: Connection, sensor: Sensor) -> None:
    """Removes the deployments of methods no longer kept trained, and audits those that served.

    Their versions stay, for the sensor to go back to.
    """
    for one in _unwanted_deployments(sensor, deployments.list_all(connection, sensor.id)):
        deployments.remove(connection, sensor.id, one.method)
        if one.serving is not None:
            detail = {"method": one.method, "version": one.serving, "pinned": one.pinned}
            audit.record(connection, ACTOR, "model.retired", sensor.name, **detail)


def _changes_model(outcome: TrainingOutcome) -> bool:
    """Says whether the outcome changes the serving model, other than by learning lab results."""
    deployment, best = outcome.deployment, outcome.best
    if outcome.keeps_serving:  # another version has stood in while it was rebuilt
        return any(one.version.version == deployment.serving for one in outcome.candidates)
    replaced = best is not None and best.version.version != deployment.serving
    return replaced and outcome.cause in MODEL_CHANGES


def _publish_one(connection: Connection, sensor: Sensor, outcome: TrainingOutcome) -> None:
    """Stores one method's new versions, sets which one serves, and prunes old ones."""
    provenance.store_checks(connection, outcome.checked)
    for version, why in outcome.broken:
        versions.change(connection, version, broken=why)
    for candidate in outcome.candidates:
        versions.add(
            connection, sensor.id, candidate.version, candidate.artefact, candidate.provenance
        )
        _audit_version(connection, sensor, candidate)
    published = _updated_deployment(outcome)
    deployments.change(connection, sensor.id, **published._asdict())
    versions.prune(connection, sensor.id, published.method, published.serving)


def _updated_deployment(outcome: TrainingOutcome) -> Deployment:
    """Returns the deployment with the job's outcome: serving version, config and any error."""
    deployment = outcome.deployment
    if outcome.keeps_serving:
        serving = deployment.serving
    elif outcome.best is not None:
        serving = outcome.best.version.version
    else:  # with too few labels left, the old version still has retracted ones
        serving = deployment.serving if outcome.error else None
    return deployment._replace(
        serving=serving,
        config=outcome.config.model_dump(),
        request=None,
        waiting=outcome.waiting,
        error=outcome.error,
    )


def _audit_version(connection: Connection, sensor: Sensor, candidate: Candidate) -> None:
    """Audits a trained, rejected or rebuilt version, but not the routine update per lab result."""
    version = candidate.version
    detail = {"method": version.method, "version": version.version}
    if candidate.rebuilt:
        audit.record(connection, ACTOR, "model.rebuilt", sensor.name, **detail)
    elif version.rejected or version.cause != UPDATE:
        action = "model.rejected" if version.rejected else "model.trained"
        audit.record(connection, ACTOR, action, sensor.name, **detail, cause=version.cause)


def _mark_suspects(connection: Connection, sensor: Sensor, outcomes: list[TrainingOutcome]) -> None:
    """Stores which lab results are suspect, as the newly trained regressor judges them.

    The model of the sensor's own method judges, or else another's. If that method's version is
    pinned or held, nothing is stored: its shadow must not judge, and the serving version does so
    when it is loaded.
    """
    for outcome in sorted(
        outcomes, key=lambda one: one.deployment.method != sensor.settings.method
    ):
        if outcome.keeps_serving:
            return
        if outcome.best is not None and isinstance(model := outcome.best.model, Regressor):
            results = sensor.results(connection)
            results.change(results.changed_suspects(model.suspects, outcome.seen))
            return
