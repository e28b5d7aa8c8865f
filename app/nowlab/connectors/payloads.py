"""Parses the JSON of Kepware's IoT Gateway and Telegraf into tag events and rejected items."""

import math
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

from nowlab.connectors.quality import is_good
from nowlab.conversion.readings import as_reading, as_text
from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import plausible
from nowlab.errors import ImplausibleTimeError, InvalidError, TooLargeError
from nowlab.limits import MAX_BATCH
from nowlab.messages.events import Delivery, GatewayOptions, RejectedItem, TagEvent
from nowlab_storage.clock import SECOND, to_micros

Item = dict[str, Any]
Reader = Callable[[Any, GatewayOptions], Delivery]

# More than fit into a body of 16 MiB: an item with a time takes over 32 bytes, and a field 8.
MAX_ITEMS = 2**19
MAX_EVENTS = 2**21
MAX_NAME = 256  # a longer name is cut, and matches no input
_MILLISECOND = 1000
_NOT_READINGS = ("quality", "datatype")  # what Telegraf's OPC UA inputs add to a node's value


def read_kepware(body: Any, options: GatewayOptions) -> Delivery:
    """Parses a JSON body from Kepware's IoT Gateway into tag events and rejected items."""
    items = _require_list(body, "values", '{"values": [{"id", "v", "q", "t"}]}')

    def time_of(item: Item) -> int:
        """Returns the item's time `t`, or else the body's timestamp, in UTC microseconds."""
        return _parse_timestamp(item.get("t", body.get("timestamp")), "t", _MILLISECOND)

    def read(index: int, item: Item, time: int) -> list[TagEvent]:
        """Returns the item as one tag event, which has no value if its quality is not good."""
        name = _require_name(item.get("id"), "id")
        good, remark = _check_quality(item.get("q", item.get("quality", True)), options)
        value, origin = item.get("v") if good else None, sys.intern(tag_key(name))
        names = candidate_names((name.strip(),), tuple(options.prefix))
        return [
            TagEvent(
                index, names, time, as_reading(value), origin, remark=remark, text=as_text(value)
            )
        ]

    sent = 0
    with suppress(InvalidError):
        sent = time_of({})
    return deliver(items, time_of, read, sent)


def read_telegraf(body: Any, options: GatewayOptions) -> Delivery:
    """Parses one Telegraf metric, or a batch of them, into tag events and rejected items."""
    single = isinstance(body, dict) and "fields" in body
    items = (
        [body]
        if single
        else _require_list(body, "metrics", '{"metrics": [{"fields", "timestamp"}]}')
    )
    return deliver(
        items,
        lambda metric: _parse_timestamp(metric.get("timestamp"), "timestamp"),
        partial(_read_metric, options),
    )


def deliver(
    items: list[Any],
    time_of: Callable[[Item], int],
    read: Callable[[int, Item, int], list[TagEvent]],
    sent: int = 0,
) -> Delivery:
    """Parses a payload's items into a Delivery of tag events and rejected items.

    `time_of` gives an item's time, and `read` its events. An item with an unusable time is rejected
    too, but its events go into `undated`, stamped with the payload's time `sent`.
    """
    if len(items) > MAX_ITEMS:
        raise TooLargeError(f"A body may hold {MAX_ITEMS} items. Send smaller batches.", "body")
    delivery = Delivery(len(items), [], [])
    for index, item in enumerate(items):
        try:
            fields = _require_object(item, "item")
            try:
                time = time_of(fields)
            except InvalidError:
                delivery.undated.extend(read(index, fields, sent))
                raise
            delivery.events.extend(read(index, fields, time))
        except InvalidError as error:
            stamp = error.instant if isinstance(error, ImplausibleTimeError) else None
            rejected = RejectedItem(index, error.field, sys.intern(error.detail), stamp)
            delivery.rejected.append(rejected)
        if len(delivery.events) + len(delivery.undated) > MAX_EVENTS:
            raise TooLargeError(f"A body may hold {MAX_EVENTS} values. Split it.", "body")
    return delivery


def _read_metric(options: GatewayOptions, index: int, metric: Item, time: int) -> list[TagEvent]:
    """Returns a tag event for each value of a Telegraf metric.

    If any quality flag of the metric is not good, all its values become NaN.
    """
    fields, tags = (
        _require_object(metric.get("fields"), "fields"),
        _require_object(metric.get("tags", {}), "tags"),
    )
    if len(fields) > MAX_EVENTS or len(tags) > MAX_BATCH:
        raise InvalidError("The metric has too many fields or tags. Split it.", "fields")
    measurement = _require_name(metric.get("name", "metric"), "name")
    qualities = [
        _check_quality(flag, options)
        for key, flag in (*fields.items(), *tags.items())
        if tag_key(key) == "quality"
    ]
    good, remark = next((verdict for verdict in qualities if not verdict[0]), (True, None))
    (origin, labels), prefixes = _sender_identity(measurement, tags), tuple(options.prefix)
    return [
        TagEvent(
            index,
            candidate_names(tuple(name.strip()[: MAX_NAME + 1] for name in names), prefixes),
            time,
            as_reading(value) if good else math.nan,
            origin,
            remark=remark,
            labels=labels,
            text=as_text(value) if good else None,
        )
        for names, value in _named_values(measurement, fields, tags.get("id"))
    ]


