"""How a sensor did over a period."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from nowlab.messages.access import AuditView
from nowlab.messages.base import Message, Time
from nowlab.messages.labels import ExclusionView
from nowlab.messages.margins import LabMargin
from nowlab.messages.models import OffSpecCalls
from nowlab.messages.sensor_views import AnalyserView
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.trends import Trend
from nowlab_models.reasons import Status


class ReportPeriod(Message):
    start: Time | None = Field(None, description="In ISO 8601; else 30 days before the end.")
    end: Time | None = Field(None, description="In ISO 8601; else now.")


class ReportQuery(ReportPeriod):
    format: Literal["html", "json"] = "html"


class ErrorSummary(BaseModel):
    """An error is the estimate less the lab's result."""

    results: int
    rmse: float
    mae: float
    bias: float = Field(description="The mean error.")
    bias_margin: float | None = Field(description="Half of its 95% interval.")


class ChartPoint(BaseModel):
    time: datetime
    batch: str
    lab: float
    error: float
    status: Status


class ControlLimits(BaseModel):
    """The centre line and limits of a control chart of single errors."""

    centre: float
    lower: float
    upper: float


class LabComparison(BaseModel):
    sensor: ErrorSummary
    last_lab: ErrorSummary = Field(
        description="Of holding the last lab value, on the same results."
    )
    lab_alone: ErrorSummary = Field(description="Of the use of the lab that `margin` names.")
    margin: LabMargin
    suspects: int = Field(0, description="Results that are among the points, but in no figure.")
    coverage: float
    good: ErrorSummary | None = Field(description="Of the estimates that were `good`.")
    good_coverage: float | None
    off_spec: OffSpecCalls | None = Field(description="By the present spec, if there is one.")
    points: list[ChartPoint]
    limits: ControlLimits | None = Field(description="None with too few results.")
    longest_run: int = Field(description="Of errors with one sign.")


class Cause(BaseModel):
    code: str
    seconds: float
    tags: list[str] = Field(description="Those that it named for the longest time.")


class StatusTime(BaseModel):
    status: Status | Literal["silent"] = Field(description="`silent`: no estimate was served.")
    seconds: float
    causes: list[Cause] = Field(description="Longest first. They may overlap.")

    @property
    def title(self) -> str:
        """Returns the status in the words that a reader sees."""
        return "no estimate" if self.status == "silent" else self.status


class VersionGains(BaseModel):
    version: int
    method: str
    time: datetime = Field(description="When it, or the version that it stands for, served.")
    stands_for: int | None = Field(description="The version that served, if that is not kept.")
    gains: dict[str, float]


class SensorReport(BaseModel):
    sensor: str
    settings: SensorSettings = Field(description="As they are now.")
    diagnoses_only: bool
    start: datetime
    end: datetime
    results: int = Field(description="Lab results that were drawn in the period.")
    against_lab: LabComparison | None = Field(description="None if no result can be scored.")
    statuses: list[StatusTime] = Field(description="From its first estimate ever, up to now.")
    diagnoses: dict[str, float] = Field(description="Seconds in each class.")
    trend: Trend | None
    gains: list[VersionGains]
    exclusions: list[ExclusionView] = Field(description="Those that reach into the period.")
    analysers: list[AnalyserView] = Field(description="As they are now.")
    changes: list[AuditView] = Field(description="By people and their programs, newest first.")
    automatic_changes: dict[str, int] = Field(description="How often the worker did each thing.")
    notes: list[str] = Field(description="What was left out or sampled.")
