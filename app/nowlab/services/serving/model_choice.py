"""A sensor's loaded models, and which of them answers for a method."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from nowlab.errors import ConflictError
from nowlab.messages.sensors import SensorSettings
from nowlab.services.serving.bias_limits import HeldBias, ServedBias
from nowlab.services.serving.circumstances import Circumstances
from nowlab.services.training_config import check_method
from nowlab_models.answers import Estimate
from nowlab_models.contract import Classifier, Model, Regressor
from nowlab_models.data import Rows
from nowlab_models.reasons import Code, Reason
from nowlab_models.registry import METHODS, served_methods
from nowlab_storage.historian.sample_set import SampleSet
from nowlab_storage.registry.deployments import Deployment
from nowlab_storage.registry.versions import Version

M = TypeVar("M", bound=Model, covariant=True)


@dataclass(frozen=True)
class LoadedModel(Generic[M]):
    version: Version
    published: M  # as the registry has it
    model: M  # the same, with the lab results that came since
    taken_in: tuple[str, int] | None  # the results' digest and training revision behind `model`
    pinned: bool
    slots: list[int]  # of its inputs, in the sensor's samples
    reasons: tuple[Reason, ...]  # that go with each of its answers
    circumstances: Circumstances
    bias: HeldBias | None = None  # while its gains are held and its bias follows the lab
    last_bias: ServedBias | None = None  # in place of that, if it failed to follow
    lean: bool = False  # `published` may lack what only learning needs

    def bias_of(self, estimate: Estimate) -> HeldBias | None:
        """Returns the rate-limited bias to serve with this estimate, or None if there is none.

        If the model failed to follow the lab, that is the last stored bias.
        """
        if self.last_bias is None or estimate.bias is None:
            return self.bias
        return HeldBias.carried_on(self.last_bias, estimate.bias)

    def rows(self, samples: SampleSet, index: int) -> Rows:
        """Returns the model's input columns of the samples, without excluded readings.

        `index` is the sample that is being answered.
        """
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
    """All of one sensor's serving models, as loaded at one revision."""

    revision: tuple[int, int]  # the sensor's model and training revisions, when it was read
    settings: SensorSettings
    deployments: dict[str, Deployment]
    result_count: int
    output_offset: dict[str, float] | None
    regressors: dict[str, LoadedModel[Regressor]] = field(default_factory=dict)
    classifiers: dict[str, LoadedModel[Classifier]] = field(default_factory=dict)
    judged: Collection[int] = ()  # the keys of the results that may be suspect
    unreadable: set[int] = field(default_factory=set)  # serving versions that did not load

    @property
    def classifier_methods(self) -> list[str]:
        """Lists the classifiers that the sensor keeps trained, its own method first."""
        found = [name for name in self.deployments if METHODS[name].classifies]
        return sorted(found, key=lambda name: name != self.settings.method)

    @property
    def output(self) -> LoadedModel[Regressor] | None:
        """Returns the model that gives the sensor's own estimate, maybe a stand-in, or None."""
        return self.regressor(None).loaded if self.regressors else None

    @property
    def suspects(self) -> dict[int, str]:
        """Returns why the serving model distrusts each suspect lab result, by the result's key."""
        found = loaded.model.suspects if (loaded := self.output) else {}
        return {key: why for key, why in found.items() if key in self.judged}

    def regressor(self, method: str | None) -> Choice[Regressor]:
        """Returns the model that answers for `method`, or for the sensor's own method if None.

        If there is no model yet, the choice has a stand-in or the reason why not. Raises
        ConflictError for a method that the sensor does not train.
        """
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
        """Returns the loaded classifier of this method, or a choice that says why there is none."""
        if loaded := self.classifiers.get(method):
            return Choice(method, loaded, loaded.reasons)
        return Choice(method, None, (self._why_none(self.deployments[method]),))

    def _serving(self, method: str) -> LoadedModel[Regressor] | None:
        """Returns the method's loaded model, or the main model if that includes the method."""
        if method in self.regressors:
            return self.regressors[method]
        main = self.regressors.get(self.settings.method)
        return main if main and method in main.version.summary["methods"] else None

    def _stand_in(self) -> Choice[Regressor] | None:
        """Returns the model that answers until the sensor's method has a version, or None.

        That is an earlier method's model, or a transfer.
        """
        own = self.settings.method
        method = stand_in_method(self.regressors, self.deployments)
        if method is None:
            return None
        loaded = self.regressors[method]
        if METHODS[own].members and METHODS[method].needs.source:
            return Choice(method, loaded, loaded.reasons)  # this is how such a sensor starts
        waiting = Code.RETRAINING.reason(f"{method} stands in until {own} has a version.")
        return Choice(method, loaded, (*loaded.reasons, waiting))

    def _why_none(self, deployment: Deployment) -> Reason:
        """Returns the reason why a method has no model: it failed, is rebuilt, or is warming up."""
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
    """Returns which `trained` regressor answers while the sensor's own method has no version.

    `own` has the sensor's deployments, by method. Returns None if no regressor is trained.
    """

    def last_resort(name: str) -> tuple[bool, bool]:
        """Returns a sort key that puts transfers last, and requested methods after the others."""
        return METHODS[name].needs.source, own[name].config.get("requested", False)

    return min(trained, key=last_resort, default=None)
