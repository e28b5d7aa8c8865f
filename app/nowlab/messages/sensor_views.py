"""A sensor as the service shows it: its settings, with its counts and what it has learned."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from nowlab.messages.base import omitted_if_empty
from nowlab.messages.sensors import SensorSettings


class Counts(BaseModel):
    samples: int = Field(description="Of its asset.")
    labels: int = Field(description="Lab results, with suspect and without retracted ones.")
    suspect_labels: int
    fault_labels: int
    pseudo_labels: int


class TagRank(BaseModel):
    tag: str
    importance: float
    dead_time: float | None = Field(description="Seconds.")
    lag: float | None = Field(description="Seconds.")


class Suggestion(BaseModel):
    start: datetime
    end: datetime
    why: str


class AnalyserView(BaseModel):
    name: str
    state: Literal["calibrating", "in_use", "drifting", "unused"]
    offset: float | None = Field(None, description="How much higher than the lab it reads.")
    noise: float | None = Field(None, description="A standard deviation.")
    delay: float | None = Field(None, description="Seconds from its sample to its reading's time.")
    interval: float | None = Field(None, description="Seconds between the readings that are used.")
    compared: int = Field(0, description="Lab results that the offset rests on.")


class Learned(BaseModel):
    period: float | None = Field(None, description="Usual seconds between samples.")
    tags: list[TagRank] = Field([], description="Most important first.")
    insights: dict[str, Any] = {}
    remarks: list[str] = Field([], description="What it has found of the way to the sample point.")
    analysers: list[AnalyserView] = omitted_if_empty([])
    worth_labeling: list[Suggestion] = Field([], description="Stretches to give a fault class.")


class SensorView(SensorSettings):
    model_config = ConfigDict(extra="ignore", json_schema_extra=None)

    name: str
    digest: str = Field(description="Of its settings. A change that names it rests only on those.")
    etag: str = Field(description="Of its settings and all else that people decide about it.")
    counts: Counts
    pending_jobs: int
    last_sample: datetime | None
    learned: Learned
    inputs_without_history: list[str] = omitted_if_empty(
        [], description="In the answer to PUT: inputs with no readings in the stored samples."
    )

    def settings(self) -> SensorSettings:
        """Returns only the sensor's settings, without its name, counts and other state."""
        return SensorSettings(**{name: getattr(self, name) for name in SensorSettings.model_fields})


class SensorList(BaseModel):
    sensors: list[SensorView]
