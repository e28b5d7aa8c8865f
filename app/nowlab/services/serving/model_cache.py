"""A sensor's serving models in memory, caught up with its newest lab results."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from nowlab.errors import ConflictError, NotFoundError
from nowlab.messages.sensors import SensorSettings
from nowlab.services.context import ServiceContext
from nowlab.services.labels import training_labels
from nowlab.services.provenance.comparison import Comparison
from nowlab.services.sensor import Sensor
from nowlab.services.serving import holding
from nowlab.services.serving.bias_limits import HeldBias, ServedBias
from nowlab.services.serving.circumstances import Circumstances
from nowlab.services.training_config import TrainingConfig, check_method
from nowlab_models.answers import Estimate
from nowlab_models.contract import Classifier, Model, Regressor
from nowlab_models.data import Rows
from nowlab_models.reasons import Code, Reason
from nowlab_models.registry import METHODS, served_methods
from nowlab_storage import sensors
from nowlab_storage.db.database import StorageUnavailableError
from nowlab_storage.historian.sample_set import SampleSet
from nowlab_storage.registry import deployments, versions
from nowlab_storage.registry.artefacts import BrokenArtefactError
from nowlab_storage.registry.deployments import Deployment
from nowlab_storage.registry.versions import RMSE_BEFORE_CHANGE, Version

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Model, covariant=True)


@dataclass(frozen=True)
class LoadedModel(Generic[M]):
    version: Version
    published: M  # as the registry holds it
    model: M  # the same, with the lab results that came since
    taken_in: tuple[str, int] | None  # the results' digest and training revision behind `model`
    pinned: bool
    slots: list[int]  # of its inputs, in the sensor's samples
    reasons: tuple[Reason, ...]  # that go with each of its answers
    circumstances: Circumstances
    bias: HeldBias | None = None  # while its gains are held and its bias follows the lab
    last_bias: ServedBias | None = None  # in place of that, if it failed to follow

    def bias_of(self, estimate: Estimate) -> HeldBias | None:
        """Give the bias to serve in place of that in one of its estimates."""
        if self.last_bias is None or estimate.bias is None:
            return self.bias
        return HeldBias.carried_on(self.last_bias, estimate.bias)

    def rows(self, samples: SampleSet, index: int) -> Rows:
        """The sensor's samples as this model takes them, for an answer at one of them."""
        if not self.circumstances.excluded.periods:
            return samples.rows(self.slots)
        return self.circumstances.rows(samples, self.model.spec.measured, self.slots, index)


@dataclass(frozen=True)
class Choice(Generic[M]):
    """The model that serves a method, or the reasons why there is none."""

    method: str
    loaded: LoadedModel[M] | None
    reasons: tuple[Reason, ...]
    is_output: bool = False  # it gives the sensor's own estimate, not one asked for by name


@dataclass
class ModelCache:
    revision: tuple[int, int]  # the sensor's model and training revisions, when it was read
    settings: SensorSettings
    deployments: dict[str, Deployment]
    result_count: int
    output_offset: dict[str, float] | None
    regressors: dict[str, LoadedModel[Regressor]] = field(default_factory=dict)
    classifiers: dict[str, LoadedModel[Classifier]] = field(default_factory=dict)
    judged: set[int] = field(default_factory=set)  # the keys of the results that may be suspect
    unreadable: set[int] = field(default_factory=set)  # serving versions that did not load

    @property
    def classifier_methods(self) -> list[str]:
        """Those that the sensor keeps trained, its own method first."""
        found = [name for name in self.deployments if METHODS[name].classifies]
        return sorted(found, key=lambda name: name != self.settings.method)

    @property
    def output(self) -> LoadedModel[Regressor] | None:
        """Find the model that gives the sensor's own estimate, which may be a stand-in."""
        return self.regressor(None).loaded if self.regressors else None

    @property
    def suspects(self) -> dict[int, str]:
        """List the results that this model holds back, by key."""
        found = loaded.model.suspects if (loaded := self.output) else {}
        return {key: why for key, why in found.items() if key in self.judged}

    def regressor(self, method: str | None) -> Choice[Regressor]:
        """For a method that a request names, or else for the sensor's own."""
        own = self.settings.method
        wanted = method or own
        if loaded := self._serving(wanted):
            return Choice(wanted, loaded, loaded.reasons, wanted == own)
        if wanted == own and (stand_in := self._stand_in()):
            return replace(stand_in, is_output=True)
        record = check_method(wanted, {})
        if wanted not in self.deployments and record not in served_methods(METHODS[own]):
            raise ConflictError(f"This sensor has no {wanted} model. Train one first.", "method")
        deployment = self.deployments.get(wanted) or self.deployments.get(own)
        if deployment is None:  # no error, which would cost its asset's other sensors their sample
            gone = Code.NO_SENSOR.reason("The sensor was just deleted, or changed its method.")
            return Choice(wanted, None, (gone,))
        return Choice(wanted, None, (self._why_none(deployment),))

    def classifier(self, method: str) -> Choice[Classifier]:
        """For one of `classifier_methods`."""
        if loaded := self.classifiers.get(method):
            return Choice(method, loaded, loaded.reasons)
        return Choice(method, None, (self._why_none(self.deployments[method]),))

    def _serving(self, method: str) -> LoadedModel[Regressor] | None:
        """The method's own model, or the sensor's main one if that answers for it too."""
        if method in self.regressors:
            return self.regressors[method]
        main = self.regressors.get(self.settings.method)
        return main if main and method in main.version.summary["methods"] else None

    def _stand_in(self) -> Choice[Regressor] | None:
        """Until the own method has a version: the method before it, or a transferred model."""
        own = self.settings.method
        method = stand_in_method(self.regressors, self.deployments)
        if method is None:
            return None
        loaded = self.regressors[method]
        if METHODS[own].needs.transferred and METHODS[method].needs.source:
            return Choice(method, loaded, loaded.reasons)  # this is how such a sensor starts
        waiting = Code.RETRAINING.reason(f"{method} stands in until {own} has a version.")
        return Choice(method, loaded, (*loaded.reasons, waiting))

    def _why_none(self, deployment: Deployment) -> Reason:
        if deployment.error:
            return Code.TRAINING_FAILED.reason(f"Training failed: {deployment.error}", "bad")
        if deployment.serving is not None:
            return Code.REBUILDING.reason("The model is being rebuilt from the historian.", "bad")
        needed = METHODS[deployment.method].needs.min_results
        if (missing := needed - self.result_count) > 0:
            return Code.WARMING_UP.reason(
                f"Warming up: it needs {missing} more lab result{'s' * (missing > 1)} "
                f"(it has {self.result_count} of {needed} with a sample)."
            )
        return Code.WARMING_UP.reason(
            deployment.waiting or "Warming up: its first model is in training."
        )


