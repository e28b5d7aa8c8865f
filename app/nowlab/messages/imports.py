"""The record of imports and removals of samples, and what came of undoing one."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from nowlab.messages.base import Message, Name, omitted_if_empty


class ImportsQuery(Message):
    sensor: Name | None = Field(None, description="Only those of its samples or its results.")
    asset: Name | None = None
    before: int | None = Field(None, ge=1, lt=2**62, description="Only those with a lower id.")
    limit: int = Field(100, ge=1, le=1000)


class ImportSummary(BaseModel):
    kind: Literal["import", "removal"]
    actor: str
    file_name: str | None = None
    samples: int = Field(description="New samples; for a removal, those that lost a reading.")
    updated_samples: int = 0
    labels: int = Field(0, description="New or corrected lab results.")
    replaced_readings: int = 0
    replaced_labels: int = 0
    new_tags: list[str] = []
    first_time: datetime | None
    last_time: datetime | None
    undone_by: str | None = None
    undone_at: datetime | None = None
    kept_readings: int = Field(0, description="That its undo left, since they were given later.")
    kept_labels: int = Field(0, description="The same for lab results.")
    kept_tags: list[str] = omitted_if_empty([], description="That its undo left: they are in use.")


class ImportView(ImportSummary):
    id: int
    made_at: datetime
    asset: str | None = Field(description="Null for a sensor's own samples.")
    sensors: list[str] = Field(description="Those whose samples or results it concerns.")
    state: Literal["partial", "done", "undoing", "undone"] = Field(
        description="A removal that is under way or was cut off is `partial`."
    )


class ImportList(BaseModel):
    imports: list[ImportView] = Field(description="Newest first.")
