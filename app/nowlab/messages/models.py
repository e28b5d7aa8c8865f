"""Models, their versions, and the jobs that train them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from nowlab.messages.base import Message, MethodName, MethodParams, Name, Time, Word

ModelState = Literal[
    "serving", "standby", "retired", "rejected", "broken", "training", "warming_up", "failed"
]


class OffSpecCalls(BaseModel):
    """An estimate outside the spec is a call."""

    results: int = Field(description="Those that have a spec and an estimate.")
    off_spec: int = Field(description="Those of them that were outside it.")
    missed: int
    false: int


class ModelView(BaseModel):
    sensor: str
    method: str
    kind: Literal["just-in-time", "trained"]
    version: int | None = Field(description="Null until the method has a version.")
    state: ModelState
    detail: str | None = Field(None, description="Why it is in that state.")
    primary: bool = Field(
        False,
        description="It gives the sensor's estimate. Any other that is `serving` diagnoses, "
        "or answers only requests that name its method.",
    )
    diagnoses: bool = Field(False, description="Its method classifies faults.")
    pinned: bool = False
    approved: bool = Field(False, description="It is the version that a person last approved.")
    shadow: bool = Field(False, description="It is retrained beside a version that is held.")
    member_of: str | None = Field(None, description="The method whose version holds this one.")
    trained_at: datetime | None = None
    age: float | None = Field(None, description="Seconds of sample time since its last label.")
    cause: str | None = Field(None, description="What made this version.")
    tuned: bool = Field(False, description="Else an update, which only added lab results.")
    name: str | None = Field(None, description="What a person has called it.")
    protected: bool = Field(False, description="It was named, promoted or pinned: never pruned.")
    labels: int = 0
    pseudo_labels: int = Field(0, description="Generated.")
    pseudo_labels_kept: int = 0
    metrics: dict[str, Any] = Field({}, description="`live` scores served estimates.")
    params: dict[str, Any] = {}
    source: str | None = None
    training_range: tuple[datetime, datetime] | None = None
    checksum: str | None = None
    libraries: dict[str, str] = {}


class ModelList(BaseModel):
    models: list[ModelView]


class MethodView(BaseModel):
    name: str
    title: str
    task: Literal["regression", "classification"]
    kind: Literal["just-in-time", "trained"]
    needs_source: bool = Field(description="It is trained on another sensor's lab results.")
    params: dict[str, Any] = Field(description="The JSON schema of its `params`.")


class MethodList(BaseModel):
    methods: list[MethodView] = Field(description="The default first.")


class TimeRange(Message):
    start: Time | None = None
    end: Time | None = None


class TrainRequest(Message):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"sensor": "debutanizer", "method": "tsvr"}]}
    )

    sensor: Name
    method: MethodName
    params: MethodParams = Field({}, description="Overrides of what is tuned.")
    source: Name | None = Field(None, description="The sensor to transfer from.")
    source_range: TimeRange | None = Field(None, description="The labeled part of the source.")
    target_range: TimeRange | None = Field(None, description="The part to transfer to.")


class Job(BaseModel):
    id: int
    sensor: str
    method: str
    state: Literal["pending", "done", "failed"]
    detail: str | None = None


class VersionRequest(Message):
    model_config = ConfigDict(json_schema_extra={"examples": [{"sensor": "debutanizer"}]})

    sensor: Name
    method: MethodName | None = Field(None, description="The sensor's own, if left out.")
    version: int | None = Field(None, ge=1, lt=2**62)
    force: bool = Field(
        False,
        description="Go ahead although it learned from withdrawn data, or a pin would end.",
    )


class NameRequest(Message):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"sensor": "debutanizer", "version": 1, "name": "approved"}]
        }
    )

    sensor: Name
    version: int = Field(ge=1, lt=2**62)
    name: Word | None = Field(description="Null takes its name away.")


class PseudoLabelView(BaseModel):
    time: datetime
    value: float
    round: int
    confidence: float
    kept: bool
    method: str
    version: int


class PseudoLabelList(BaseModel):
    pseudo_labels: list[PseudoLabelView]