def _named_values(
    measurement: str, fields: dict[str, Any], node: Any
) -> list[tuple[list[str], Any]]:
    """Returns each value of a Telegraf metric, with the tag names that it may stand for.

    Those are the field's key, MEASUREMENT.KEY, the measurement for a field called `value`, and
    the OPC UA `node` if the metric has only one value.
    """
    values = {key: value for key, value in fields.items() if tag_key(key) not in _NOT_READINGS}
    nodes = [node] if isinstance(node, str) and len(values) <= 1 else []
    if not values:  # Telegraf leaves out a value that is null or NaN
        return [(nodes, None)] if nodes else []
    return [
        ([measurement if key == "value" else key, key, f"{measurement}.{key}", *nodes], value)
        for key, value in values.items()
    ]


def _sender_identity(measurement: str, tags: dict[str, Any]) -> tuple[str, str]:
    """Returns two texts that identify a Telegraf metric's sender: its origin and its labels.

    The origin is "MEASUREMENT,id=ID", or just the measurement if there is no `id` tag. The labels
    are the other identifying tags, as "key=value,key=value".
    """
    origin = f"{measurement},id={tags['id']}" if "id" in tags else measurement
    keys = [key for key in sorted(tags) if key != "id" and tag_key(key) not in _NOT_READINGS]
    return _shortened(origin), _shortened(",".join(f"{key}={tags[key]}" for key in keys))


def _shortened(text: str) -> str:
    """Truncates a text over MAX_NAME characters, and appends a checksum to keep it distinct."""
    if len(text) > MAX_NAME:
        text = f"{text[:MAX_NAME]}... {zlib.crc32(text.encode(errors='replace')):08x}"
    return sys.intern(text)


@lru_cache(maxsize=8192)  # so that the events of one tag share their names
def candidate_names(names: tuple[str, ...], prefixes: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the tag names to match against inputs: each with a prefix removed, and as sent."""
    candidates = []
    for name in names:
        candidates += [
            name[len(prefix) :]
            for prefix in prefixes
            if tag_key(name[: len(prefix)]) == tag_key(prefix)
        ]
        candidates.append(name)
    return tuple(dict.fromkeys(candidates))


def _check_quality(quality: Any, options: GatewayOptions) -> tuple[bool, str | None]:
    """Returns whether the reading is good, and a remark if its flag is unclear.

    An unclear reading counts as bad: dropping it would leave the previous value in force.
    """
    try:
        return is_good(quality, options.quality_codes), None
    except InvalidError as error:
        return False, f"{error.detail} The reading counts as bad."


def _parse_timestamp(stamp: Any, field: str, unit: float | None = None) -> int:
    """Parses a numeric or ISO 8601 timestamp into UTC microseconds, and refuses implausible ones.

    `unit` is the microseconds in a number's unit. If None, the number's size tells s, ms, µs or ns.
    """
    if isinstance(stamp, str) and not stamp.strip().isdecimal():
        return plausible(_parse_iso_timestamp(stamp, field), field)
    number = math.nan if isinstance(stamp, bool) else as_reading(stamp)
    if not abs(number) < 1e30:
        raise InvalidError(f"{field} must be the time of the reading, counted from 1970.", field)
    if unit is None:
        sizes = (1e10, SECOND), (1e13, _MILLISECOND), (1e16, 1), (math.inf, 0.001)
        unit = next(micros for below, micros in sizes if number < below)
    return plausible(round(number * unit), field)


def _parse_iso_timestamp(stamp: str, field: str) -> int:
    """Parses ISO 8601 text with an offset into UTC microseconds, or raises InvalidError."""
    try:
        return to_micros(datetime.fromisoformat(stamp.strip()))
    except (ValueError, TypeError, OverflowError):  # TypeError: it has no offset
        raise InvalidError(f"{field} must be a number, or ISO 8601 with offset.", field) from None


def _require_list(body: Any, key: str, shape: str) -> list[Any]:
    """Returns the list under `key` in the body, or raises InvalidError that shows `shape`."""
    items = body.get(key) if isinstance(body, dict) else None
    if not isinstance(items, list):
        raise InvalidError(f"The body must have the form {shape}.", key)
    return items


def _require_object(value: Any, field: str) -> dict[str, Any]:
    """Returns the value if it is a JSON object, and otherwise raises InvalidError."""
    if not isinstance(value, dict):
        raise InvalidError(f"{field} must be a JSON object.", field)
    return value


def _require_name(value: Any, field: str) -> str:
    """Returns the value if it is text of 1 to MAX_NAME characters, or else raises InvalidError."""
    if not isinstance(value, str) or not 0 < len(value.strip()) <= MAX_NAME:
        raise InvalidError(f"{field} must be text of 1 to {MAX_NAME} characters.", field)
    return value
