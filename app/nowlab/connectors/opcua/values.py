"""Converts an OPC UA data value to a reading, or says why it gives none."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from asyncua import ua
from asyncua.ua.status_codes import StatusCodes

from nowlab.connectors.quality import is_good
from nowlab.conversion.readings import as_reading, as_text, category_reading

# These tell of the instrument or the line to it (OPC UA Part 8), not of a wrong set-up.
_INSTRUMENT_CODES = {
    StatusCodes.Bad,
    StatusCodes.BadCommunicationError,
    StatusCodes.BadDeviceFailure,
    StatusCodes.BadNoCommunication,
    StatusCodes.BadNotConnected,
    StatusCodes.BadOutOfService,
    StatusCodes.BadSensorFailure,
    StatusCodes.BadWaitingForInitialData,
}
_WITHOUT_INFO_BITS = 0xFFFF0000


class Reading(NamedTuple):
    value: float = math.nan
    fault: str | None = None  # why there is no value
    passing: bool = False  # such a fault is usual for a while
    text: str | None = None  # what a category reads in place of `value`


def status_code(data: ua.DataValue) -> int:
    """Returns the status code without its info bits, or 0 (Good) if the server left it out."""
    return 0 if data.StatusCode is None else int(data.StatusCode.value) & _WITHOUT_INFO_BITS


def reading_of(data: ua.DataValue, states: Mapping[int, str] | None = None) -> Reading:
    """Converts a data value to a reading: a number, a category's text, or why there is neither.

    `states` is given only for a category, and maps the node's numbers to their names.
    """
    if not is_good(code := status_code(data), "opcua"):
        status = ua.StatusCode(ua.UInt32(code))
        passing = code in _INSTRUMENT_CODES or status.is_uncertain()
        return Reading(fault=f"its status is {status.name}", passing=passing)
    if data.Value is None or data.Value.Value is None:
        return Reading(fault="it has no value")
    value = data.Value.Value
    if isinstance(value, list):
        return Reading(fault="it holds an array, not one number")
    if isinstance(value, ua.LocalizedText):
        value = value.Text or ""
    number = as_reading(value) if isinstance(value, int | float | str) else math.nan
    if states is not None:
        text = states.get(value) if isinstance(value, int) else as_text(value)
        if text is not None or (isinstance(value, str) and math.isnan(number)):
            bad = math.isnan(category_reading(text))
            return Reading(number, "it has no usable text" if bad else None, True, text)
    if math.isnan(number):
        fault = f"its {data.Value.VariantType.name} value is not a number"
        return Reading(fault=fault, passing=isinstance(value, float))
    return Reading(number)
