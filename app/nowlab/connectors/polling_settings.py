"""The settings that the connectors which poll a historian or a LIMS share."""

from datetime import date, timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field

from nowlab.connectors.base_settings import ConnectorSettings
from nowlab.conversion.times import OLDEST, bound_of
from nowlab.messages.base import Duration, Name, Time


def _as_text(given: Any) -> Any:
    """Converts a TOML date or datetime to ISO 8601 text, and leaves other values unchanged."""
    return given.isoformat() if isinstance(given, date) else given  # TOML has dates of its own


class PollingSettings(ConnectorSettings):
    interval: Duration = Field(timedelta(minutes=1), ge=timedelta(seconds=0.1))
    overlap: Duration = timedelta(minutes=10)
    timeout: Duration = Field(timedelta(seconds=30), ge=timedelta(seconds=0.1))
    start: Annotated[Time, BeforeValidator(_as_text)] | None = None
    sensors: list[Name] | None = Field(None, min_length=1)

    def start_in(self, zone: ZoneInfo, default: int) -> int:
        """Returns the setting `start`, read in `zone`, or else `default`; never before OLDEST."""
        return max(bound_of(self.start, zone, default), OLDEST)
