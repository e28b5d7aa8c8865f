"""The settings of the PI Web API connector."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, create_model, model_validator

from nowlab.connectors.base_settings import File, Secret, first_repeated
from nowlab.connectors.output_fields import OUTPUT_NUMBERS
from nowlab.connectors.polling_settings import PollingSettings
from nowlab.messages.base import Message, Name, Word


def _base_url(url: str) -> str:
    """Validates PI Web API's base URL, and returns it without a trailing slash."""
    if "@" in url:
        raise ValueError("give username and password as keys of their own")
    if not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[^\s?#]*)?", url):
        raise ValueError("write it as https://HOST/piwebapi")
    return url.rstrip("/")


_POINTS: dict[str, Any] = dict.fromkeys((*OUTPUT_NUMBERS, "status"), (Word | None, None))
OutputPoints = create_model("OutputPoints", __base__=Message, **_POINTS)


class PiSettings(PollingSettings):
    url: Annotated[Word, AfterValidator(_base_url)]
    server: Word | None = None
    token: Secret | None = None
    ca_file: File | None = None
    read: bool = True
    use_substituted: bool = False
    max_count: int = Field(100_000, ge=100)
    outputs: dict[Name, OutputPoints] = Field({})

    @property
    def label(self) -> str:
        return self.name or self.url

    @property
    def output_points(self) -> dict[str, dict[str, str]]:
        """Returns the point for each field of an estimate, by sensor."""
        return {sensor: one.model_dump(exclude_none=True) for sensor, one in self.outputs.items()}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        """Refuses a token with a username, two outputs to one point, or having nothing to do."""
        if self.token and self.username:
            raise ValueError("give username or token, not both")
        points = [one.lower() for own in self.output_points.values() for one in own.values()]
        if twice := first_repeated(points):
            raise ValueError(f"two outputs go to the point {twice}")
        if not self.read and not points:
            raise ValueError("with read = false it needs a table [pi.outputs.SENSOR]")
        return self
