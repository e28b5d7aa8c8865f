"""Loads a sensor's serving versions, and catches them up with its newest lab results."""

import logging
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import cast

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from nowlab.messages.sensors import SensorSettings
from nowlab.services.labels import training_labels
from nowlab.services.provenance.comparison import Comparison
from nowlab.services.sensor import Sensor
from nowlab.services.serving import holding
from nowlab.services.serving.bias_limits import HeldBias, ServedBias
from nowlab.services.serving.caveats import caveats, withdrawals
from nowlab.services.serving.circumstances import Circumstances
from nowlab.services.serving.model_choice import LoadedModel, ModelCache
from nowlab.services.training_config import TrainingConfig
from nowlab_models.contract import Classifier, Model, Regressor
from nowlab_models.reasons import Code
from nowlab_models.registry import METHODS
from nowlab_storage import sensors
from nowlab_storage.registry import deployments, versions
from nowlab_storage.registry.artefacts import BrokenArtefactError
from nowlab_storage.registry.deployments import Deployment
from nowlab_storage.registry.versions import Version

log = logging.getLogger(__name__)


def load_models(
    connection: Connection,
    sensor: Sensor,
    known: ModelCache | None = None,
    planned: dict[str, Deployment] | None = None,
    unstored: Mapping[int, tuple[Version, Model]] | None = None,
) -> ModelCache:
    """Loads a sensor's serving versions, and updates the regressors with the newest lab results.

    Whatever the cache `known` has already is reused. With `planned` deployments, and `unstored`
    versions by number, it returns what would serve after a change.
    """
    comparison = Comparison(connection, sensor)
    results = comparison.results.newest()
    offset = sensors.output_offset(connection, sensor.id)
    deployed = planned or deployments.list_all(connection, sensor.id)
    models = ModelCache(revisions_of(sensor), sensor.settings, deployed, len(results), offset)
    models.judged = array("q", (one.key for one in results if not one.confirmed))
    regressors, classifiers = (known.regressors, known.classifiers) if known else ({}, {})
    circumstances = Circumstances.load(connection, sensor, results)
    uncorrected = replace(circumstances, analysers=[])
    for name, deployment in deployed.items():
        if deployment.serving is None:
            continue
        before = regressors.get(name) or classifiers.get(name)
        found = (unstored or {}).get(deployment.serving) or _open(
            connection, sensor, deployment, before
        )
        if found is None or found[0].version != deployment.serving:
            models.unreadable.add(deployment.serving)
        match found:
            case version, Regressor() as model:
                own = uncorrected if deployment.pinned else circumstances
                models.regressors[name] = _catch_up(
                    connection,
                    sensor,
                    deployment,
                    version,
                    model,
                    comparison,
                    own,
                    regressors.get(name),
                    lean=version.version not in (unstored or {}),
                )
            case version, Classifier() as model:
                slots = sensor.layout.slots_for(model.spec)
                reasons = caveats(sensor, deployment, version, model)
                reasons += withdrawals(comparison, deployment, version)
                models.classifiers[name] = LoadedModel(
                    version, model, model, None, deployment.pinned, slots, reasons, uncorrected
                )
    return models


def revisions_of(sensor: Sensor) -> tuple[int, int]:
    """Returns the sensor's model and training revisions. A change of either reloads its models."""
    return sensor.state.model_revision, sensor.state.training_revision


def _open(
    connection: Connection,
    sensor: Sensor,
    deployment: Deployment,
    before: LoadedModel[Model] | None,
) -> tuple[Version, Model] | None:
    """Returns the serving version and its model, or the nearest version that loads, or None.

    It reuses the model in `before` if that is the serving version's.
    """
    serving = deployment.serving or 0
    if before is not None and before.version.version == serving:
        return before.version, before.published
    for version in _nearest(connection, sensor, deployment.method, serving):
        same_target = SensorSettings(**version.settings).target_key == sensor.settings.target_key
        fits = same_target or METHODS[deployment.method].classifies
        if fits and version.loadable and not version.rejected:
            try:
                return version, versions.load(connection, version, lean=True)
            except BrokenArtefactError as error:
                log.warning("Version %s of %s is unusable: %s", version.version, sensor.name, error)
    return None


def _nearest(
    connection: Connection, sensor: Sensor, method: str, serving: int
) -> Iterator[Version]:
    """Yields the serving version, then the earlier and then the later ones, each nearest first."""
    if found := versions.find(connection, sensor.id, serving):
        yield found
    others = [v for v in versions.list_versions(connection, sensor.id, method) if v != found]
    yield from sorted(others, key=lambda one: (one.version > serving, abs(one.version - serving)))


def _catch_up(
    connection: Connection,
    sensor: Sensor,
    deployment: Deployment,
    version: Version,
    published: Regressor,
    comparison: Comparison,
    circumstances: Circumstances,
    before: LoadedModel[Regressor] | None,
    lean: bool,
) -> LoadedModel[Regressor]:
    """Returns a version's stored model `published`, updated with the lab results since training.

    A held version updates only its bias. If the update fails, the model serves with a reason that
    says so. `before` is the last call's answer, reused if still valid. `lean` says that `published`
    was loaded without what learning needs.
    """
    config = TrainingConfig(**version.config)
    own = comparison.of(version).results
    seen = training_labels.digest(own)
    reasons = caveats(sensor, deployment, version, published)
    reasons += withdrawals(comparison, deployment, version)
    model, resets, bias, last_bias = published, None, None, None
    if sensor.settings.adapt == "bias" and deployment.method == sensor.settings.method:
        reasons += holding.unapproved(connection, sensor, version, published)
        if not deployment.pinned:
            resets = holding.bias_resets(connection, sensor, version)
    if before and before.published is published:
        lean = before.lean
    same = before and before.published is published and before.pinned == deployment.pinned
    before = before if same else None
    # No job brings a held version up to date with late samples, so it is followed anew each time.
    taken_in: tuple[str, int] | None = seen, sensor.state.training_revision  # samples change too
    if before and before.taken_in == taken_in and resets is None:
        model = before.model
    elif seen != version.result_digest or resets is not None:
        history = training_labels.training_history(
            connection, sensor, published.spec, *config.target_range
        )
        try:
            if lean:
                published, lean = cast(Regressor, versions.load(connection, version)), False
            if resets is None:
                model = published.absorb(history, own, learn=not deployment.pinned)
            else:
                model = published.hold(history, own, resets, before.model if before else None)
                bias = HeldBias.load(connection, sensor, version.version, model, own)
        except SQLAlchemyError:
            raise  # not the model's fault, and it must not be cached
        except Exception:
            log.exception("%s could not take in new lab results", sensor.name)
            taken_in = None
            reasons += (Code.LAB_NOT_APPLIED.reason("The newest lab results are not applied yet."),)
            stored = None if resets is None else ServedBias.load(connection, sensor)
            last_bias = stored if stored and stored.version == version.version else None
    slots = sensor.layout.slots_for(published.spec)
    return LoadedModel(
        version,
        published,
        model,
        taken_in,
        deployment.pinned,
        slots,
        reasons,
        circumstances,
        bias,
        last_bias,
        lean,
    )
