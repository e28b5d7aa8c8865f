"""The STATE messages by which a host application says whether it is online."""

import asyncio
import json
from contextlib import suppress

import aiomqtt

from nowlab.connectors.mqtt_session import BrokerClient
from nowlab.connectors.sparkplug.messages import MILLISECOND, NAMESPACE
from nowlab_storage.clock import now

SHUTDOWN_SECONDS = 3


class HostState:
    """The Sparkplug STATE messages of one session, which say whether nowlab is online.

    The "online" message has the same time as the will, by which nodes match the two.
    """

    def __init__(self, host_id: str) -> None:
        self.topic = f"{NAMESPACE}/STATE/{host_id}"
        self._began = now()
        self.will = aiomqtt.Will(
            self.topic, _payload(online=False, time=self._began), qos=1, retain=True
        )

    async def announce(self, broker: BrokerClient) -> None:
        """Publishes a retained STATE message that says the host is online."""
        await broker.publish(self.topic, _payload(True, self._began), qos=1, retain=True)

    async def answer(self, broker: BrokerClient, message: aiomqtt.Message) -> None:
        """Publishes "online" again if an incoming STATE message says that this host is offline.

        The broker may send such a message as the last will of an earlier session.
        """
        with suppress(ValueError, RecursionError):
            match json.loads(message.payload):
                case {"online": False} if not message.retain:  # the birth has replaced that
                    await self.announce(broker)

    async def withdraw(self, broker: BrokerClient, succeeded: bool) -> None:
        """Publishes that the host is offline.

        `succeeded` means that another replica may have taken over. The message then bears this
        session's start time, so that nodes see it as older than the successor's "online".
        """
        death = _payload(False, self._began if succeeded else now())
        with suppress(aiomqtt.MqttError, TimeoutError):  # the will then says it
            async with asyncio.timeout(SHUTDOWN_SECONDS):
                await broker.publish(self.topic, death, qos=1, retain=True)


def _payload(online: bool, time: int) -> bytes:
    """Returns the JSON of a STATE message, with `time` converted to milliseconds."""
    return json.dumps({"online": online, "timestamp": time // MILLISECOND}).encode()
