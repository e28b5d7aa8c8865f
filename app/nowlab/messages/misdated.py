"""Readings that were set aside because their sender's clock was wrong."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PlainSerializer, PlainValidator, WithJsonSchema

from nowlab.conversion.times import format_shift, parse_shift
from nowlab.limits import MAX_TAGS_EVER
from nowlab.messages.base import Message, Time, Word
from nowlab.messages.history import Page, reading_columns
from nowlab.messages.tabular import Columns, columns_of


def _shift(value: Any) -> Any:
    """Parses a signed duration such as "-70s". A timedelta or "arrival" passes unchanged."""
    if isinstance(value, timedelta) or value == "arrival":
        return value
    return parse_shift(str(value))


def _shift_text(shift: timedelta | str) -> str:
    """Formats a time shift as text such as "-70s", and leaves "arrival" unchanged."""
    return shift if isinstance(shift, str) else format_shift(shift)


Shift = Annotated[
    timedelta | Literal["arrival"],
    PlainValidator(_shift),
    PlainSerializer(_shift_text, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["-70s", "1h", "0", "arrival"]}),
]


Cause = Literal["ahead", "conflict", "implausible"]


class MisdatedView(BaseModel):
    time: datetime = Field(description="As it was stamped.")
    arrived: datetime = Field(description="For `ahead`, its stamp less the sender's last lead.")
    cause: Cause
    batch: str
    values: dict[str, float | str | None]


class MisdatedPage(Page):
    misdated: list[MisdatedView]

    def _frame_columns(self) -> Columns:
        """Returns a data frame's columns: stamp, arrival, cause, any batch id, and each tag."""
        kinds = {"time": datetime, "arrived": datetime, "cause": str}
        return reading_columns(self.misdated, columns_of(self.misdated, kinds))


class RestoreQuery(Message):
    shift: Shift = Field(
        description="What to add to their stamps, or `arrival` to date each by when it came."
    )
    start: Time | None = Field(None, description="Only those that arrived from then on.")
    end: Time | None = Field(None, description="Included.")
    tag: list[Word] = Field([], max_length=MAX_TAGS_EVER, description="Only these. Else all.")
    cause: Cause | None = Field(None, description="Only those that were set aside for this.")


class RestoreReport(BaseModel):
    restored: int = Field(description="Readings that are now in the history.")
    left: int = Field(description="Those whose new time has another reading, or lies ahead.")
