"""Tag events in; what became of each out."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from nowlab.messages.base import Message, Rejection, Word, omitted_if_empty
from nowlab.messages.samples import Prediction

QualityCodes = Literal["opcua", "opcda"]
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


@dataclass(frozen=True)
class Delivery:
    """A payload, read."""

    size: int  # its items
    events: list[TagEvent]
    rejected: list[Rejection]


class GatewayOptions(Message):
    prefix: list[Word] = Field(
        [], max_length=20, description="Taken off the front of tag ids, such as `Channel.Device.`"
    )
    quality_codes: QualityCodes | None = Field(
        None, description="What a number as quality means: 0 is good in opcua, 192 in opcda."
    )


class ItemReceipt(BaseModel):
    index: int
    outcome: Outcome = Field(description="`ignored`: nothing that this key may feed keeps the tag.")
    sensors: list[str] = omitted_if_empty([])
    detail: str | None = omitted_if_empty()


class EventsReport(BaseModel):
    accepted: int = 0
    items: list[ItemReceipt] = Field([], description="One for each item, in their order.")
    predictions: list[Prediction] = Field([], description="For the samples of these events.")
    refused: str | None = omitted_if_empty(description="Why the whole body was unusable.")
