"""Fetches of history from a connector's source."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from nowlab.messages.base import Message, Name, Time


class FetchRequest(Message):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"sensor": "debutanizer", "start": "2026-01-01"}]}
    )

    sensor: Name = Field(description="All the tags of its asset are fetched.")
    start: Time = Field(description="In the sensor's zone, unless it has an offset.")
    end: Time | None = Field(None, description="Excluded. Else it goes on to the present.")
    source: str | None = Field(None, max_length=600, description="Of `GET /sources`. Else all.")
    replace: bool = Field(False, description="It may replace stored readings.")


class FetchesQuery(Message):
    sensor: Name | None = None


class FetchView(BaseModel):
    id: int
    source: str
    asset: str | None = Field(description="Null for a sensor's own samples.")
    sensors: list[str]
    actor: str | None = Field(description="Null for a gap, which the connector fills unasked.")
    state: Literal["running", "done", "cancelled"]
    start: datetime
    end: datetime | None
    reached: datetime = Field(description="Everything before this is stored.")
    share_done: float
    error: str | None = Field(description="Why it stands still. It goes on once that is mended.")
    import_id: int | None = Field(description="To undo it by. Null until it has stored something.")
    samples: int = Field(description="New samples.")
    kept_readings: int = Field(description="Stored readings that differ from the source's.")
    bad_rows: dict[str, int] = Field(description="By what is wrong with them.")
    missing_tags: list[str] = Field(description="Those of which it has found no reading.")


class FetchList(BaseModel):
    fetches: list[FetchView] = Field(description="Oldest first.")


class SourceView(BaseModel):
    name: str
    tags: list[str] = Field(description="Some of those that it has given.")


class SourceList(BaseModel):
    sources: list[SourceView] = Field(description="Of readings, whose connectors are running.")
