"""Reads a lab's value: a number, or text such as "<0.5"."""

import re
from typing import Any, cast

from nowlab.conversion.readings import as_reading
from nowlab.errors import InvalidError
from nowlab_models.data import Qualifier

_LAB_TEXT = re.compile(r"([<>≤≥]?)=?\s*([-+]?[\d.,]{1,40}(?:[eE][-+]?\d{1,3})?)")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_QUALIFIERS = {"≤": "<", "≥": ">"}
_LARGEST = 1e100


def lab_value(value: Any) -> tuple[float, Qualifier] | None:
    """Parses a lab value such as 0.4 or "<0.5" into its number and qualifier ("<", ">" or "").

    Returns None for a blank, and raises InvalidError for anything else that is no finite number.
    """
    qualifier = ""
    if isinstance(value, str):
        if value.strip() in ("", "-"):
            return None
        if found := _LAB_TEXT.fullmatch(value.strip()):
            qualifier, digits = _QUALIFIERS.get(found[1], found[1]), found[2]
            if _THOUSANDS_OR_DECIMALS.fullmatch(digits):
                message = f"The comma in {digits} could mark decimals or thousands. Use a point."
                raise InvalidError(message, "value")
            value = digits.replace(",", ".")
    if value is None:
        return None
    number = as_reading(value)
    if isinstance(value, bool) or not abs(number) <= _LARGEST:
        raise InvalidError('value must be a finite number, or a limit such as "<0.5".', "value")
    return number, cast(Qualifier, qualifier)
