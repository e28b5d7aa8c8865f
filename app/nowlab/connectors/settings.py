"""The connectors' settings file."""

import hashlib
import re
import tomllib
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    create_model,
    model_validator,
)

from nowlab.connectors.base_settings import ConnectorSettings, File, Secret, first_repeated, listed
from nowlab.connectors.output_fields import OUTPUT_NUMBERS
from nowlab.connectors.pi.settings import PiSettings
from nowlab.connectors.sql.settings import SqlSettings
from nowlab.errors import InvalidError
from nowlab.messages.base import Duration, Message, Name, Word, describe
from nowlab.messages.connectors import RECEIVER, TroubleKind
from nowlab.messages.events import GatewayOptions, Prefixes

NODE_ID = re.compile(
    r"(?:ns=(?P<index>[0-9]{1,5});|nsu=(?P<uri>[^;]+);)?(?P<rest>i=[0-9]{1,10}|[sgb]=.+)"
)
_TOPIC_FILTER = re.compile(r"(?:(?:[^/+#]*|\+)/)*(?:[^/+#]*|\+|#)")


def _node_id(text: str) -> str:
    """Returns the text if it is an OPC UA node id, and otherwise raises ValueError."""
    if not NODE_ID.fullmatch(text):
        raise ValueError("write a node id such as ns=2;s=Unit.TI101 or nsu=urn:plant;i=1001")
    return text


def _endpoint(url: str) -> str:
    """Returns the URL if it is opc.tcp://HOST:PORT without credentials, or raises ValueError."""
    if "@" in url:
        raise ValueError("give username and password as keys of their own")
    if not re.fullmatch(r"opc\.tcp://[^/]+:[0-9]{1,5}(/.*)?", url) or not urlsplit(url).port:
        raise ValueError("write it as opc.tcp://HOST:PORT")
    return url


def _topic_filter(text: str) -> str:
    """Returns the text if it is a valid MQTT topic filter, and otherwise raises ValueError."""
    if not _TOPIC_FILTER.fullmatch(text):
        raise ValueError("+ must fill a level of the topic, and # the last one")
    return text


def _topic(text: str) -> str:
    """Refuses an MQTT topic with wildcards, and returns the topic without a trailing slash."""
    if "+" in text or "#" in text:
        raise ValueError("it cannot hold + or #")
    return text.rstrip("/")


def _edge_node(text: str) -> str:
    """Returns the text if it names a Sparkplug edge node as GROUP/NODE, or raises ValueError."""
    if not re.fullmatch(r"[^/+#]+/[^/+#]+", text):
        raise ValueError("write an edge node as GROUP/NODE, without + or #")
    return text


def _host_id(text: str) -> str:
    """Returns the text if it can be a Sparkplug host id (no /, + or #), or raises ValueError."""
    if not re.fullmatch(r"[^/+#]+", text):
        raise ValueError("it cannot hold /, + or #")
    return text


def _console_address(url: str) -> str:
    """Returns the URL if it is HTTP(S) with no user, query or fragment, or raises ValueError."""
    if not re.fullmatch(r"https?://[^\s@#?]+", url):
        raise ValueError("write the console's address, such as https://plant.example/nowlab")
    return url


NodeId = Annotated[Word, AfterValidator(_node_id)]
TopicFilter = Annotated[Word, AfterValidator(_topic_filter)]
EdgeNodeId = Annotated[Word, AfterValidator(_edge_node)]


_NUMBER_NODES: dict[str, Any] = dict.fromkeys(OUTPUT_NUMBERS, (NodeId | None, None))
_NumberNodes = create_model("NumberNodes", __base__=Message, **_NUMBER_NODES)


class OpcUaSensor(_NumberNodes):
    read: bool = True
    nodes: dict[Word, NodeId] = Field({})
    status: NodeId | None = None
    heartbeat: NodeId | None = None

    @property
    def outputs(self) -> dict[str, str]:
        """Returns the node id to write to for each output that is set, such as `value`."""
        return dict(self.model_dump(exclude={"read", "nodes"}, exclude_none=True))

    @model_validator(mode="after")
    def _require_status_node(self) -> Self:
        """Requires a `status` node if any number is written, so that a bad estimate shows."""
        if self.status is None and self.outputs.keys() & OUTPUT_NUMBERS:
            raise ValueError("name a status node too: many servers cannot mark a number as bad")
        return self


