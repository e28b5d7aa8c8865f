"""Models, their versions, and the jobs that train them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from nowlab.messages.base import (
    Message,
    MethodName,
    MethodParams,
    Name,
    Time,
    Word,
    omitted_if_empty,
)
from nowlab.messages.tabular import Columns, Tabular, columns_of

ModelState = Literal[
    "serving", "standby", "retired", "rejected", "broken", "training", "warming_up", "failed"
]


class OffSpecCalls(BaseModel):
    """An estimate outside the spec is a call."""

    results: int = Field(description="Those that have a spec and an estimate.")
    off_spec: int = Field(description="Those of them that were outside it.")
    missed: int
    false: int


class HelpTrainingView(BaseModel):
    """What help-training has done since the method was last tuned."""

    last_run: datetime
    updates: int = Field(description="One at the tuning, and one for each lab result since.")
    made: int = Field(description="Pseudo-labels, in all those updates.")
    kept: int = Field(description="Those of the last update that passed both confidence filters.")
    gain: float | None = Field(
        description="The share of the RMSE on recent results that they take off. Below 0 they harm."
    )
    message: str = Field(description="The counts and the gain in words.")


class ModelOutline(BaseModel):
    """What both the short and the full list say of a model."""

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
    obstacle: str | None = Field(None, description="Why it cannot serve. Only for one `sensor`.")
    approvable: bool = Field(
        False, description="It can give the estimate, and show its gains. Only for one `sensor`."
    )
    shadow: bool = Field(False, description="It is retrained beside a version that is held.")
    member_of: str | None = Field(None, description="The method whose version holds this one.")
    weight: float | None = Field(None, description="Its share of that method's estimate.")
    members: dict[str, float] | None = omitted_if_empty(
        description="The weights of all that a mean of models is made of."
    )
    rows: int | None = Field(
        None, description="The labeled rows that it draws on. Null if an earlier release stored it."
    )
    help_training: HelpTrainingView | None = None


class ModelView(ModelOutline):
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


class ServingComparison(BaseModel):
    """A model's live error beside that of the version that gives the estimate."""

    results: int
    rmse: float
    serving_rmse: float


class ServingModel(ModelOutline):
    test_rmse: float | None = Field(description="On past lab results, each before it was learned.")
    live_rmse: float | None = Field(description="Of what it served, against later lab results.")
    last_lab_rmse: float | None = Field(description="Of the last lab value, on the same results.")
    scored: int = Field(description="How many results those are.")
    suspects: int = Field(description="Results that were left out of them.")
    compared: ServingComparison | None = omitted_if_empty()

    @staticmethod
    def of(model: ModelView) -> "ServingModel":
        """Builds a model's short summary, taking the test and live errors from its metrics."""
        live = model.metrics.get("live", {})
        compared = live if model.shadow else live.get("compared", {})
        return ServingModel(
            **{name: getattr(model, name) for name in ModelOutline.model_fields},
            test_rmse=model.metrics.get("rmse"),
            live_rmse=live.get("rmse"),
            last_lab_rmse=live.get("last_lab_rmse"),
            scored=live.get("results", 0),
            suspects=live.get("suspects", 0),
            compared=ServingComparison(**compared) if compared.get("results") else None,
        )

    @property
    def mix(self) -> str | None:
        """Lists the members by falling weight, as in "lwpls 70%, linear 30%", or None if none."""
        ranked = sorted((self.members or {}).items(), key=lambda member: -member[1])
        return ", ".join(f"{name} {share:.0%}" for name, share in ranked if share >= 0.005) or None


class ServingList(BaseModel, Tabular):
    models: list[ServingModel]

    def _frame_columns(self) -> Columns:
        """Returns the columns of a data frame with one row for each serving model."""
        texts = dict.fromkeys(["sensor", "method", "state", "member_of"], str)
        errors = dict.fromkeys(["test_rmse", "live_rmse", "last_lab_rmse"], float)
        kinds = texts | {"version": int, "primary": bool, "weight": float, "rows": int} | errors
        helped = [one.help_training and one.help_training.message for one in self.models]
        return columns_of(self.models, kinds | {"mix": str}) | {"help_training": (str, helped)}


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
