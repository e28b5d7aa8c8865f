"""Interprets a gateway's quality flag: a boolean, a word, or a protocol's code."""

import re
from typing import Any

from nowlab.errors import InvalidError
from nowlab.messages.events import QualityCodes

_STATUS_CODE = re.compile(r"\(0x([0-9a-f]{1,8})\)$")  # Telegraf ends its text with the OPC UA code
_NUMBER = re.compile(r"[-+]?\d{1,10}|0x[0-9a-f]{1,8}")
_GOOD = re.compile(r"(status)?good|(ok|true)$")
_NOT_GOOD = re.compile(r"(status)?(bad|uncertain|stale)|false$")
_OPC_DA_GOOD = (0xC0, 0xD8)  # Good and Local Override; OPC DA defines no other good substatus
SPARKPLUG_BAD, SPARKPLUG_GOOD, SPARKPLUG_STALE = 0, 192, 500


def is_good(quality: Any, codes: QualityCodes | None) -> bool:
    """Says whether a quality flag (a boolean, word or code) means good. Uncertain is not good.

    `codes` names the protocol of numeric flags. Raises InvalidError if the flag is ambiguous.
    """
    if isinstance(quality, bool):
        return quality
    if isinstance(quality, float) and quality.is_integer():
        quality = int(quality)
    if isinstance(quality, int) and abs(quality) < 2**32:
        return _is_good_code(quality, codes)
    text = quality.strip().lower() if isinstance(quality, str) else ""
    if found := _STATUS_CODE.search(text):
        return _is_good_code(int(found[1], 16), "opcua")
    if _NUMBER.fullmatch(text):
        return _is_good_code(int(text, 16 if "x" in text else 10), codes)
    if _GOOD.match(text) or _NOT_GOOD.match(text):
        return _GOOD.match(text) is not None
    raise InvalidError("The quality is not understood; send true, false, Good or Bad.", "quality")


def _is_good_code(code: int, codes: QualityCodes | None) -> bool:
    """Returns whether a numeric quality is good in the protocol `codes`, which must be named."""
    if codes is None:
        message = (
            f"Quality {code} could mean good or bad; "
            "set quality_codes to opcua, opcda or sparkplug."
        )
        raise InvalidError(message, "quality")
    if codes == "opcua":
        return 0 <= code < 0x40000000
    if codes == "sparkplug":
        return code == SPARKPLUG_GOOD
    # The high byte is the vendor's, and the last two bits tell of limits.
    return 0 <= code <= 0xFFFF and code & 0xFC in _OPC_DA_GOOD
