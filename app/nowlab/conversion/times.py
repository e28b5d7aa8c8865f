"""Times and durations as people write them."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from nowlab.errors import ImplausibleTimeError, InvalidError
from nowlab_storage.clock import SECOND, now, to_datetime, to_iso, to_micros

# An unset clock reads 1970, and a clock in the wrong zone is less than a day ahead.
OLDEST = to_micros(datetime(1971, 1, 1, tzinfo=UTC))
CLOCK_SLACK = 24 * 3600 * SECOND

_UNITS = {"d": 86400, "h": 3600, "min": 60, "s": 1}
_UNIT_SPELLINGS = _UNITS | {"m": 60, "ms": 0.001}
_DURATION_PART = r"\s*(\d{1,9}(?:\.\d{1,9})?)\s*(d|h|min|ms|m|s)"


def parse_duration(text: str) -> timedelta:
    """Parses a duration such as "4h".

    A number other than 0 needs a unit: a lab delay of 4 read as seconds would inflate every score.
    """
    if re.fullmatch(r"\d{1,9}(\.\d{1,9})?", bare := text.strip()):
        if float(bare):
            raise ValueError(f"{bare} needs a unit, as in {bare}s, {bare}min, {bare}h or {bare}d")
        return timedelta(0)
    if len(text) > 40 or not re.fullmatch(f"(?:{_DURATION_PART})+", text.strip()):
        raise ValueError(f"{text[:40]!r} is not a duration; write one like 90s, 30min, 4h or 2d")
    parts = re.findall(_DURATION_PART, text)
    seconds = sum(float(number) * _UNIT_SPELLINGS[unit] for number, unit in parts)
    if seconds > 3660 * _UNITS["d"]:
        raise ValueError(f"{text!r} is more than ten years")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    """Formats a duration in the largest unit that divides it evenly, as in "4h" or "90min"."""
    seconds = duration.total_seconds()
    for unit, size in _UNITS.items():
        if seconds >= size and seconds % size == 0:
            return f"{seconds / size:.0f}{unit}"
    return f"{seconds:.6f}".rstrip("0").rstrip(".") + "s"


def parse_shift(text: str) -> timedelta:
    """Parses a duration that may have a sign, such as "-70s"."""
    size = parse_duration(text.strip().removeprefix("-").removeprefix("+"))
    return -size if text.strip().startswith("-") else size


def format_shift(shift: timedelta) -> str:
    """Formats a duration that may be negative, as in "-70s"."""
    return "-" * (shift < timedelta(0)) + format_duration(abs(shift))


def local_text(instant: int, zone: ZoneInfo) -> str:
    """Formats an instant in the plant's time zone, for a message."""
    return f"{to_datetime(instant).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def readings_of(moment: datetime, zone: ZoneInfo, field: str) -> tuple[int, int]:
    """Returns a clock time's two possible readings, (earlier, later), in UTC microseconds.

    They differ only for a local time in the hour that repeats as clocks go back. A local time that
    clocks skipped raises InvalidError for `field`.
    """
    if moment.tzinfo is not None:
        return to_micros(moment), to_micros(moment)
    first, second = (to_micros(moment.replace(tzinfo=zone, fold=fold)) for fold in (0, 1))
    if first > second:
        message = f"{moment} does not exist in {zone.key}: clocks went forward. Add an offset."
        raise InvalidError(message, field)
    return first, second


def plausible(instant: int, field: str) -> int:
    """Returns the instant, but raises if it is before 1971 or over a day ahead of the clock."""
    if OLDEST <= instant <= now() + CLOCK_SLACK:
        return instant
    fault = "before 1971"
    if instant > OLDEST:
        fault = f"more than a day ahead of the server's clock, which reads {to_iso(now())}"
    error = ImplausibleTimeError(f"{field} is {fault}. Check the sender's clock.", field)
    error.instant = instant
    raise error


def instant_of(moment: datetime, zone: ZoneInfo, field: str) -> int:
    """Returns a time as UTC microseconds, reading it in `zone` if it has no offset.

    Raises InvalidError for `field` if the time is ambiguous, does not exist, or is implausible.
    """
    first, second = readings_of(moment, zone, field)
    if first != second:
        message = f"{moment} occurs twice in {zone.key}: clocks went back. Add an offset."
        raise InvalidError(message, field)
    return plausible(first, field)


def bound_of(moment: datetime | None, zone: ZoneInfo, open_end: int) -> int:
    """Returns one end of a time range as UTC microseconds, or `open_end` if it is not given."""
    if moment is None:
        return open_end
    return to_micros(moment if moment.tzinfo else moment.replace(tzinfo=zone))
