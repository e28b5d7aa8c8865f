"""How to read a file, and what came of importing it."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field
from pydantic_core import from_json

from nowlab.files.table import ReadOptions
from nowlab.limits import MAX_BODY_BYTES
from nowlab.messages.base import ConditionalQuery, Duration, SignedDuration, Word, omitted_if_empty
from nowlab.messages.change_reports import Refusal
from nowlab.messages.sensor_views import SensorView
from nowlab.messages.sensors import Zone

Only = Literal["samples", "labels"]
ROLES_MEANING = "The role of each column of the file, as the `roles` option would set it."


class FileQuery(ReadOptions):
    """The reader's options, as people write them."""

    timezone: Zone | None = Field(None, description="Zone of times that carry no offset.")
    period: Duration | None = Field(None, description="Time between rows with no time column.")
    result_shift: SignedDuration | None = Field(
        None, description="Is added to the times of the lab's results, such as 3h or -30min."
    )


def parsed_json(text: Any) -> Any:
    """Parses a string as JSON, and returns any other value unchanged."""
    return from_json(text) if isinstance(text, str) else text


class FilePairQuery(FileQuery):
    """How to read a history file, and the file of lab results that may follow it in the body."""

    lab_bytes: int = Field(
        0, ge=0, description="So many bytes at the body's end are a separate file of lab results."
    )
    lab_reading: Annotated[FileQuery | None, BeforeValidator(parsed_json)] = Field(
        None,
        description="The lab file's own options, as JSON. It shares the others; null unsets one.",
    )


def _printable_file_name(name: Any) -> Any:
    """Keeps the last 200 printable characters of a file name, so that no odd name is refused."""
    return "".join(filter(str.isprintable, name))[-200:] if isinstance(name, str) else name


class ImportOptions(BaseModel):
    """What an import may do to the stored history, and the name that it is listed under."""

    replace: bool = Field(
        False,
        description="It may replace stored readings and lab results, and move those that are the "
        "file's at other times.",
    )
    keep_shifted: bool = Field(
        False,
        description="Stored history that equals the file's at other times is real, and stays.",
    )
    file_name: Annotated[str | None, BeforeValidator(_printable_file_name)] = Field(
        None, description="For the list of imports."
    )


class TargetColumn(BaseModel):
    """Where a file has a sensor's lab results."""

    target_column: Word | None = Field(
        None,
        description="The column of a sensor's lab results; else the one named as its target. "
        "An asset's import refuses it.",
    )


class NewSensorQuery(ImportOptions, TargetColumn, FilePairQuery):
    extras_bytes: int = Field(
        0,
        ge=0,
        le=MAX_BODY_BYTES,
        description="So many bytes before the lab file are the extras, as JSON.",
    )


class ImportQuery(ImportOptions, TargetColumn, FileQuery, ConditionalQuery):
    dry_run: bool = Field(False, description="Say what would be stored, and store nothing.")
    only: Only | None = Field(None, description="Ignore the other kind.")


class Replacements(BaseModel):
    """What an import replaces."""

    readings: int
    labels: int
    examples: list[str]
    shift: str | None = Field(description="Set if the file is stored history at other times.")
    misfit: str | None = Field(description="Set if its readings are unlike those around them.")


class ImportReport(BaseModel):
    import_id: int | None = Field(
        None, description="To undo it by. A retry gets the same. Null if nothing is changed."
    )
    samples: int = Field(description="New samples.")
    labels: int = Field(description="New or corrected lab results.")
    skipped: int = Field(description="Rows and results that were not stored.")
    skipped_why: dict[str, int]
    rejected: list[str] = omitted_if_empty([], description="Why, for the first refused results.")
    updated_samples: int = Field(description="Stored samples that gained or changed a reading.")
    replaces: Replacements | None = omitted_if_empty()
    refusal: Refusal | None = omitted_if_empty(description="Of a dry run: why it needs `replace`.")
    bad_readings: dict[str, int] = Field(description="Cells of text, by column.")
    missing_inputs: list[str]
    new_tags: list[str] = omitted_if_empty([], description="That the asset keeps from now on.")
    labels_by_sensor: dict[str, int] | None = omitted_if_empty(description="For an asset.")
    ignored_columns: list[str]
    first_time: datetime | None
    last_time: datetime | None
    roles: dict[str, str] = omitted_if_empty({}, description=ROLES_MEANING)
    understood: list[str]
    warnings: list[str] = omitted_if_empty([], description="What of that needs a look.")
    dry_run: bool


class NewSensorReport(BaseModel):
    sensor: SensorView
    imports: list[ImportReport] = Field(description="Of the history, and then of the lab file.")
