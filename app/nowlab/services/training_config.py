"""What an operator asked of one of a sensor's methods, beyond the sensor's settings."""

from typing import Any

from pydantic import BaseModel

from nowlab.errors import InvalidError
from nowlab.messages.sensor_specs import sensor_spec
from nowlab.messages.sensors import SensorSettings
from nowlab_models.data import SensorSpec
from nowlab_models.method import Method
from nowlab_models.registry import METHODS, split_params
from nowlab_storage.clock import EARLIEST, LATEST


class TrainingConfig(BaseModel):
    requested: bool = False  # keep it trained even when it is not the sensor's own method
    params: dict[str, Any] = {}
    source: str | None = None
    source_range: tuple[int, int] = (EARLIEST, LATEST)
    target_range: tuple[int, int] = (EARLIEST, LATEST)

    def with_sister(self, transfer: "TrainingConfig | None") -> "TrainingConfig":
        """Returns a copy that also learns from the similar plant unit that `transfer` names.

        It copies `source` and `source_range` from `transfer`. With None, the copy is unchanged.
        """
        shared = transfer.model_dump(include={"source", "source_range"}) if transfer else {}
        return self.model_copy(update=shared)

    def spec(self, settings: SensorSettings, method: str) -> SensorSpec:
        """Returns the SensorSpec that `method` is trained with under these settings.

        The sensor's `params` count only for its own method, and this config's override them. A
        fault classifier gets no upstream sensors' estimates as inputs.
        """
        if settings.upstream and METHODS[method].classifies:
            settings = settings.without_upstream()
        inherited = settings.params if method == settings.method else {}
        return sensor_spec(settings, method, dict(sorted((inherited | self.params).items())))


def check_control(settings: SensorSettings, method: str | None = None) -> None:
    """Raises InvalidError if `method`, by default the sensor's own, cannot honour the settings.

    Upstream inputs, declared gains or dynamics, and `adapt: bias` need an ensemble method such as
    `auto`. A fault classifier may be trained beside that method.
    """
    record = METHODS[method or settings.method]
    if settings.upstream and not record.members and (method is None or not record.classifies):
        raise InvalidError(f"{record.name} cannot take another sensor's estimate.", "method")
    if settings.declared and not (record.members or record.classifies):
        message = f"{record.name} cannot keep a declared gain, dead time, lag or handle."
        raise InvalidError(message, "method")
    if settings.adapt == "bias" and record.name == settings.method and not record.members:
        raise InvalidError(
            f"{record.name} cannot hold its gains while only the bias adapts.", "adapt"
        )


def check_method(method: str, params: dict[str, Any]) -> Method:
    """Returns the Method of this name. Refuses an unknown name, and params it does not take."""
    if method not in METHODS:
        raise InvalidError(f"There is no method {method!r}. Use {', '.join(METHODS)}.", "method")
    try:
        split_params(METHODS[method], params)
    except ValueError as error:
        raise InvalidError(f"params: {error}", "params") from error
    return METHODS[method]
