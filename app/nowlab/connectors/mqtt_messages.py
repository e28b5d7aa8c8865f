"""Passes one MQTT message to its use case. It blocks, so it runs off the event loop."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from pydantic_core import from_json

from nowlab.connectors.payloads import Item, deliver, read_kepware, read_telegraf
from nowlab.connectors.settings import MqttSettings
from nowlab.conversion.readings import as_reading, as_text
from nowlab.conversion.times import instant_of
from nowlab.errors import ForbiddenError, InvalidError, NotFoundError, TooLargeError
from nowlab.limits import MAX_BODY_BYTES
from nowlab.messages.base import parse_item
from nowlab.messages.events import Delivery, TagEvent
from nowlab.messages.labels import LabelsRequest
from nowlab.messages.samples import Prediction, PredictRequest, Sample
from nowlab.services.access import Caller
from nowlab.services.gateways.events import EventIngest
from nowlab.services.serving.lab_intake import receive_labels
from nowlab.services.serving.predictions import predict
from nowlab_storage.clock import now

_GATEWAYS = {"kepware": read_kepware, "telegraf": read_telegraf}
_NO_TIME = "The sample has no time, and may be old: it was retained or had to wait. Send a time."


@dataclass(frozen=True)
class InboundMessage:
    kind: str  # samples, labels, kepware or telegraf
    sensor: str | None
    payload: bytes
    fresh: bool  # known to have been sent just now
    retained: bool = False


@dataclass(frozen=True)
class MessageOutcome:
    predictions: list[Prediction] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def handle_message(
    ingest: EventIngest, settings: MqttSettings, inbound: InboundMessage
) -> MessageOutcome:
    """Stores a message's samples or lab results, and returns the estimates and item problems.

    Raises RefusalError if nothing in the message is usable.
    """
    body = _parse(inbound.payload)
    if inbound.sensor is None:
        return _handle_events(ingest, settings, inbound, _GATEWAYS[inbound.kind](body, settings))
    if settings.sensors is not None and inbound.sensor not in settings.sensors:
        raise ForbiddenError(f"The settings file does not list the sensor {inbound.sensor!r}.")
    items = _items(body, inbound.kind, inbound.sensor)
    if inbound.kind == "labels":
        request = parse_item(LabelsRequest, {"sensor": inbound.sensor, "labels": items})
        report = receive_labels(ingest.context, settings.label, request)
        return MessageOutcome(
            problems=[f"Item {one.index}: {one.detail}" for one in report.rejected]
        )
    asset = ingest.router.directory().asset_of.get(inbound.sensor)
    if asset is None:
        raise NotFoundError(f"There is no sensor {inbound.sensor!r}.")
    if not asset.open_to(settings.sensors):
        raise ForbiddenError(f"The settings file must list every sensor of {asset.name!r}.")
    sensor = asset.layout.sensors[inbound.sensor]
    if sensor.batch is not None:
        return _handle_batch_samples(ingest, settings, inbound, items)
    time_of = partial(_time_of, inbound, asset.layout.zone, len(items))
    delivery = deliver(items, time_of, partial(_read_sample, inbound.sensor))
    outcome = _handle_events(ingest, settings, inbound, delivery)
    if delivery.events and not outcome.predictions:
        raise InvalidError(f"None of its tags is an input of {inbound.sensor!r}.")
    return outcome


def _parse(payload: bytes) -> Any:
    """Parses a payload as JSON. Raises RefusalError if it is too large or malformed."""
    if len(payload) > MAX_BODY_BYTES:
        raise TooLargeError(f"A message may hold {MAX_BODY_BYTES >> 20} MiB. Split it.")
    try:
        return from_json(payload.decode("utf-8-sig"), allow_inf_nan=True)
    except ValueError as error:
        raise InvalidError(f"The message is not JSON in UTF-8: {error}.") from None


def _items(body: Any, key: str, sensor: str) -> list[Any]:
    """Returns the list of samples or lab results in a message's JSON body.

    The body may be one item, a list, or an object with the list under `key`, as over HTTP. Its
    "sensor" field is removed, and raises InvalidError if it differs from `sensor`.
    """
    if isinstance(body, dict):
        if body.pop("sensor", sensor) != sensor:
            raise InvalidError("The message names another sensor than its topic does.")
        body = body[key] if body.keys() == {key} else [body]
    if not isinstance(body, list):
        raise InvalidError("The message must be a JSON object, or a list of them.")
    return body


def _time_of(inbound: InboundMessage, zone: ZoneInfo, item_count: int, item: Item) -> int:
    """Returns a sample's time in UTC microseconds, or the current time if it gives none.

    Only the sole sample of a fresh message may omit its time; others raise InvalidError.
    """
    time = parse_item(Sample, {"time": item.get("time"), "values": {}}).time
    if time is not None:
        return instant_of(time, zone, "time")
    if item_count > 1 or not inbound.fresh:
        raise InvalidError(
            "In a list, each sample needs a time." if item_count > 1 else _NO_TIME, "time"
        )
    return now()


def _read_sample(sensor: str, index: int, item: Item, time: int) -> list[TagEvent]:
    """Parses one JSON sample into a tag event for each value. Refuses a sample with a batch id."""
    sample = parse_item(Sample, item | {"time": None})
    if sample.batch:
        raise InvalidError("batch is for a sensor with batch settings.", "batch")
    return [
        TagEvent(index, (tag,), time, as_reading(value), sensor=sensor, text=as_text(value))
        for tag, value in sample.values.items()
    ]


def _handle_events(
    ingest: EventIngest, settings: MqttSettings, inbound: InboundMessage, delivery: Delivery
) -> MessageOutcome:
    """Stores a delivery's tag events, and returns the estimates and the items' problems."""
    if inbound.retained:  # it comes with every new session, and is no news of its tags
        delivery = replace(delivery, undated=[])
    report = ingest.take(settings.label, settings.sensors, delivery)
    rejected = [item for item in report.items if item.outcome == "rejected" or item.conflict]
    return MessageOutcome(
        report.predictions, [f"Item {item.index}: {item.detail}" for item in rejected]
    )


def _handle_batch_samples(
    ingest: EventIngest, settings: MqttSettings, inbound: InboundMessage, items: list[Any]
) -> MessageOutcome:
    """Stores a batch sensor's samples unchanged, and returns their estimates and any problems.

    They are not merged as tag events are, which could carry a value into the next batch.
    """
    if not inbound.fresh and any(isinstance(one, dict) and not one.get("time") for one in items):
        raise InvalidError(_NO_TIME, "time")
    request = parse_item(PredictRequest, {"sensor": inbound.sensor, "samples": items})
    made = predict(ingest.context, request, Caller(settings.label, "gateway", None))
    return MessageOutcome(
        [one for one in made.predictions if one.time is not None],
        [f"Item {one.index}: {one.detail}" for one in made.rejected],
    )
