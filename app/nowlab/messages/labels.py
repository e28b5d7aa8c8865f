"""Lab results and fault labels."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, WithJsonSchema, model_validator

from nowlab.limits import MAX_BATCH
from nowlab.messages.base import BatchId, Id, Message, Name, Note, Rejection, Time

LabValue = Annotated[
    Any, WithJsonSchema({"type": ["number", "string", "null"], "examples": [0.42, "<0.5"]})
]
Outcome = Literal[
    "stored", "corrected", "unchanged", "retracted", "restored", "confirmed", "no_result"
]


class Label(Message):
    """A lab result (`value`), a fault class (`fault`), or an `action` on an earlier one."""

    time: Time | None = Field(None, description="When the sample was drawn.")
    value: LabValue = None
    id: Id | None = Field(None, description="The lab's sample id. Send it again to correct.")
    arrived: Time | None = None
    batch: BatchId | None = None
    fault: Id | None = Field(None, description="`normal` is the healthy class.")
    end: Time | None = Field(None, description="With `fault`: the end of the labeled range.")
    note: Note | None = None
    action: Literal["retract", "restore", "confirm"] | None = None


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
    def _one_form(self) -> Self:
        stray = [name for name in Label.model_fields if getattr(self, name) is not None]
        if self.labels is not None and stray:
            raise ValueError(f"in a batch, {stray[0]} belongs in each of the labels")
        return self


class LabelReceipt(BaseModel):
    index: int
    id: str | None = Field(description="Made from the time and batch id, if none was sent.")
    outcome: Outcome
    suspect: str | None = Field(None, description="Why it is held back, if that is known yet.")


class LabelsReport(BaseModel):
    accepted: int
    labels: list[LabelReceipt]
    rejected: list[Rejection]


class ResultView(BaseModel):
    id: str
    time: datetime
    arrived: datetime
    batch: str
    value: float
    qualifier: str
    state: Literal["accepted", "suspect", "confirmed", "retracted"]
    suspect: str | None
    note: str
    superseded: list[str] = Field(description="Values that it had before corrections.")


class FaultLabelView(BaseModel):
    id: str
    time: datetime
    end: datetime
    batch: str
    fault: str
    retracted: bool
    note: str
