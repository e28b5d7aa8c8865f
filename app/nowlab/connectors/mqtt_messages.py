"""Takes one MQTT message to its use case. It blocks, so it runs off the event loop."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from pydantic_core import from_json

from nowlab.connectors.payloads import deliver, read_kepware, read_telegraf
from nowlab.connectors.settings import MqttSettings
from nowlab.errors import ForbiddenError, InvalidError, NotFoundError, TooLargeError
from nowlab.limits import MAX_BODY_BYTES
from nowlab.messages.base import parse_item
from nowlab.messages.events import Delivery, TagEvent
from nowlab.messages.labels import LabelsRequest
from nowlab.messages.samples import Prediction, PredictRequest, Sample
from nowlab.services.gateways.events import EventIngest
from nowlab.services.ingest.intake import as_reading
from nowlab.services.labels.posting import post_labels
from nowlab.services.serving.predictions import predict
from nowlab.times import instant_of
from nowlab_storage.clock import now

_GATEWAYS = {"kepware": read_kepware, "telegraf": read_telegraf}
_NO_TIME = "The sample has no time, and may be old: it was retained or had to wait. Send a time."


@dataclass(frozen=True)
class Letter:
    kind: str  # samples, labels, kepware or telegraf
    sensor: str | None
    payload: bytes
    fresh: bool  # known to have been sent just now


@dataclass(frozen=True)
class Reply:
    predictions: list[Prediction] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def take(ingest: EventIngest, settings: MqttSettings, letter: Letter) -> Reply:
    """Raises RefusalError for a message of which nothing is usable."""
    body = _parse(letter.payload)
    if letter.sensor is None:
        return _take_events(ingest, settings, _GATEWAYS[letter.kind](body, settings))
    if settings.sensors is not None and letter.sensor not in settings.sensors:
        raise ForbiddenError(f"The settings file does not list the sensor {letter.sensor!r}.")
    items = _items(body, letter.kind, letter.sensor)
    if letter.kind == "labels":
        request = parse_item(LabelsRequest, {"sensor": letter.sensor, "labels": items})
        report = post_labels(ingest.context, settings.label, request)
        return Reply(problems=[f"Item {one.index}: {one.detail}" for one in report.rejected])
    layout = ingest.router.directory().layouts.get(letter.sensor)
    if layout is None:
        raise NotFoundError(f"There is no sensor {letter.sensor!r}.")
    if layout.settings.batch is not None:
        return _take_batch_samples(ingest, letter, items)
    delivery = deliver(items, partial(_read_sample, letter, layout.zone, len(items)))
    reply = _take_events(ingest, settings, delivery)
    if delivery.events and not reply.predictions:
        raise InvalidError(f"None of its tags is an input of {letter.sensor!r}.")
    return reply


def _parse(payload: bytes) -> Any:
    if len(payload) > MAX_BODY_BYTES:
        raise TooLargeError(f"A message may hold {MAX_BODY_BYTES >> 20} MiB. Split it.")
    try:
        return from_json(payload.decode("utf-8-sig"), allow_inf_nan=True)
    except ValueError as error:
        raise InvalidError(f"The message is not JSON in UTF-8: {error}.") from None


def _items(body: Any, key: str, sensor: str) -> list[Any]:
    """One item, a list of them, or the body that the HTTP route takes."""
    if isinstance(body, dict):
        if body.pop("sensor", sensor) != sensor:
            raise InvalidError("The message names another sensor than its topic does.")
        body = body[key] if body.keys() == {key} else [body]
    if not isinstance(body, list):
        raise InvalidError("The message must be a JSON object, or a list of them.")
    return body


def _read_sample(
    letter: Letter, zone: ZoneInfo, among: int, index: int, item: dict[str, Any]
) -> list[TagEvent]:
    sample = parse_item(Sample, item)
    if sample.batch:
        raise InvalidError("batch is for a sensor with batch settings.", "batch")
    if sample.time is None and (among > 1 or not letter.fresh):
        raise InvalidError(
            "In a list, each sample needs a time." if among > 1 else _NO_TIME, "time"
        )
    time = now() if sample.time is None else instant_of(sample.time, zone, "time")
    return [
        TagEvent(index, (tag,), time, as_reading(value), sensor=letter.sensor)
        for tag, value in sample.values.items()
    ]


def _take_events(ingest: EventIngest, settings: MqttSettings, delivery: Delivery) -> Reply:
    report = ingest.take(settings.label, settings.sensors, delivery)
    rejected = [item for item in report.items if item.outcome == "rejected"]
    return Reply(report.predictions, [f"Item {item.index}: {item.detail}" for item in rejected])


def _take_batch_samples(ingest: EventIngest, letter: Letter, items: list[Any]) -> Reply:
    """Nothing is held from one batch to the next, so these are stored as they come."""
    if not letter.fresh and any(isinstance(one, dict) and not one.get("time") for one in items):
        raise InvalidError(_NO_TIME, "time")
    made = predict(
        ingest.context, parse_item(PredictRequest, {"sensor": letter.sensor, "samples": items})
    )
    return Reply(
        [one for one in made.predictions if one.time is not None],
        [f"Item {one.index}: {one.detail}" for one in made.rejected],
    )
