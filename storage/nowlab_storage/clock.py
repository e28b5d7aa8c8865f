"""Stored times: UTC microseconds since 1970."""

import time
from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
MICROSECOND = timedelta(microseconds=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Open ends of a time range. They survive a trip through float seconds.
EARLIEST, LATEST = -(2**62), 2**62
# How far a sender's clock may lead the server's. An unsynchronised PC drifts this far in weeks.
MAX_SKEW = 60 * SECOND


def now() -> int:
    """Returns this machine's present time, in microseconds since 1970."""
    return time.time_ns() // 1000


def latest_on_time() -> int:
    """Returns the latest timestamp that does not count as in the future: now plus MAX_SKEW."""
    return now() + MAX_SKEW


def to_micros(moment: datetime) -> int:
    return (moment - EPOCH) // MICROSECOND


def to_datetime(micros: int) -> datetime:
    return EPOCH + timedelta(microseconds=micros)


def to_iso(micros: int) -> str:
    return to_datetime(micros).isoformat().replace("+00:00", "Z")


def from_seconds(seconds: float) -> int:
    """Converts seconds to whole microseconds, clipped to the range from EARLIEST to LATEST."""
    return round(min(max(seconds * SECOND, EARLIEST), LATEST))
