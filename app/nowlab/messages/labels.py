"""Lab results and fault labels."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, WithJsonSchema, model_validator

from nowlab.limits import MAX_BATCH
from nowlab.messages.base import (
    BatchId,
    Id,
    Message,
    Name,
    Note,
    Rejection,
    Time,
    Word,
    omitted_if_empty,
)

LAB = "lab"  # the source of a result that names none

LabValue = Annotated[
    Any, WithJsonSchema({"type": ["number", "string", "null"], "examples": [0.42, "<0.5"]})
]
Outcome = Literal[
    "stored", "corrected", "unchanged", "retracted", "restored", "confirmed", "no_result"
]
Action = Literal["correct", "retract", "restore", "confirm"]
ResultState = Literal["accepted", "confirmed", "suspect", "waiting", "unused", "retracted"]


class Label(Message):
    """A lab result (`value`), a fault class (`fault`), or an `action` on an earlier one."""

    time: Time | None = Field(None, description="When the sample was drawn, or a composite began.")
    value: LabValue = None
    id: Id | None = Field(None, description="The lab's sample id. Send it again to correct.")
    arrived: Time | None = None
    batch: BatchId | None = None
    fault: Id | None = Field(None, description="`normal` is the healthy class.")
    end: Time | None = Field(None, description="Of a composite sample, or of a fault's range.")
    source: Word | None = Field(None, description="An analyser's name. Else it is the lab.")
    note: Note | None = None
    action: Action | None = Field(None, description="`correct` replaces a label on purpose.")
    revision: int | None = Field(
        None,
        ge=0,
        lt=2**31,
        strict=True,
        description="The revision that you saw, or 0 for a new label. A stale one gets 409.",
    )


class LabelsRequest(Label):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "sensor": "debutanizer",
                    "time": "2026-03-01T08:00:00Z",
                    "value": 0.42,
                    "id": "S-1",
                }
            ]
        }
    )

    sensor: Name
    labels: Annotated[list[SkipValidation[Label]], Field(max_length=MAX_BATCH)] | None = None

    @model_validator(mode="after")
    def _refuse_mixed_forms(self) -> Self:
        """Refuses a request that has both a `labels` batch and a single label's fields."""
        stray = [name for name in Label.model_fields if getattr(self, name) is not None]
        if self.labels is not None and stray:
            raise ValueError(f"in a batch, {stray[0]} belongs in each of the labels")
        return self


class LabelReceipt(BaseModel):
    index: int
    id: str | None = Field(description="Made from the time and batch id, if none was sent.")
    outcome: Outcome
    suspect: str | None = Field(None, description="Why it is held back, if that is known yet.")
    revision: int | None = Field(None, description="The label's present revision.")
    state: ResultState | None = omitted_if_empty(description="Of a result that is not used.")
    reason: str | None = omitted_if_empty(description="Why not, as far as is known at once.")
    detail: str | None = omitted_if_empty(description="Why the label is not as the message says.")
    warning: str | None = omitted_if_empty(description="Which fault label it contradicts.")


class LabelsReport(BaseModel):
    accepted: int
    labels: list[LabelReceipt]
    rejected: list[Rejection]


class MatchRequest(Message):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "sensor": "debutanizer",
                    "labels": [{"time": "2026-03-01T08:00:00Z", "value": 0.42, "id": "X-1"}],
                }
            ]
        }
    )

    sensor: Name
    labels: list[Label] = Field(max_length=MAX_BATCH, description="A file's lab results.")


class ResultMatch(BaseModel):
    index: int
    id: str = Field(description="Of the stored result.")
    time: datetime = Field(description="The label's, with any seconds that the file has lost.")
    differs: bool = Field(description="The stored result never had the label's time and value.")


class MatchReport(BaseModel):
    matches: list[ResultMatch] = Field(description="A label that is new has none.")


class RevisionView(BaseModel):
    """One change of a label, with the label as it then stood."""

    revision: int
    action: Literal["enter", Action]
    actor: str | None = Field(description="Null if it is older than the record of revisions.")
    made_at: datetime | None
    time: datetime | None = Field(description="Null if it was lost before revisions were kept.")
    batch: str
    note: str


class ResultRevision(RevisionView):
    end: datetime | None
    source: str
    value: float
    qualifier: str


class FaultLabelRevision(RevisionView):
    end: datetime
    fault: str


class ResultView(BaseModel):
    id: str
    time: datetime
    arrived: datetime
    batch: str
    value: float
    qualifier: str
    state: ResultState = Field(description="Only `accepted` and `confirmed` ones are used in full.")
    suspect: str | None
    note: str
    superseded: list[str] = Field(description="Values that it had before corrections.")
    reason: str | None = Field(description="Why it is not used.")
    revision: int
    end: datetime | None = Field(description="Of a composite sample.")
    source: str = Field(description="`lab`, or an analyser's name.")
    revisions: list[ResultRevision] = Field(description="Oldest first. Not in CSV.")


class FaultRange(BaseModel):
    id: str
    time: datetime
    end: datetime
    batch: str
    fault: str


class FaultLabelView(FaultRange):
    retracted: bool
    note: str
    revision: int
    revisions: list[FaultLabelRevision] = Field(description="Oldest first. Not in CSV.")
    contradicts: str | None = Field(
        None, description="The id of a label that gives some of its time another class."
    )


class ExclusionRequest(Message):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"start": "2026-02-02T00:00:00Z", "end": "2026-02-09T00:00:00Z"}]
        }
    )

    start: Time
    end: Time = Field(description="Included. It may lie ahead, for an outage that is planned.")
    tag: Word | None = Field(
        None, description="Only this tag, the target's results or an analyser. Else everything."
    )
    note: Note = ""


class ExclusionView(BaseModel):
    id: int
    start: datetime
    end: datetime
    tag: str | None
    note: str
    actor: str
    made_at: datetime


class ExclusionList(BaseModel):
    exclusions: list[ExclusionView]
