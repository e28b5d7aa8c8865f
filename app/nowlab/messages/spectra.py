"""A sensor's newest scans, beside what its model knows of them."""

from datetime import datetime

from pydantic import BaseModel, Field

from nowlab.messages.samples import ModelName


class SpectrumRegion(BaseModel):
    first: int = Field(description="The place of its first channel, from 0.")
    last: int
    share: float = Field(description="Of the weight that the model gives to all channels.")


class SpectrumView(BaseModel):
    name: str
    unit: str
    channels: list[str]
    time: datetime | None = Field(description="Of the newest scan.")
    scan: list[float | None] | None
    low: list[float] | None = Field(description="Nine scans in ten lie between this and `high`.")
    high: list[float] | None
    regions: list[SpectrumRegion] = Field(description="Those that the estimate rests on most.")


class SpectrumList(BaseModel):
    sensor: str
    model: ModelName | None
    spectra: list[SpectrumView]
