"""A session with the broker, in which a message is acknowledged only once it is stored."""

import asyncio
import ssl

import aiomqtt

from nowlab.connectors.settings import MqttSettings
from nowlab.errors import InvalidError

KEEP_ALIVE_SECONDS = 10
MAX_WAITING = 10_000


def tls_context(settings: MqttSettings) -> ssl.SSLContext | None:
    """A context that verifies the broker's certificate and host name, or None without TLS."""
    if not settings.uses_tls:
        return None
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except ssl.SSLError:
        raise InvalidError(f"{settings.ca_file} holds no certificate in PEM.") from None
    if settings.certificate is not None:
        secret = settings.private_key_password
        password = secret.get_secret_value() if secret else ""  # None would ask at the terminal
        try:
            context.load_cert_chain(settings.certificate, settings.private_key, password)
        except ssl.SSLError:
            raise InvalidError(
                f"{settings.certificate} and {settings.private_key} are not a certificate and "
                "its key in PEM, or need another private_key_password."
            ) from None
    return context


class BrokerClient(aiomqtt.Client):
    """An MQTT client with a persistent session and manual acknowledgement.

    The broker redelivers unacknowledged messages to whichever replica connects next.
    """

    def __init__(
        self, settings: MqttSettings, tls: ssl.SSLContext | None, will: aiomqtt.Will
    ) -> None:
        self.overflow = 0  # messages that found no room
        broker = self

        class Inbox(asyncio.Queue[aiomqtt.Message]):
            def put_nowait(self, item: aiomqtt.Message) -> None:
                if self.qsize() < MAX_WAITING:
                    super().put_nowait(item)
                else:
                    broker.overflow += 1

        super().__init__(
            settings.host,
            settings.broker_port,
            username=settings.username,
            password=settings.password.get_secret_value() if settings.password else None,
            identifier=settings.client_id or f"nowlab-{settings.topic}",
            clean_session=False,
            keepalive=KEEP_ALIVE_SECONDS,
            will=will,
            tls_context=tls,
            queue_type=Inbox,
        )
        self._client.manual_ack_set(True)  # paho's setting, which aiomqtt 2 does not expose

    def acknowledge(self, message: aiomqtt.Message) -> None:
        self._client.ack(message.mid, message.qos)
