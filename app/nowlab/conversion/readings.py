"""How a value that was sent becomes one of a sample's numbers.

A category's text, such as a grade, becomes a code: a hash so large that no instrument reads it. A
number stays that number, so a tag whose history is 1, 2 and 3 can become a category later.
"""

import hashlib
import math
import re
from typing import Any

from nowlab.conversion.tag_names import tag_key
from nowlab.limits import MAX_CATEGORY_TEXT

_EXPONENT = 900
LEAST_CODE = math.ldexp(2**52, _EXPONENT)
# Not 007, 5.10 or 5E10, which are names of grades.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.0+|\.[0-9]*[1-9])?")
# What historians and spreadsheets write where there is no reading.
_NO_READING = re.compile(
    r"|-+|nan|null|#?n/a|[-+]?inf(inity)?|bad( input| data)?|i/o timeout|calc failed|comm fail"
    r"|no (data|sample|result)|pt created|scan off|not connect|intf shut|configure"
    r"|out of serv(ice)?|bad quality|#(value|ref|num|div/0)!|\[-\d+\].*"
)


def as_reading(value: Any) -> float:
    """Returns the value as a finite float, or NaN for anything else, such as "I/O Timeout"."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if math.isfinite(number) else math.nan


def category_reading(value: Any) -> float:
    """Encodes a category's value as a float: a number as itself, and text as a large hash.

    "true" and "false" give 1 and 0, and a missing or bad reading gives NaN. Letter case and outer
    spaces do not count.
    """
    key = tag_key(value) if isinstance(value, str) and len(value) <= MAX_CATEGORY_TEXT else ""
    if not isinstance(value, str) or _PLAIN_NUMBER.fullmatch(key):
        number = as_reading(value)
        return number if abs(number) < LEAST_CODE else math.nan
    if key in ("false", "true"):
        return float(key == "true")
    if not key.isprintable() or _NO_READING.fullmatch(key):
        return math.nan
    digest = int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest())
    return math.ldexp(2**52 + digest % 2**52, _EXPONENT)


def as_text(value: Any) -> str | None:
    """Returns the value if it is short text that is no number, and else None."""
    fits = isinstance(value, str) and len(value) <= MAX_CATEGORY_TEXT
    return value if fits and math.isnan(as_reading(value)) else None


def is_code(reading: float) -> bool:
    """Returns whether a reading is the hash of a category's text, and not a measured number."""
    return reading >= LEAST_CODE


class TextCodes(dict[float, str]):
    """Maps each hash code in some samples to its category text, to be stored with the samples."""

    def reading(self, value: Any) -> float:
        """Encodes a category's value as a float, and records any text under that code."""
        reading = category_reading(value)
        if is_code(reading):
            self.setdefault(reading, value.strip())
        return reading
