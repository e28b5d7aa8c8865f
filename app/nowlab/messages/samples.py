"""Samples in; estimates and diagnoses out."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, WithJsonSchema, model_validator

from nowlab.limits import MAX_BATCH, MAX_TAGS_EVER
from nowlab.messages.base import (
    BatchId,
    ConditionalQuery,
    Message,
    MethodName,
    Name,
    Rejection,
    Time,
    Word,
    omitted_if_empty,
)
from nowlab.messages.tabular import Columns, Tabular, columns_of
from nowlab_models.reasons import Status

# Whatever is not a finite number is a bad reading of its tag, not a bad request.
# An array is a scan.
_ONE_READING = ["number", "null", "string", "boolean"]
Reading = Annotated[
    Any, WithJsonSchema({"type": [*_ONE_READING, "array"], "items": {"type": _ONE_READING}})
]
Values = Annotated[dict[str, Reading], Field(max_length=MAX_TAGS_EVER)]

ESTIMATE_COLUMNS: dict[str, type] = {
    "time": datetime,
    **dict.fromkeys(("value", "lower", "upper"), float),
    **dict.fromkeys(("status", "reasons"), str),
    **dict.fromkeys(("unbiased", "bias", "off_spec", "heading"), float),
    **dict.fromkeys(("batch", "fault"), str),
}

_EXAMPLE_VALUES: dict[str, Any] = {"TI101": 151.2, "FI102": 212.0}


class Sample(Message):
    time: Time | None = Field(None, description="The server's time, if left out.")
    values: Values
    batch: BatchId | None = None


# Items are checked one by one, so that a bad one does not refuse the others.
SampleBatch = Annotated[list[SkipValidation[Sample]], Field(max_length=MAX_BATCH)]


class Addressed(Message):
    """A request to one sensor, or to an asset and so to all its sensors."""

    sensor: Name | None = None
    asset: Name | None = Field(None, description="In place of `sensor`.")

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        """Requires exactly one of `sensor` and `asset`."""
        if (self.sensor is None) == (self.asset is None):
            raise ValueError("give either sensor or asset")
        return self


class SamplesRequest(Addressed):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "sensor": "debutanizer",
                    "samples": [{"time": "2026-03-01T08:00:00Z", "values": _EXAMPLE_VALUES}],
                }
            ]
        }
    )

    samples: SampleBatch
    replace: bool = Field(False, description="Replace stored readings. It needs an admin key.")


class Conflict(BaseModel):
    """A reading that was set aside, since its tag already has another at that time."""

    index: int
    time: datetime
    tag: str


class SamplesReport(BaseModel):
    accepted: int
    stored: int = Field(description="Those that were new or changed something.")
    rejected: list[Rejection]
    ignored_tags: list[str] = Field(description="Tags that the sensor's asset does not keep.")
    conflicting: int = Field(
        0, description="Readings set aside as misdated, since others stand at their time."
    )
    conflicts: list[Conflict] = Field([], description="The first 20 of those.")
    replaced: int = Field(0, description="Stored readings that `replace` changed.")
    bad_scans: list[Rejection] = omitted_if_empty(
        [], description="Scans of the wrong length. The rest of their samples is stored."
    )
    ahead: int = Field(0, description="Samples that are stamped ahead of the server's clock.")


class RemovalQuery(ConditionalQuery):
    start: Time
    end: Time = Field(description="Included.")
    tag: list[Word] = Field([], max_length=MAX_TAGS_EVER, description="Only these. Else all.")


class RemovalReport(BaseModel):
    samples: int = Field(description="Those that were removed, or lost a reading.")
    import_id: int | None = omitted_if_empty(description="To undo it by, as an import is.")


class SampleQuery(Message):
    """One sample, or a batch of them, to be answered."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"sensor": "debutanizer", "values": _EXAMPLE_VALUES}]}
    )

    values: Values | None = None
    time: Time | None = None
    batch: BatchId | None = None
    samples: SampleBatch | None = Field(None, description="A batch, in place of `values`.")
    method: MethodName | None = Field(None, description="The sensor's own, if left out.")
    store: bool = True

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        """Requires either `values` or `samples`, and refuses `time` or `batch` beside `samples`."""
        if (self.values is None) == (self.samples is None):
            raise ValueError("give either values, or samples for a batch")
        if self.samples is not None and (self.time or self.batch):
            raise ValueError("in a batch, time and batch belong in each of the samples")
        return self

    def items(self) -> list[Sample]:
        """Returns the request's samples as a list, with one item if a single sample was sent."""
        if self.samples is not None:
            return self.samples
        return [Sample.model_construct(time=self.time, values=self.values or {}, batch=self.batch)]


