"""Stored history, read back a page at a time."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from nowlab.limits import MAX_PAGE
from nowlab.messages.base import Message, Time
from nowlab.messages.labels import FaultLabelView, ResultView
from nowlab.messages.samples import ModelName, ReasonView
from nowlab.messages.sensors import Zone
from nowlab_models.reasons import Status


class HistoryQuery(Message):
    start: Time | None = None
    end: Time | None = Field(None, description="Included.")
    limit: int = Field(10_000, ge=1, le=MAX_PAGE)
    format: Literal["json", "csv"] = Field("json", description="CSV holds the whole range.")
    timezone: Zone = Field("UTC", description="CSV writes its times in this zone, with offsets.")


class Page(BaseModel):
    next: datetime | None = Field(description="The `start` of the next page, if there is one.")


class SampleView(BaseModel):
    time: datetime
    batch: str
    values: dict[str, float | str | None]


class SamplePage(Page):
    samples: list[SampleView]


class ResultPage(Page):
    labels: list[ResultView]


class FaultLabelPage(Page):
    faults: list[FaultLabelView]


class EstimateView(BaseModel):
    time: datetime
    batch: str
    value: float | None
    lower: float | None
    upper: float | None
    status: Status
    reasons: list[ReasonView]
    fault: str | None
    model: ModelName
    served_at: datetime
    unbiased: float | None = None
    bias: float | None = None
    heading: float | None = None
    off_spec: float | None = None


class EstimatePage(Page):
    estimates: list[EstimateView]