def stand_in_method(trained: Iterable[str], own: Mapping[str, Deployment]) -> str | None:
    """Which of the `trained` regressors answers while the sensor's own method has no version."""

    def last_resort(name: str) -> tuple[bool, bool]:
        return METHODS[name].needs.source, own[name].config.get("requested", False)

    return min(trained, key=last_resort, default=None)


def current_models(context: ServiceContext, connection: Connection, sensor: Sensor) -> ModelCache:
    """From memory, unless the sensor's revisions have moved."""
    cache = context.cache(sensor)
    with cache.loading:
        known = cache.get(ModelCache)
        model, training = _revision(sensor)
        if known is not None and known.revision[0] >= model and known.revision[1] >= training:
            return known
        models = load_models(connection, sensor, known)
        # Once only: if the worker can read what this process cannot, more jobs would not help.
        if models.unreadable - (known.unreadable if known else set()):
            with context.database.write(on=connection) as writing:
                sensors.raise_revisions(writing, sensor.id, "training_revision")
        _record(context, connection, sensor, models)
        cache.put(ModelCache, models)
    return models


def take_effect(context: ServiceContext, name: str) -> ModelCache | None:
    """Load the models after a committed change, so that it acts now, not at the next estimate.

    The change must be reported whatever happens here, and the next request makes up for it.
    """
    with suppress(NotFoundError, StorageUnavailableError), context.database.read() as connection:
        return current_models(context, connection, context.sensor(connection, name))
    return None


def _record(
    context: ServiceContext, connection: Connection, sensor: Sensor, models: ModelCache
) -> None:
    """Store what the serving model has made of the lab, before anything is served by it.

    That is its bias, if it is held, and which results it holds back. The first replica decides.
    """
    loaded = models.output
    serving = [one.serving for one in models.deployments.values()]
    if loaded is None or loaded.taken_in is None or loaded.version.version not in serving:
        return
    bias, version = loaded.bias, loaded.version
    moved = bias is not None and bias.served != bias.stored
    verdicts = sensor.results(connection).changed_suspects(models.suspects, models.judged)
    if not (moved or verdicts):
        return
    with context.database.write(on=connection) as writing:
        if (state := sensors.find(writing, sensor.name, lock=True)) is None:
            return
        current = state.revisions == sensor.state.revisions
        if current:
            sensor.results(writing).change(verdicts)
        if bias is None or not moved:
            return
        stored = ServedBias.load(writing, sensor)
        # Another replica may have moved it at a sample that came after `sensor` was read.
        overtaken = stored and bias.served.time < stored.time <= (state.asset.last_sample or 0)
        if current and stored == bias.stored and not overtaken:
            bias.served.save(writing, sensor)
        elif stored is not None and stored.version == version.version:
            models.regressors[version.method] = replace(loaded, bias=replace(bias, served=stored))


