"""Opens the model that a question about gains is for: the serving one, or a named version."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.gains import ModelChoice
from nowlab.messages.samples import ModelName
from nowlab.services.context import ServiceContext
from nowlab.services.sensor import Sensor
from nowlab.services.serving.model_cache import LoadedModel, current_models
from nowlab.services.training.catalog import open_regressor, require_version
from nowlab_models.contract import NotApplicableError, Regressor
from nowlab_models.reasons import Reason
from nowlab_storage.registry.versions import Version


@dataclass(frozen=True)
class ChosenModel:
    version: Version
    method: str
    model: Regressor
    reasons: tuple[Reason, ...] = ()  # that go with each of its answers
    output_offset: dict[str, float] | None = None  # of a bumpless transfer
    loaded: LoadedModel[Regressor] | None = None  # if it serves

    @property
    def name(self) -> ModelName:
        return ModelName(method=self.method, version=self.version.version)


def choose_model(
    context: ServiceContext, connection: Connection, sensor: Sensor, wanted: ModelChoice
) -> ChosenModel:
    """A serving version comes as it answers now, with the lab results since it was trained."""
    if sensor.method.classifies and wanted.version is None and wanted.method is None:
        raise ConflictError("This sensor only diagnoses; it estimates nothing.", "sensor")
    models, method = current_models(context, connection, sensor), wanted.method
    if wanted.version is not None:
        version = require_version(connection, sensor, wanted.version)
        if (method := method or version.method) not in version.summary["methods"]:
            raise InvalidError(f"Version {version.version} does not hold {method}.", "method")
        loaded = models.regressors.get(version.method)
        if loaded is None or loaded.version.version != version.version:
            return ChosenModel(version, method, open_regressor(connection, version))
    else:
        choice = models.regressor(method)
        if (loaded := choice.loaded) is None:
            raise ConflictError(choice.reasons[0].message, "sensor")
        method = choice.method
    offset = models.output_offset if method == sensor.settings.method else None
    return ChosenModel(loaded.version, method, loaded.model, loaded.reasons, offset, loaded)


@contextmanager
def refusing_inapplicable() -> Iterator[None]:
    try:
        yield
    except NotApplicableError as error:
        raise ConflictError(str(error), "sensor") from error
