"""Sparkplug's topics, and its payloads to and from bytes."""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

from google.protobuf.message import DecodeError

from nowlab.connectors.sparkplug.schema import DataType, Payload, Proto
from nowlab.errors import InvalidError, TooLargeError
from nowlab.limits import MAX_BODY_BYTES
from nowlab_storage.clock import now

NAMESPACE = "spBv1.0"
BD_SEQ = "bdSeq"  # the metric that ties a node's death to its birth
REBIRTH = "Node Control/Rebirth"
SEQUENCE = 256  # seq and bdSeq count modulo this
MILLISECOND = 1000
MAX_METRICS = 100_000  # in a message, and in a node with its devices
_COMPRESSED = b"SPBV1.0_COMPRESSED"  # the uuid by which Eclipse Tahu marks a packed body
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
_FIELDS = {
    DataType.INT64: "long_value",
    DataType.DOUBLE: "double_value",
    DataType.BOOLEAN: "boolean_value",
    DataType.STRING: "string_value",
    DataType.DATE_TIME: "long_value",
}


class Topic(NamedTuple):
    node: str  # GROUP/NODE
    kind: str  # such as NBIRTH
    device: str = ""

    @staticmethod
    def parse(text: str) -> "Topic":
        _, group, kind, node, *device = text.split("/")
        return Topic(f"{group}/{node}", kind, "/".join(device))

    def __str__(self) -> str:
        group, node = self.node.split("/")
        return "/".join(filter(None, (NAMESPACE, group, self.kind, node, self.device)))


class Metric(NamedTuple):
    """A metric that nowlab sends."""

    name: str
    datatype: DataType
    value: float | str | None
    quality: int | None = None


def encode(metrics: Iterable[Metric], seq: int | None = None) -> bytes:
    """Serializes metrics as a Sparkplug payload, all stamped with the current time."""
    payload = Payload(timestamp=now() // MILLISECOND, seq=seq)
    for name, datatype, value, quality in metrics:
        metric = payload.metrics.add(
            name=name.encode(), datatype=datatype, timestamp=payload.timestamp
        )
        if value is None:
            metric.is_null = True
        else:
            setattr(metric, _FIELDS[datatype], value.encode() if isinstance(value, str) else value)
        if quality is not None:
            metric.properties.keys.append(b"Quality")
            metric.properties.values.add(type=DataType.INT32, int_value=quality)
    return bytes(payload.SerializeToString())


def decode(content: bytes) -> Proto:
    """Returns the payload, unpacked if it is compressed. Raises RefusalError if it is unusable."""
    payload = _parse(content)
    if payload.uuid != _COMPRESSED:
        return payload
    unpacker = zlib.decompressobj(_ZLIB_OR_GZIP)
    try:
        content = unpacker.decompress(payload.body, MAX_BODY_BYTES + 1)
    except zlib.error:
        raise InvalidError("Its compressed body is neither DEFLATE nor GZIP.") from None
    if not unpacker.eof and len(content) <= MAX_BODY_BYTES:
        raise InvalidError("Its compressed body is cut short.")
    return _parse(content)


def find_metric(payload: Proto, name: str) -> Proto | None:
    wanted = name.encode()
    return next((metric for metric in payload.metrics if metric.name == wanted), None)


def require_few(metrics: int) -> None:
    """Raises TooLargeError if the count `metrics` is above MAX_METRICS."""
    if metrics > MAX_METRICS:
        raise TooLargeError(
            f"A message, and a node with its devices, may have {MAX_METRICS} metrics."
        )


def _parse(content: bytes) -> Proto:
    """Parses bytes as a Sparkplug payload. Raises RefusalError if it is malformed or too large."""
    if len(content) > MAX_BODY_BYTES:
        raise TooLargeError(f"A message may hold {MAX_BODY_BYTES >> 20} MiB.")
    try:
        payload = Payload.FromString(content)
    except DecodeError:
        raise InvalidError("It is not a Sparkplug B payload.") from None
    require_few(len(payload.metrics))
    return payload