def load_models(
    connection: Connection,
    sensor: Sensor,
    known: ModelCache | None = None,
    planned: dict[str, Deployment] | None = None,
    unstored: Mapping[int, tuple[Version, Model]] | None = None,
) -> ModelCache:
    """Read the serving versions. What `known` holds already is not read or computed again.

    With `planned` deployments, and `unstored` versions by number, it shows what would serve.
    """
    results = training_labels.usable_results(connection, sensor)
    offset = sensors.output_offset(connection, sensor.id)
    deployed = planned or deployments.list_all(connection, sensor.id)
    comparison = Comparison(connection, sensor, results)
    models = ModelCache(_revision(sensor), sensor.settings, deployed, len(results), offset)
    models.judged = {one.key for one in results if not one.confirmed}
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
                )
            case version, Classifier() as model:
                slots = sensor.layout.slots_for(model.spec)
                reasons = _caveats(sensor, deployment, version, model)
                reasons += _withdrawn(comparison, deployment, version)
                models.classifiers[name] = LoadedModel(
                    version, model, model, None, deployment.pinned, slots, reasons, uncorrected
                )
    return models


def _revision(sensor: Sensor) -> tuple[int, int]:
    return sensor.state.model_revision, sensor.state.training_revision


def _open(
    connection: Connection,
    sensor: Sensor,
    deployment: Deployment,
    before: LoadedModel[Model] | None,
) -> tuple[Version, Model] | None:
    """The serving version or, while that is being rebuilt, the nearest one that loads."""
    serving = deployment.serving or 0
    if before is not None and before.version.version == serving:
        return before.version, before.published
    for version in _nearest(connection, sensor, deployment.method, serving):
        same_target = SensorSettings(**version.settings).target_key == sensor.settings.target_key
        fits = same_target or METHODS[deployment.method].classifies
        if fits and version.loadable and not version.rejected:
            try:
                return version, versions.load(connection, version)
            except BrokenArtefactError as error:
                log.warning("Version %s of %s is unusable: %s", version.version, sensor.name, error)
    return None


def _nearest(
    connection: Connection, sensor: Sensor, method: str, serving: int
) -> Iterator[Version]:
    """The serving version. The others are read only if it will not do."""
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
) -> LoadedModel[Regressor]:
    """Let a published model absorb the lab results that came after it was trained."""
    config = TrainingConfig(**version.config)
    own = config.own_results(comparison.results)
    seen = training_labels.digest(own)
    reasons = _caveats(sensor, deployment, version, published)
    reasons += _withdrawn(comparison, deployment, version)
    model, resets, bias, last_bias = published, None, None, None
    if sensor.settings.adapt == "bias" and deployment.method == sensor.settings.method:
        reasons += holding.unapproved(connection, sensor, version, published)
        if not deployment.pinned:
            resets = holding.bias_resets(connection, sensor, version)
    same = before and before.published is published and before.pinned == deployment.pinned
    before = before if same else None
    # No job brings a held version up to date with late samples, so it is followed anew each time.
    taken_in: tuple[str, int] | None = seen, sensor.state.training_revision  # samples change too
    if before and before.taken_in == taken_in and resets is None:
        model = before.model
    elif seen != version.result_digest or resets is not None:
        history = training_labels.training_history(
            connection, sensor, published.spec, own, *config.target_range
        )
        try:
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
    )


def _caveats(
    sensor: Sensor, deployment: Deployment, version: Version, model: Model
) -> tuple[Reason, ...]:
    """What a caller must know about the version that answers."""
    reasons = []
    if version.version != deployment.serving:
        message = (
            f"Version {deployment.serving} must be rebuilt; version {version.version} stands in."
        )
        reasons.append(Code.REBUILDING.reason(message))
    if model.spec != TrainingConfig(**version.config).spec(sensor.settings, deployment.method):
        reasons.append(
            Code.RETRAINING.reason("This model was trained before the settings changed.")
        )
    if (before := version.summary.get(RMSE_BEFORE_CHANGE)) is not None:
        message = (
            f"The sensor has been worse since its settings changed; its RMSE was {before:.3g}. "
            "Change them back, or train it again to accept that."
        )
        reasons.append(Code.WORSE_AFTER_CHANGE.reason(message))
    if deployment.error:
        reasons.append(Code.TRAINING_FAILED.reason(f"The last update failed: {deployment.error}"))
    if deployment.pinned:
        message = f"Pinned to version {deployment.serving}: new lab results do not correct it."
        reasons.append(Code.PINNED.reason(message))
    return tuple(reasons)


def _withdrawn(
    comparison: Comparison, deployment: Deployment, version: Version
) -> tuple[Reason, ...]:
    """A model cannot unlearn: only a new version is free of what has been withdrawn."""
    left = len(TrainingConfig(**version.config).own_results(comparison.results))
    if left < (needed := METHODS[deployment.method].needs.min_results):
        message = f"Only {left} lab results are left, and a model needs {needed}."
        return (Code.RESULTS_CHANGED.reason(message, "bad"),)
    if (withdrawn := comparison.of(version).withdrawn) is None:
        return ()
    remedy = "A new version is due."
    if deployment.pinned:
        remedy = "Unpin it."
    elif holding.is_held(comparison.sensor, version):
        remedy = "Approve a newer one."
    message = f"Version {version.version} learned from {withdrawn}. {remedy}"
    return (Code.RESULTS_CHANGED.reason(message),)
