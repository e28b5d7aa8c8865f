"""Every sensor at a glance, and why one estimate is what it is."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from nowlab.limits import MAX_PAGE
from nowlab.messages.base import Message, Name
from nowlab.messages.history import EstimateView
from nowlab.messages.margins import LabMargin
from nowlab.messages.samples import Prediction

OVERVIEW_PAGE = 50

Freshness = Literal["live", "delayed", "stale", "finished", "none"]


class BatchEstimate(BaseModel):
    estimate: EstimateView
    freshness: Freshness


class LastResult(BaseModel):
    time: datetime
    batch: str
    age: float = Field(
        description="Seconds since it was drawn; in sample time once a replay has passed it."
    )
    value: float
    qualifier: str
    suspect: str | None
    recent_suspects: int = Field(description="Suspect ones among the last ten results.")


class LiveScore(BaseModel):
    results: int
    suspects: int = Field(0, description="Further results, which are left out as suspect.")
    rmse: float
    last_lab_rmse: float
    margin: LabMargin | None = Field(None, description="Over the best use of the lab alone.")
    coverage: float


class SensorOverview(BaseModel):
    name: str
    asset: str | None
    target: str | None
    unit: str
    timezone: str
    method: str
    diagnoses_only: bool = Field(description="Its method classifies faults.")
    coverage: float
    estimate: EstimateView | None = Field(description="The newest by the sensor's own method.")
    freshness: Freshness = Field(
        description="`stale`: none was served for a while. `delayed`: it is for an old sample. "
        "`finished`: its batch ran its course, and has sent nothing since."
    )
    other_batches: list[BatchEstimate] = Field(
        [], description="The newest estimate of each other recent batch that has not finished."
    )
    clock_ahead: float | None = Field(
        None, description="Seconds by which its newest sample lies ahead of the service's clock."
    )
    recent: list[float | None] = Field(description="The newest values; null where one was bad.")
    usual_width: float | None = Field(description="Of the interval, over those values.")
    lab: LastResult | None
    score: LiveScore | None
    version: int | None = Field(description="The one that serves now.")
    pinned: bool
    model_note: str | None = Field(description="What training waits for, or why it failed.")
    attention: int = Field(description="0 if all is well; the higher, the more urgent.")


class OverviewQuery(Message):
    sensor: Name | None = Field(None, description="Only this one.")
    search: str = Field(
        "", max_length=200, description="Words that must all be in the name, target or asset."
    )
    limit: int = Field(OVERVIEW_PAGE, ge=1, le=MAX_PAGE)
    offset: int = Field(0, ge=0, description="How many sensors to skip.")


class SensorNames(BaseModel):
    names: list[str]


class Overview(BaseModel):
    time: datetime = Field(description="The service's clock.")
    workers: int = Field(description="Job workers that are alive. With none, nothing is trained.")
    total: int = Field(description="The sensors that match, on all pages.")
    need_attention: int = Field(description="How many of those have an `attention` above 0.")
    next: int | None = Field(description="The `offset` of the next page, if there is one.")
    sensors: list[SensorOverview] = Field(description="Those that need attention come first.")


class Explained(BaseModel):
    """The newest sample, estimated again by the present model. Nothing is stored."""

    readings: dict[str, float | str | None]
    prediction: Prediction | None = Field(description="Null if the sensor has no sample.")
    served: float | None = Field(None, description="The value that was served for that sample.")
    freshness: Freshness = "none"
