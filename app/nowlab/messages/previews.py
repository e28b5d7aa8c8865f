"""Trying a history file before a sensor is made of it."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel, Field

from nowlab.messages.base import Duration, Number, ShortText, Word
from nowlab.messages.files import FilePairQuery
from nowlab_models.data import DEFAULT_METHOD


class FileColumn(BaseModel):
    name: str
    unit: str
    count: int = Field(description="Cells that hold a number.")
    low: float | None
    high: float | None
    copies: dict[str, str] = Field(description="Lab columns whose values it repeats, and how.")


class FileOutline(BaseModel):
    rows: int
    first_time: datetime | None
    last_time: datetime | None
    columns: list[FileColumn]
    understood: list[str]
    left_out: dict[str, str] = Field(description="Columns that were not read, and why.")
    options: dict[str, str | None] = Field(
        description="Of `where`, `split_by` and `good_quality`, what was applied."
    )
    zone_question: str | None = Field(description="Why the time zone seems to be another.")
    lab: "FileOutline | None" = Field(None, description="Of the lab file, if one was sent.")


class OutlineQuery(FilePairQuery):
    role: Literal["history", "lab"] | None = Field(
        None, description="For one of two files. Options about columns that it lacks are dropped."
    )


class BacktestQuery(FilePairQuery):
    target: Word = Field(description="The column of lab results.")
    unit: ShortText = Field("", description="The target's unit, if the file does not give it.")
    low: Number | None = Field(None, description="The lowest value that the target can have.")
    high: Number | None = Field(None, description="The highest.")
    inputs: list[Word] = Field([], description="Else every other column that is no copy of it.")
    lab_delay: Duration = Field(timedelta(0), description="How late results arrive.")
    method: Word = DEFAULT_METHOD
    file_name: ShortText = Field("Uploaded file", description="What the report calls the file.")
