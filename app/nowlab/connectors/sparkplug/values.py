"""What a Sparkplug metric is as a reading, by its type, its null flag and its quality."""

import math
from contextlib import suppress

from nowlab.connectors.quality import is_good
from nowlab.connectors.sparkplug.schema import DataType, Proto
from nowlab.conversion.readings import as_reading, as_text
from nowlab.errors import InvalidError

_FIELD_BITS = {"int_value": 32, "long_value": 64}
_SIGNED_BITS = {DataType.INT8: 8, DataType.INT16: 16, DataType.INT32: 32, DataType.INT64: 64}
_UNSIGNED_BITS = {DataType.UINT8: 8, DataType.UINT16: 16, DataType.UINT32: 32, DataType.UINT64: 64}
_NUMERIC = {*DataType} - {DataType.DATE_TIME}


def is_usable(metric: Proto) -> bool:
    """Says whether a metric is not null, and its quality property, if it has one, says good."""
    if metric.is_null:
        return False
    for key, flag in zip(metric.properties.keys, metric.properties.values, strict=False):
        if key.lower() == b"quality":
            with suppress(InvalidError):
                return not flag.is_null and is_good(_value_field(flag), "sparkplug")
            return False
    return True


def number_of(metric: Proto, datatype: int) -> float:
    """Returns a metric's value as a float, or NaN if it is no number or does not fit `datatype`."""
    field, value = metric.WhichOneof("value"), _value_field(metric)
    if datatype not in _NUMERIC:
        return math.nan
    if isinstance(value, int) and field in _FIELD_BITS:
        return _integer(value, _FIELD_BITS[field], datatype)
    return as_reading(value)


def text_of(metric: Proto, datatype: int) -> str | None:
    """Returns a metric's text if its type is String or Text, and otherwise None."""
    return as_text(_value_field(metric)) if datatype in (DataType.STRING, DataType.TEXT) else None


def has_no_number(metric: Proto, datatype: int) -> bool:
    """Says whether a metric is non-numeric, such as an array or words, whatever its quality."""
    if metric.WhichOneof("value") == "string_value":
        return math.isnan(number_of(metric, datatype))
    return datatype not in _NUMERIC


def _value_field(holder: Proto) -> object:
    """Returns whichever value field of a metric or a property is set, with bytes as text."""
    field = holder.WhichOneof("value")
    value = getattr(holder, field) if field else None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _integer(raw: int, field_bits: int, datatype: int) -> float:
    """Decodes an unsigned protobuf field as an integer of `datatype`, or NaN if it cannot be one.

    Senders write a negative number in two's complement, at its type's width or at the field's.
    """
    signed = raw - (1 << field_bits) if raw >> (field_bits - 1) else raw
    if datatype in _UNSIGNED_BITS:
        return math.nan if raw >> _UNSIGNED_BITS[DataType(datatype)] else float(raw)
    if datatype not in _SIGNED_BITS:
        return float(raw) if raw == signed else math.nan
    half = 1 << (_SIGNED_BITS[DataType(datatype)] - 1)
    if not -half <= signed < 2 * half:
        return math.nan
    return float(signed - 2 * half if signed >= half else signed)
