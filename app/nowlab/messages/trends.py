"""A time range in a shape and size fit for drawing."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from nowlab.messages.base import Message, Span, Time, Word, omitted_if_empty
from nowlab.messages.labels import LAB, ExclusionView, FaultRange, ResultView
from nowlab_models.reasons import Status

MAX_BUCKETS = 1000
MAX_TREND_TAGS = 4


class TrendQuery(Message):
    start: Time | None = None
    end: Time | None = Field(None, description="The newest sample or lab result, if left out.")
    span: Span | None = Field(
        None, description="In place of `start`. With neither, about 40 lab results fit."
    )
    buckets: int = Field(600, ge=10, le=MAX_BUCKETS)
    tag: list[Word] = Field([], max_length=MAX_TREND_TAGS, description="Inputs to draw as well.")
    bias: bool = Field(False, description="Draw the lab's correction as well.")
    format: Literal["json", "csv"] = Field(
        "json", description="CSV has every row of the range, with times in the sensor's zone."
    )


class Envelope(BaseModel):
    """Lists of one length: the lowest and highest value of each bucket that holds a row."""

    times: list[datetime] = Field([], description="Of each bucket's last row.")
    low: list[float | None] = []
    high: list[float | None] = []
    batch: list[str] = Field(
        [], description="For a batch sensor, each batch has its own buckets, unless they crowd."
    )


class InputEnvelope(Envelope):
    text: list[str] | None = Field(
        None, description="A category's values, in place of `low` and `high`."
    )
    sampled: bool = Field(
        False, description="Only the first samples of each bucket were read: spikes may be missing."
    )


class EstimateEnvelope(Envelope):
    lower: list[float | None] = []
    upper: list[float | None] = []
    status: list[Status] = Field([], description="The worst in the bucket.")
    fault: list[str | None] = Field([], description="A fault diagnosed in the bucket.")
    version: list[int | None] = []
    off_spec: list[float | None] = Field([], description="The highest, if there is a spec.")


class LabDot(BaseModel):
    time: datetime
    value: float
    qualifier: str = ""
    suspect: bool = False
    batch: str = ""
    end: datetime | None = omitted_if_empty(description="Of a composite sample.")


class ModelChange(BaseModel):
    time: datetime = Field(description="In sample time: where it took effect.")
    action: str
    version: int | None


class Trend(BaseModel):
    start: datetime
    end: datetime
    bucket: float = Field(description="Seconds.")
    estimates: EstimateEnvelope
    sampled: bool = Field(
        False, description="Only each bucket's last estimates were read: spikes may be missing."
    )
    labels: list[LabDot] = Field(description="Where they crowd, each bucket's extremes.")
    changes: list[ModelChange] = []
    faults: list[FaultRange] = []
    exclusions: list[ExclusionView] = []
    spec: Envelope | None = Field(None, description="The limits of the grade that ran.")
    analysers: dict[str, Envelope] = {}
    inputs: dict[str, InputEnvelope] = {}
    bias: Envelope | None = Field(None, description="Of the served estimates, if asked for.")
    first: datetime | None = Field(None, description="Where the sensor's history begins.")


class ComparisonQuery(Message):
    start: Time | None = None
    end: Time | None = None
    limit: int = Field(200, ge=1, le=500)
    source: Word = Field(LAB, description="An analyser, for its results in place of the lab's.")


class ServedEstimate(BaseModel):
    value: float | None
    lower: float | None
    upper: float | None
    status: Status
    off_spec: float | None = None


class ComparedResult(ResultView):
    estimate: ServedEstimate | None = Field(
        description="What was served when the sample was drawn."
    )
    confirmable: bool = Field(description="It is left out, and confirming it would have it used.")


class Comparisons(BaseModel):
    labels: list[ComparedResult] = Field(description="The newest of the range, newest first.")
    more: bool = Field(description="The range holds older ones too.")