class OpcUaSettings(ConnectorSettings):
    url: Annotated[Word, AfterValidator(_endpoint)]
    node: NodeId | None = None
    sensors: dict[Name, OpcUaSensor] = Field(min_length=1)
    security: Literal["encrypt", "sign", "none"] | None = None
    policy: Literal["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"] = (
        "Basic256Sha256"
    )
    server_certificate: File | None = None
    user_certificate: File | None = None
    user_private_key: File | None = None

    @property
    def label(self) -> str:
        return self.name or self.url

    @property
    def mode(self) -> str:
        """Returns the security mode: the setting `security`, if it is given.

        Otherwise it is "encrypt" if a user, a certificate or a policy is given, and else "none".
        """
        signs = self.username, self.user_certificate, self.certificate, self.server_certificate
        wanted = any(signs) or "policy" in self.model_fields_set
        return self.security or ("encrypt" if wanted else "none")

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        """Checks that the user's credentials fit together, and a secure mode has certificates."""
        self._require("user_certificate", "user_private_key")
        self._require("user_private_key", "user_certificate")
        if self.username and self.user_certificate:
            raise ValueError("give username or user_certificate, not both")
        if self.mode != "none" and not (self.certificate and self.server_certificate):
            raise ValueError(
                "a secure session needs certificate, private_key and server_certificate; "
                'security = "none" does without, and without protection'
            )
        return self

    @model_validator(mode="after")
    def _check_nodes(self) -> Self:
        """Checks that the pattern `node` has {tag}, and that no two outputs go to one node."""
        if self.node is not None and "{tag}" not in self.node:
            raise ValueError("node needs {tag}, where the name of each input goes")
        outputs = [node for sensor in self.sensors.values() for node in sensor.outputs.values()]
        if repeated := first_repeated(outputs):
            raise ValueError(f"two outputs go to the node {repeated}")
        return self


class BrokerSettings(ConnectorSettings):
    """The settings of the connectors that use an MQTT broker."""

    host: Word
    port: int | None = Field(None, ge=1, le=65535)
    tls: bool | None = None
    ca_file: File | None = None
    client_id: Word | None = None
    sensors: list[Name] | None = Field(None, min_length=1)

    @property
    def uses_tls(self) -> bool:
        """Says whether to use TLS: as `tls` says, or else if a user, certificate or 8883 is set."""
        signs = self.username, self.certificate, self.ca_file, self.port == 8883
        return any(signs) if self.tls is None else self.tls

    @property
    def broker_port(self) -> int:
        return self.port or (8883 if self.uses_tls else 1883)


class MqttSettings(BrokerSettings, GatewayOptions):
    topic: Annotated[Word, AfterValidator(_topic)] = "nowlab"
    kepware_topics: list[TopicFilter] = Field([])
    telegraf_topics: list[TopicFilter] = Field([])

    @property
    def label(self) -> str:
        return self.name or f"mqtt://{self.host}:{self.broker_port}/{self.topic}"


class SparkplugSettings(BrokerSettings):
    sources: list[EdgeNodeId] = Field([])
    prefix: Prefixes = Field([])
    publish_as: EdgeNodeId | None = None
    host_id: Annotated[Word, AfterValidator(_host_id)] | None = None

    @property
    def label(self) -> str:
        return self.name or f"sparkplug://{self.host}:{self.broker_port}"

    @property
    def own_host_id(self) -> str:
        """Returns nowlab's Sparkplug host id: `host_id`, or else "nowlab" plus any `name`."""
        return self.host_id or re.sub(
            "[/+#]", "-", f"nowlab-{self.name}" if self.name else "nowlab"
        )

    @model_validator(mode="after")
    def _require_sources_or_publish_as(self) -> Self:
        """Requires `sources` or `publish_as`, and refuses to publish as one of the sources."""
        if not self.sources and self.publish_as is None:
            raise ValueError("give sources, publish_as or both")
        if self.publish_as in self.sources:
            raise ValueError("publish_as must be a node of nowlab's own, not one of the sources")
        return self