class DiagnoseRequest(SampleQuery):
    sensor: Name


class PredictRequest(SampleQuery, Addressed):
    explain: bool = False

    @model_validator(mode="after")
    def _method_of_one_sensor(self) -> Self:
        """Refuses a `method` in a request that is addressed to an asset."""
        if self.asset is not None and self.method is not None:
            raise ValueError("method goes with sensor; each sensor of an asset has its own")
        return self


class ReasonView(BaseModel):
    code: str
    tag: str | None = omitted_if_empty()
    message: str
    severity: Status = Field(description="A reason that is `good` is only a remark.")
    more_tags: int | None = omitted_if_empty()  # how many others have this code, and are not listed

    def __str__(self) -> str:
        """Returns the reason's code, followed by any tag in brackets."""
        return f"{self.code} ({self.tag})" if self.tag else self.code


class ModelName(BaseModel):
    method: str
    version: int | None


class SimilarSample(BaseModel):
    time: datetime
    value: float


class ExplanationView(BaseModel):
    """baseline + contributions + lab_correction + smoothing is the value, before limits."""

    baseline: float
    contributions: dict[str, float]
    lab_correction: float
    smoothing: float
    members: dict[str, float]
    similar: list[SimilarSample]


class FaultTag(BaseModel):
    tag: str
    contribution: float | None
    z_score: float | None


class Verdict(BaseModel):
    fault: str = Field(description="A labeled class, or `unknown`.")
    probabilities: dict[str, float]
    tags: list[FaultTag]


class Answer(BaseModel):
    sensor: str
    time: datetime | None = Field(description="Null for a rejected item of a batch.")
    batch: str | None = omitted_if_empty()
    status: Status
    reasons: list[ReasonView]
    model: ModelName


class Prediction(Answer):
    value: float | None
    lower: float | None
    upper: float | None
    unbiased: float | None = Field(None, description="`value` before the lab's correction.")
    bias: float | None = Field(None, description="That correction. The sum is before limits.")
    heading: float | None = omitted_if_empty(
        description="Where it settles if the inputs stand still."
    )
    off_spec: float | None = Field(
        None, description="The probability of being outside the running grade's `spec`."
    )
    diagnosis: Verdict | None = omitted_if_empty()
    explanation: ExplanationView | None = omitted_if_empty()

    @property
    def fault(self) -> str | None:
        """Returns the diagnosed fault class, or None if there is no diagnosis."""
        return self.diagnosis.fault if self.diagnosis else None


class Predictions(BaseModel, Tabular):
    predictions: list[Prediction] = Field(
        description="In the order of the items. For an asset, each item has one for each sensor."
    )
    rejected: list[Rejection]

    def _frame_columns(self) -> Columns:
        """Returns the columns of a data frame with one row for each estimate."""
        return columns_of(self.predictions, ESTIMATE_COLUMNS | {"sensor": str})


class DiagnosisView(Verdict, Answer):
    pass


class Diagnoses(BaseModel, Tabular):
    diagnoses: list[DiagnosisView] = Field(description="One for each item, in their order.")
    rejected: list[Rejection]

    def _frame_columns(self) -> Columns:
        """Returns the frame's columns, with each class's probability as in `p(normal)`."""
        texts = dict.fromkeys(("fault", "status", "reasons", "batch"), str)
        found = columns_of(self.diagnoses, {"time": datetime, **texts})
        for name in sorted({name for one in self.diagnoses for name in one.probabilities}):
            found[f"p({name})"] = float, [one.probabilities.get(name) for one in self.diagnoses]
        return found
