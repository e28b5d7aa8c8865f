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
    """Returns the value as a float, or NaN if it is no finite number, as "I/O Timeout" is not."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if math.isfinite(number) else math.nan


def category_reading(value: Any) -> float:
    """Returns a category's reading as a float: its number, its text's hash, or NaN for none.

    Letter case and outer spaces do not count.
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
    return reading >= LEAST_CODE


class TextCodes(dict[float, str]):
    """The texts that came with some samples, by code, to be stored with them."""

    def reading(self, value: Any) -> float:
        """Returns a category's reading, and remembers the text if the reading is a text's hash."""
        reading = category_reading(value)
        if is_code(reading):
            self.setdefault(reading, value.strip())
        return reading