class NotifySettings(ConnectorSettings):
    url: Secret
    link: Annotated[Word, AfterValidator(_console_address)] | None = None
    after: Duration = timedelta(minutes=2)
    clear_after: Duration = timedelta(minutes=10)
    kinds: list[TroubleKind] | None = Field(None, min_length=1)
    sensors: list[Name] | None = Field(None, min_length=1)

    @cached_property
    def label(self) -> str:
        """Returns its `name`, or else the URL's scheme and a hash that all replicas agree on.

        The hash is slow and short, so that it does not help to guess the secret URL.
        """
        url = self.url.get_secret_value()
        scheme = re.match(r"[a-z0-9]{1,20}(?=://)", url.strip())
        digest = hashlib.scrypt(url.encode(), salt=b"nowlab", n=2**13, r=8, p=1, dklen=3).hex()
        return self.name or f"{scheme[0] if scheme else RECEIVER}-{digest}"

    @model_validator(mode="after")
    def _refuse_connector_settings(self) -> Self:
        """Refuses the general connector settings, such as `username`, that a receiver ignores."""
        own = {"name", "interval", "takeover"}
        if unused := (self.model_fields_set & ConnectorSettings.model_fields.keys()) - own:
            raise ValueError(f"a receiver takes no {min(unused)}; its url holds all that it needs")
        return self


class ConnectorsFile(Message):
    opcua: Annotated[list[OpcUaSettings], BeforeValidator(listed)] = Field([])
    sql: Annotated[list[SqlSettings], BeforeValidator(listed)] = Field([])
    pi: Annotated[list[PiSettings], BeforeValidator(listed)] = Field([])
    mqtt: Annotated[list[MqttSettings], BeforeValidator(listed)] = Field([])
    sparkplug: Annotated[list[SparkplugSettings], BeforeValidator(listed)] = Field([])
    notify: Annotated[list[NotifySettings], BeforeValidator(listed)] = Field([])

    @model_validator(mode="after")
    def _require_unique_names(self) -> Self:
        """Requires at least one connector, and unique labels, edge nodes and Sparkplug host ids."""
        labels = [connector.label for connector in (*self.opcua, *self.mqtt, *self.sparkplug)]
        labels += [source.label for source in (*self.sql, *self.pi)]
        labels += [receiver.label for receiver in self.notify]
        if not labels:
            raise ValueError(
                "add a table [opcua] or [mqtt] or [sparkplug] or [sql] or [pi] or [[notify]]"
            )
        if repeated := first_repeated(labels):
            raise ValueError(f"two connectors are called {repeated}; give each a name")
        nodes = [f"{one.publish_as} at {one.host}" for one in self.sparkplug if one.publish_as]
        if repeated := first_repeated(nodes):
            raise ValueError(f"two connectors publish as {repeated}")
        readers = [one for one in self.sparkplug if one.sources]
        hosts = [f"{one.own_host_id} at {one.host}:{one.broker_port}" for one in readers]
        if repeated := first_repeated(hosts):
            raise ValueError(f"two connectors have the host_id {repeated}")
        return self


def read_settings(path: Path) -> ConnectorsFile:
    """Reads and validates the TOML file. Errors never quote a value, which could be a secret."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return ConnectorsFile.model_validate(tables, context={"folder": path.parent})
    except ValidationError as error:
        detail = describe(error.errors()).detail.removeprefix("body: ")
        detail = detail.replace("/docs", "docs/reference/connectors.md")
        raise InvalidError(f"{path}: {detail}") from None
    except UnicodeDecodeError:
        raise InvalidError(f"{path} is not UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidError(f"{path} is not TOML: {error}.") from None
