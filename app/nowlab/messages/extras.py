"""What a new sensor is made with, beside its settings and its files."""

from pydantic import Field, field_validator

from nowlab.limits import MAX_BATCH
from nowlab.messages.base import Message, MethodName, Name
from nowlab.messages.labels import ExclusionRequest, Label
from nowlab.messages.models import TimeRange
from nowlab.messages.sensors import SensorSettings


class SourceSensor(Message):
    """A second sensor, to transfer from. Its two files come just before the extras."""

    name: Name
    settings: SensorSettings
    history_bytes: int = Field(gt=0)
    lab_bytes: int = Field(0, ge=0)

    @field_validator("settings")
    @classmethod
    def _has_no_asset(cls, settings: SensorSettings) -> SensorSettings:
        if settings.asset is not None:
            raise ValueError("a source keeps samples of its own, so leave its asset out")
        return settings


class NewTransfer(Message):
    method: MethodName
    source: SourceSensor | None = Field(None, description="Else the new sensor itself.")
    source_range: TimeRange | None = None


class SensorExtras(Message):
    """If any of this is refused, or any lab result in the files, nothing is made."""

    exclusions: list[ExclusionRequest] = Field([], max_length=MAX_BATCH)
    faults: list[Label] = Field([], max_length=MAX_BATCH)
    transfer: NewTransfer | None = None

    @property
    def source(self) -> SourceSensor | None:
        """Returns the second sensor to transfer from, or None if there is none."""
        return self.transfer.source if self.transfer else None
