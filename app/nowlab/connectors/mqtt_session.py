"""A session with an MQTT broker."""

import asyncio
import secrets
import ssl
from collections.abc import AsyncIterator

import aiomqtt

from nowlab.connectors.base import CheckLine
from nowlab.connectors.settings import BrokerSettings
from nowlab.connectors.tls import verifying_context

KEEP_ALIVE_SECONDS = 10
MAX_WAITING = 10_000
TOPICS_A_REQUEST = 8  # some brokers take no more


def tls_context(settings: BrokerSettings) -> ssl.SSLContext | None:
    """Returns a context that verifies the broker's certificate and name, or None without TLS."""
    return verifying_context(settings, settings.ca_file) if settings.uses_tls else None


class BrokerClient(aiomqtt.Client):
    """An MQTT client with a bounded inbox.

    In a `persistent` session each message must be acknowledged, or the broker redelivers it to
    whichever replica connects next.
    """

    def __init__(
        self,
        settings: BrokerSettings,
        tls: ssl.SSLContext | None,
        identifier: str,
        will: aiomqtt.Will | None = None,
        persistent: bool = False,
    ) -> None:
        self.overflow = 0  # messages that found no room
        broker = self

        class Inbox(asyncio.Queue[aiomqtt.Message]):
            def put_nowait(self, item: aiomqtt.Message) -> None:
                """Queues a message or, if the inbox is full, drops it and counts the overflow."""
                if self.qsize() < MAX_WAITING:
                    super().put_nowait(item)
                else:
                    broker.overflow += 1

        super().__init__(
            settings.host,
            settings.broker_port,
            username=settings.username,
            password=settings.password.get_secret_value() if settings.password else None,
            identifier=identifier,
            clean_session=not persistent,
            keepalive=KEEP_ALIVE_SECONDS,
            will=will,
            tls_context=tls,
            queue_type=Inbox,
        )
        self._client.manual_ack_set(persistent)  # paho's setting, which aiomqtt 2 does not expose

    async def subscribe_to(self, topics: list[str]) -> list[str]:
        """Subscribes to the topics with QoS 1, and returns an error text for each refused topic."""
        problems = []
        for start in range(0, len(topics), TOPICS_A_REQUEST):
            part = topics[start : start + TOPICS_A_REQUEST]
            granted = await self.subscribe([(topic, 1) for topic in part])
            problems += [
                f"The broker refuses to send {topic}."
                for topic, code in zip(part, granted, strict=True)
                if getattr(code, "is_failure", False)
            ]
        return problems

    def require_room(self) -> None:
        """Raises if a message was dropped because the inbox was full."""
        if self.overflow:
            raise OverflowError("messages come faster than they can be taken")

    def acknowledge(self, message: aiomqtt.Message) -> None:
        self._client.ack(message.mid, message.qos)


async def try_topics(
    settings: BrokerSettings, tls: ssl.SSLContext | None, topics: list[str]
) -> AsyncIterator[CheckLine]:
    """Yields whether the broker lets us subscribe to each topic.

    It uses a session of its own, so that a running connector keeps its messages.
    """
    async with BrokerClient(settings, tls, f"nowlab-check-{secrets.token_hex(4)}") as broker:
        for topic in topics:
            refusals = await broker.subscribe_to([topic])
            yield CheckLine(refusals[0] if refusals else f"It would read {topic}.", not refusals)
