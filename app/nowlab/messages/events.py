"""Tag events in; what became of each out."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from nowlab.messages.base import Message, Word, omitted_if_empty
from nowlab.messages.samples import Prediction

QualityCodes = Literal["opcua", "opcda", "sparkplug"]
Prefixes = Annotated[list[Word], Field(max_length=20)]
Outcome = Literal["stored", "unchanged", "ignored", "rejected"]


@dataclass(frozen=True, slots=True)
class TagEvent:
    """One report of one tag."""

    index: int  # of the item that it came in
    names: tuple[str, ...]  # every way that its sender names the tag
    time: int
    value: float  # NaN: the tag has no good reading
    origin: str = ""  # tells apart two instruments that share a name
    sensor: str | None = None  # only for the tag of that name in this sensor's asset
    hold: int | None = None  # microseconds, where the sender knows better than the settings
    remark: str | None = None
    labels: str = ""  # what else its sender says of it, which may change, as a batch id does
    text: str | None = None  # what a category reads in place of `value`
    asset: int | None = None  # only for the tag of that name in the asset with this id


@dataclass(frozen=True, slots=True)
class RejectedItem:
    index: int
    field: str | None
    detail: str
    stamp: int | None = None  # its time, if that is what cannot be right


@dataclass(frozen=True)
class Delivery:
    """A payload, read."""

    size: int  # its items
    events: list[TagEvent]
    rejected: list[RejectedItem]
    # Of the items that were rejected for their time. These have the payload's own time, or 0.
    undated: list[TagEvent] = field(default_factory=list)
    # Old values with a time that cannot be right. They are only kept, and end no hold.
    misdated: list[TagEvent] = field(default_factory=list)


class GatewayOptions(Message):
    prefix: Prefixes = Field(
        [], description="Taken off the front of tag ids, such as `Channel.Device.`"
    )
    quality_codes: QualityCodes | None = Field(
        None, description="What a number as quality means: 0 is good in opcua, 192 in the others."
    )


class ItemReceipt(BaseModel):
    index: int
    outcome: Outcome = Field(description="`ignored`: nothing that this key may feed keeps the tag.")
    sensors: list[str] = omitted_if_empty([])
    conflict: bool | None = omitted_if_empty(
        description="One of its tags already has another reading at its time, which stays."
    )
    detail: str | None = omitted_if_empty()


class EventsReport(BaseModel):
    accepted: int = 0
    conflicting: int = Field(0, description="Items with a `conflict`.")
    outcomes: dict[Outcome, int] = Field({}, description="How many items had each.")
    items: list[ItemReceipt] = Field(
        [], description="One for each item; of over 20,000, the first 1,000 that have a `detail`."
    )
    estimated: int = Field(0, description="How many estimates were made and stored.")
    predictions: list[Prediction] = Field(
        [], description="Those estimates; at most the last 20,000."
    )
    refused: str | None = omitted_if_empty(description="Why the whole body was unusable.")
