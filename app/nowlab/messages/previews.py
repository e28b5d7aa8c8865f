"""Trying a history file before a sensor is made of it."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from nowlab.errors import InvalidError
from nowlab.limits import MAX_EXCLUSIONS
from nowlab.messages.base import (
    Duration,
    MethodName,
    Number,
    ShortText,
    Word,
    parse_item,
)
from nowlab.messages.files import ROLES_MEANING, FilePairQuery, parsed_json
from nowlab.messages.labels import ExclusionRequest
from nowlab.messages.studies import Studies
from nowlab_models.data import DEFAULT_METHOD


def parsed_exclusion(text: str) -> ExclusionRequest:
    """Parses an exclusion that is written as START/END, or START/END/TAG for one tag."""
    parts = text.split("/", 2)
    try:
        return parse_item(ExclusionRequest, dict(zip(("start", "end", "tag"), parts, strict=False)))
    except InvalidError:
        example = "2026-02-02/2026-02-09T12:00"
        message = (
            f"Write an exclusion as START/END or START/END/TAG, such as {example}, not {text!r}."
        )
        raise InvalidError(message, "exclude") from None


class FileColumn(BaseModel):
    name: str
    unit: str
    count: int = Field(description="Cells that hold a number.")
    low: float | None
    high: float | None
    copies: dict[str, str] = Field(description="Lab columns whose values it repeats, and how.")


class FileCategory(BaseModel):
    """A column of a few different words. Named as an input, it is a category."""

    name: str
    count: int = Field(description="Cells that hold a value.")
    values: list[str] = Field(description="The commonest first.")
    doubt: str | None = Field(
        description="Why it is no input by default. Null for an evident grade."
    )


class FileSpectrum(BaseModel):
    """Columns that are one instrument's scan. Its name stands for them all among the inputs."""

    name: str
    count: int = Field(description="Rows that hold a scan.")
    channels: int
    ends: tuple[str, str] = Field(description="Its first and last column.")


class FileOutline(BaseModel):
    rows: int
    first_time: datetime | None
    last_time: datetime | None
    columns: list[FileColumn]
    categories: list[FileCategory]
    spectra: list[FileSpectrum] = Field([], description="Their channels are not among `columns`.")
    roles: dict[str, str] = Field(description=ROLES_MEANING)
    understood: list[str]
    left_out: dict[str, str] = Field(description="Columns that were not read, and why.")
    options: dict[str, str | None] = Field(
        description="Of `roles`, `where`, `split_by` and `good_quality`, what was applied."
    )
    zone_question: str | None = Field(description="Why the time zone seems to be another.")
    lab: "FileOutline | None" = Field(None, description="Of the lab file, if one was sent.")


class OutlineQuery(FilePairQuery):
    role: Literal["history", "lab"] | None = Field(
        None, description="For one of two files. Options about columns that it lacks are dropped."
    )


class BacktestQuery(Studies, FilePairQuery):
    target: Word | None = Field(
        None, description="The column of lab results; else the lab file's only one."
    )
    unit: ShortText = Field("", description="The target's unit, if the file does not give it.")
    low: Number | None = Field(None, description="The lowest value that the target can have.")
    high: Number | None = Field(None, description="The highest.")
    inputs: list[Word] = Field(
        [], description="Else the other numbers that are no copy of it, and a grade."
    )
    lab_delay: Duration = Field(timedelta(0), description="How late results arrive.")
    method: MethodName = DEFAULT_METHOD
    settings: Annotated[dict[str, Any], BeforeValidator(parsed_json)] = Field(
        {}, description="Changes to the sensor's settings, as JSON, such as a formula or a spec."
    )
    exclude: list[str] = Field(
        [],
        max_length=MAX_EXCLUSIONS,
        description="Periods to leave out, as START/END or START/END/TAG.",
    )
    file_name: ShortText = Field("Uploaded file", description="What the report calls the file.")
