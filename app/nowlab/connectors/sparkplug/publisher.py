"""nowlab as a Sparkplug edge node, with a device for each sensor's estimate."""

import asyncio
import itertools
import ssl
from collections.abc import AsyncIterator
from contextlib import suppress

import aiomqtt

from nowlab.connectors.base import CheckLine, ExclusiveConnector
from nowlab.connectors.mqtt_session import BrokerClient, try_topics
from nowlab.connectors.output_fields import OUTPUT_NUMBERS
from nowlab.connectors.quality import SPARKPLUG_BAD, SPARKPLUG_GOOD, SPARKPLUG_STALE
from nowlab.connectors.settings import SparkplugSettings
from nowlab.connectors.sparkplug.messages import (
    BD_SEQ,
    MILLISECOND,
    REBIRTH,
    SEQUENCE,
    Metric,
    Topic,
    decode,
    encode,
    find_metric,
)
from nowlab.connectors.sparkplug.schema import DataType
from nowlab.connectors.tasks import pause, run_until_one_ends
from nowlab.errors import RefusalError
from nowlab.messages.samples import Prediction
from nowlab.services.gateways.events import EventIngest
from nowlab_storage.clock import to_micros

POLL_SECONDS = 1.0  # between reads of the estimates, and so between births
SHUTDOWN_SECONDS = 3
# Sparkplug has no code for uncertain. Stale is the one that keeps a number and is not good.
_QUALITIES = {"good": SPARKPLUG_GOOD, "uncertain": SPARKPLUG_STALE, "bad": SPARKPLUG_BAD}


def metrics_of(output: Prediction) -> list[Metric]:
    """Returns an estimate as a device's metrics: its numbers, status, reasons and time."""
    numbers = []
    for name in OUTPUT_NUMBERS:
        number = None if output.status == "bad" else getattr(output, name)
        quality = SPARKPLUG_BAD if number is None else _QUALITIES[output.status]
        numbers.append(Metric(name, DataType.DOUBLE, number, quality))
    time = None if output.time is None else to_micros(output.time) // MILLISECOND
    reasons = ",".join(dict.fromkeys(reason.code for reason in output.reasons))
    return [
        *numbers,
        Metric("status", DataType.STRING, output.status),
        Metric("reasons", DataType.STRING, reasons),
        Metric("time", DataType.DATE_TIME, time),
    ]


class SparkplugPublisher(ExclusiveConnector):
    """Publishes estimates as a Sparkplug edge node, with a device for each sensor.

    Only the leader connects. If it loses the database, it publishes the node's death.
    """

    def __init__(
        self, settings: SparkplugSettings, tls: ssl.SSLContext | None, ingest: EventIngest
    ) -> None:
        assert settings.publish_as is not None
        own = settings.model_copy(update={"name": f"{settings.label} as {settings.publish_as}"})
        super().__init__(ingest, own, settings.sensors or ())
        self._settings, self._tls, self._node = settings, tls, settings.publish_as
        # Replicas share it, so the broker ends the last leader's session before the next begins.
        self._client_id = settings.client_id or f"nowlab-{self._node.replace('/', '-')}"
        self._sessions, self._messages = 0, itertools.count()
        self._birth_due = True
        self._published: dict[str, list[Metric]] = {}  # by device

    async def lead(self) -> None:
        """Connects as the edge node, and publishes estimates until an error or the lease lapses.

        On leaving, it publishes the node's NDEATH.
        """
        bd_seq = Metric(BD_SEQ, DataType.INT64, self._sessions % SEQUENCE)
        death = str(Topic(self._node, "NDEATH"))
        will = aiomqtt.Will(death, encode([bd_seq]), qos=1)
        async with BrokerClient(self._settings, self._tls, self._client_id, will) as broker:
            self._sessions += 1
            try:
                for problem in await broker.subscribe_to([str(Topic(self._node, "NCMD"))]):
                    self.note_for_each_sensor("connector.problem", problem)
                self.close_gap()
                self._birth_due, self._published = True, {}
                await run_until_one_ends(
                    self._listen_for_commands(broker),
                    self._publish(broker, bd_seq),
                    self.election.lapsed(),
                )
            finally:
                with suppress(aiomqtt.MqttError, TimeoutError):  # the will then says it
                    async with asyncio.timeout(SHUTDOWN_SECONDS):
                        await broker.publish(death, encode([bd_seq]), qos=1)

    async def check(self) -> AsyncIterator[CheckLine]:
        """Yields whether the command topic can be subscribed to, and the topics to be published."""
        async for line in try_topics(self._settings, self._tls, [str(Topic(self._node, "NCMD"))]):
            yield line
        for sensor in self._settings.sensors or self.ingest.router.directory().sensors:
            yield CheckLine(f"It would publish {Topic(self._node, 'DDATA', sensor)}.")

    async def _listen_for_commands(self, broker: BrokerClient) -> None:
        """Listens for NCMD messages, and schedules a birth when a host asks for a rebirth."""
        async for message in broker.messages:
            try:
                command = find_metric(decode(message.payload), REBIRTH)
            except RefusalError as error:
                self.note("connector.refused", None, f"{message.topic}: {error.detail}")
            else:
                self._birth_due |= bool(command and command.boolean_value and not message.retain)
            await pause(0)

    async def _publish(self, broker: BrokerClient, bd_seq: Metric) -> None:
        """Keeps publishing the estimates that change, with one device for each sensor.

        A removed sensor gets a DDEATH. A new sensor, or a host's request, causes a rebirth.
        """
        while True:
            outputs = await self.outputs(self._settings.sensors)
            self.served = set(outputs)
            for sensor in [name for name in outputs if "+" in name or "#" in name]:
                del outputs[sensor]
                self.note("connector.problem", sensor, "A Sparkplug device id cannot hold + or #.")
            for device in self._published.keys() - outputs.keys():
                del self._published[device]
                await self._send(broker, "DDEATH", device, [])
            # Every DBIRTH must follow the NBIRTH before any data, so a new sensor takes a rebirth.
            if self._birth_due or outputs.keys() - self._published.keys():
                self._birth_due, self._published, self._messages = False, {}, itertools.count()
                rebirth = Metric(REBIRTH, DataType.BOOLEAN, False)
                await self._send(broker, "NBIRTH", "", [bd_seq, rebirth])
            for output in outputs.values():
                await self._publish_changes(broker, output)
            await pause(min(self.interval, POLL_SECONDS))

    async def _publish_changes(self, broker: BrokerClient, output: Prediction) -> None:
        """Publishes an estimate: all its metrics as a DBIRTH at first, later the changed ones."""
        device, metrics = output.sensor, metrics_of(output)
        before, self._published[device] = self._published.get(device), metrics
        if before is None:
            await self._send(broker, "DBIRTH", device, metrics)
        elif changed := [metric for metric in metrics if metric not in before]:
            await self._send(broker, "DDATA", device, changed)

    async def _send(
        self, broker: BrokerClient, kind: str, device: str, metrics: list[Metric]
    ) -> None:
        """Publishes metrics as a message of this `kind`, such as DDATA, with the next `seq`."""
        payload = encode(metrics, next(self._messages) % SEQUENCE)
        await broker.publish(str(Topic(self._node, kind, device)), payload)
