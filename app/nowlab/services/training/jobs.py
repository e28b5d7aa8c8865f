"""The one job: bring a due sensor's models up to its training revision.

A job follows from stored state alone, so a lost one is due again and a doubled one does nothing.
"""

import itertools
from contextlib import nullcontext

from sqlalchemy import Connection

from nowlab.services.labels import training_labels
from nowlab.services.labels.scoring import live_scores
from nowlab.services.sensor import Sensor
from nowlab.services.serving.bumpless import bumpless_transfer
from nowlab.services.training.trainer import (
    MODEL_CHANGES,
    REVISION,
    UPDATE,
    Trainer,
    TrainingOutcome,
)
from nowlab.services.training_config import TrainingConfig
from nowlab_models.registry import AUTO, CLASSIFIER, TRANSFER
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.clock import SECOND, now
from nowlab_storage.db.database import Database
from nowlab_storage.registry import deployments, versions
from nowlab_storage.registry.deployments import Deployment

LEASE_SECONDS = 8
ACTOR = "worker"


def train_now(database: Database, name: str) -> None:
    """Run a sensor's job in this thread, if it is due."""
    if sensor := claim(database, name):
        train(database, sensor)


def claim(database: Database, name: str) -> Sensor | None:
    """Take a due sensor for a while. Only the newest claim can publish."""
    with database.write() as connection:
        state = sensors.find(connection, name, lock=True)
        if state is None or not state.due or state.lease_until > now():
            return None
        if state.changed_from is not None:
            versions.mark_outdated(connection, state.id, state.changed_from)
        until = now() + LEASE_SECONDS * SECOND
        sensors.raise_revisions(
            connection, state.id, "job_token", changed_from=None, lease_until=until
        )
        return Sensor.find(connection, name)


def renew(database: Database, claimed: Sensor) -> None:
    with database.write() as connection:
        sensors.extend_lease(connection, claimed.state, now() + LEASE_SECONDS * SECOND)


def train(database: Database, claimed: Sensor) -> None:
    with database.read() as connection:
        outcomes = _train_tracks(connection, claimed)
        answering = {
            name for one in outcomes if one.best for name in one.best.version.summary["methods"]
        }
        scores = live_scores(connection, claimed, answering - {CLASSIFIER})
    with database.write() as connection:
        state = sensors.find(connection, claimed.name, lock=True)
        if state is None or (state.id, state.job_token) != (claimed.id, claimed.state.job_token):
            return
        # What was learned under settings that have changed again is dropped; it is due anyway.
        if state.settings_revision == claimed.state.settings_revision:
            _publish(connection, claimed, outcomes)
            deployments.replace_live_scores(connection, claimed.id, scores)
        done = claimed.state.training_revision
        sensors.raise_revisions(
            connection, claimed.id, "job_token", trained_revision=done, lease_until=now()
        )


def _train_tracks(connection: Connection, sensor: Sensor) -> list[TrainingOutcome]:
    results = training_labels.usable_results(connection, sensor)
    numbers = itertools.count(sensor.state.last_version + 1)
    wanted = [
        one for one in deployments.list_all(connection, sensor.id).values() if _wanted(sensor, one)
    ]
    outcomes: dict[str, TrainingOutcome] = {}
    for deployment in sorted(wanted, key=lambda one: one.method != TRANSFER):
        transfer = outcomes.get(TRANSFER) if deployment.method == AUTO else None
        trainer = Trainer(
            connection, sensor, deployment, results, numbers, transfer.best if transfer else None
        )
        outcomes[deployment.method] = trainer.run()
    return list(outcomes.values())


def _wanted(sensor: Sensor, deployment: Deployment) -> bool:
    asked = deployment.request is not None or TrainingConfig(**deployment.recipe).requested
    return asked or deployment.method in (sensor.settings.method, CLASSIFIER)


def _publish(connection: Connection, sensor: Sensor, outcomes: list[TrainingOutcome]) -> None:
    present = deployments.list_all(connection, sensor.id)
    # An operator who moved a track meanwhile has made it due again, and has the last word.
    standing = [one for one in outcomes if present.get(one.deployment.method) == one.deployment]
    if len(standing) < len(outcomes):
        sensors.raise_revisions(connection, sensor.id, "training_revision")
    causes = {
        one.cause for one in standing if _replaces(one) and one.deployment.method != CLASSIFIER
    }
    with (
        bumpless_transfer(connection, sensor.name) if causes & set(MODEL_CHANGES) else nullcontext()
    ):
        for outcome in standing:
            _publish_track(connection, sensor, outcome)
        for deployment in present.values():
            if not _wanted(sensor, deployment):
                deployments.remove(connection, sensor.id, deployment.method)
    numbers = [candidate.version.version for one in standing for candidate in one.candidates]
    fields: dict[str, int | None] = {"last_version": max(numbers)} if numbers else {}
    if any(one.cause == REVISION for one in standing if one.deployment.method != CLASSIFIER):
        fields["blend"] = None  # an offset would carry on the effect of what was retracted
    sensors.raise_revisions(connection, sensor.id, "model_revision", **fields)
    _mark_suspects(connection, sensor, standing)


def _replaces(outcome: TrainingOutcome) -> bool:
    deployment = outcome.deployment
    return bool(
        outcome.best
        and not deployment.pinned
        and outcome.best.version.version != deployment.serving
    )


def _publish_track(connection: Connection, sensor: Sensor, outcome: TrainingOutcome) -> None:
    deployment = outcome.deployment
    for version, why in outcome.broken:
        versions.mark_broken(connection, version, why)
    for candidate in outcome.candidates:
        version = candidate.version
        versions.add(connection, sensor.id, version, candidate.content, candidate.pseudo_labels)
        if version.rejected or version.cause != UPDATE:
            action = "model.rejected" if version.rejected else "model.trained"
            detail = {"method": version.method, "version": version.version, "cause": version.cause}
            audit.record(connection, ACTOR, action, sensor.name, **detail)
    if deployment.pinned:
        serving = outcome.rebuilt_pin or deployment.serving
    elif outcome.best is not None:
        serving = outcome.best.version.version
    else:  # with too few labels left, the old version still holds retracted ones
        serving = deployment.serving if outcome.error else None
    deployments.change(
        connection,
        sensor.id,
        deployment.method,
        serving=serving,
        recipe=outcome.recipe.model_dump(),
        request=None,
        waiting=outcome.waiting,
        error=outcome.error,
    )
    versions.prune(connection, sensor.id, deployment.method, [serving] if serving else [])


def _mark_suspects(connection: Connection, sensor: Sensor, outcomes: list[TrainingOutcome]) -> None:
    """The sensor's own model has the last word on the results that it has seen."""
    judges = [one for one in outcomes if one.best and one.deployment.method != CLASSIFIER]
    judge = min(
        judges, key=lambda one: one.deployment.method != sensor.settings.method, default=None
    )
    if judge is not None and judge.best is not None:
        sensor.results(connection).set_suspects(judge.best.model.suspects, judge.seen)
