"""Opens the model that a question about gains is for: the serving one, or a named version."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.gains import ModelChoice
from nowlab.messages.samples import ModelName
from nowlab.services.context import ServiceContext
from nowlab.services.labels.result_windows import TrainingResults
from nowlab.services.sensor import Sensor
from nowlab.services.serving.circumstances import Circumstances
from nowlab.services.serving.model_cache import current_models
from nowlab.services.serving.model_choice import Choice, LoadedModel, ModelCache
from nowlab.services.training.catalog import open_regressor, require_version
from nowlab_models.contract import NotApplicableError, Regressor
from nowlab_storage.registry.versions import Version


@dataclass(frozen=True)
class ChosenModel:
    """A loaded model version, with the method in it that a request asked for."""

    choice: Choice[Regressor]
    loaded: LoadedModel[Regressor]
    models: ModelCache  # those that serve

    @property
    def version(self) -> Version:
        return self.loaded.version

    @property
    def method(self) -> str:
        return self.choice.method

    @property
    def model(self) -> Regressor:
        return self.loaded.model

    @property
    def name(self) -> ModelName:
        """Returns the method and the version number, as answers name a model."""
        return ModelName(method=self.method, version=self.version.version)


def choose_model(
    context: ServiceContext, connection: Connection, sensor: Sensor, wanted: ModelChoice
) -> ChosenModel:
    """Loads the model version and method that are asked for, by default the serving ones.

    A serving version includes the newest lab results. Raises if there is no such model.
    """
    if sensor.method.classifies and wanted.version is None and wanted.method is None:
        raise ConflictError("This sensor only diagnoses; it estimates nothing.", "sensor")
    models, method = current_models(context, connection, sensor), wanted.method
    if wanted.version is not None:
        version = require_version(connection, sensor, wanted.version)
        if (method := method or version.method) not in version.summary["methods"]:
            raise InvalidError(f"Version {version.version} does not hold {method}.", "method")
        loaded = models.regressors.get(version.method)
        if loaded is None or loaded.version.version != version.version:
            loaded = _load_non_serving(connection, sensor, version)
        own = method == sensor.settings.method and loaded is models.regressors.get(method)
        choice = Choice(method, loaded, loaded.reasons, own)
    else:
        choice = models.regressor(method)
        if (loaded := choice.loaded) is None:
            raise ConflictError(choice.reasons[0].message, "sensor")
    return ChosenModel(choice, loaded, models)


def _load_non_serving(
    connection: Connection, sensor: Sensor, version: Version
) -> LoadedModel[Regressor]:
    """Loads a version that does not serve, as it was trained and with no analysers."""
    model = open_regressor(connection, version)
    results = TrainingResults(connection, sensor).newest()
    circumstances = Circumstances.load(connection, sensor, results)
    slots, uncorrected = sensor.layout.slots_for(model.spec), replace(circumstances, analysers=[])
    return LoadedModel(version, model, model, None, False, slots, (), uncorrected)


@contextmanager
def refusing_inapplicable() -> Iterator[None]:
    """Re-raises a model's NotApplicableError from the block as a ConflictError."""
    try:
        yield
    except NotApplicableError as error:
        raise ConflictError(str(error), "sensor") from error
