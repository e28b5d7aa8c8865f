"""The MQTT connector: samples and lab results in, estimates out."""

import asyncio
import json
import logging
import math
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

import aiomqtt

from nowlab.connectors import mqtt_messages
from nowlab.connectors.base import CheckLine, ExclusiveConnector
from nowlab.connectors.mqtt_messages import InboundMessage, MessageOutcome
from nowlab.connectors.mqtt_session import BrokerClient, try_topics
from nowlab.connectors.settings import MqttSettings
from nowlab.connectors.tasks import pause, run_until_one_ends
from nowlab.errors import RefusalError
from nowlab.messages.samples import Prediction
from nowlab.services.gateways.events import EventIngest
from nowlab_models.reasons import Code
from nowlab_storage.clock import now, to_iso
from nowlab_storage.db.database import StorageUnavailableError

log = logging.getLogger(__name__)

STATUS_SECONDS = 2
FRESH_SECONDS = 3 * STATUS_SECONDS
SHUTDOWN_SECONDS = 3
MAX_PROBLEMS = 20
POLL_SECONDS = 0.1


class MqttConnector(ExclusiveConnector):
    """Receives samples and lab results from an MQTT broker, and publishes estimates.

    Only the leader connects to the broker, and it disconnects if it loses the database.
    """

    def __init__(
        self, settings: MqttSettings, tls: ssl.SSLContext | None, ingest: EventIngest
    ) -> None:
        super().__init__(ingest, settings, settings.sensors or ())
        self._settings, self._tls = settings, tls
        self._status_topic = f"{settings.topic}/status"
        self._kinds = {
            **dict.fromkeys(settings.kepware_topics, "kepware"),
            **dict.fromkeys(settings.telegraf_topics, "telegraf"),
        }
        self._own = {f"{settings.topic}/+/{kind}": kind for kind in ("samples", "labels")}
        # Our status comes back behind all that the broker had queued. So whatever follows it
        # was sent after it, which bounds the age of a sample that has no time.
        self._statuses: dict[bytes, float] = {}
        self._caught_up_to = -math.inf

    async def lead(self) -> None:
        """Connects to the broker, and receives and publishes until an error or the lease lapses.

        On leaving, it publishes bad estimates and the offline status.
        """
        self._statuses, self._caught_up_to = {}, -math.inf
        will = aiomqtt.Will(self._status_topic, self._status_payload("offline"), qos=1, retain=True)
        identifier = self._settings.client_id or f"nowlab-{self._settings.topic}"
        client = BrokerClient(self._settings, self._tls, identifier, will, persistent=True)
        async with client as broker:
            try:
                await self._subscribe(broker)
                self.close_gap()
                jobs = (
                    self._publish_status,
                    self._receive,
                    self._publish_current,
                    self._watchdog,
                )
                await run_until_one_ends(self.election.lapsed(), *(job(broker) for job in jobs))
            finally:
                await self._go_offline(broker)

    async def check(self) -> AsyncIterator[CheckLine]:
        """Yields whether each input topic can be subscribed to, and the topics to be published."""
        topics = [*self._own, *self._kinds, self._status_topic]
        async for line in try_topics(self._settings, self._tls, topics):
            yield line
        root = self._settings.topic
        for topic in ("SENSOR/estimate", "SENSOR/current", "refused", "status"):
            yield CheckLine(f"It would publish {root}/{topic}.")

    async def _subscribe(self, broker: BrokerClient) -> None:
        """Subscribes to the input and status topics, and logs each one that the broker refuses."""
        topics = [*self._own, *self._kinds, self._status_topic]
        for problem in await broker.subscribe_to(topics):
            self.note_for_each_sensor("connector.problem", problem)

    async def _watchdog(self, broker: BrokerClient) -> None:
        """Keeps watching the inbox of messages, and raises to end the session if it overflows."""
        while True:
            broker.require_room()
            await pause(POLL_SECONDS)

    async def _publish_status(self, broker: BrokerClient) -> None:
        """Publishes "online" at intervals, and remembers when each recent status was sent."""
        while True:
            status, sent = self._status_payload("online", time=to_iso(now())), time.monotonic()
            recent = {old: at for old, at in self._statuses.items() if at > sent - FRESH_SECONDS}
            self._statuses = recent | {status: sent}
            await broker.publish(self._status_topic, status, qos=1, retain=True)
            await pause(STATUS_SECONDS)

    async def _publish_current(self, broker: BrokerClient) -> None:
        """Publishes each sensor's current estimate once an interval."""
        while True:
            outputs = await self.outputs(self._settings.sensors)
            self.served = set(outputs)
            for output in outputs.values():
                await self._publish(broker, "current", output, qos=0)
            await pause(self.interval)

    async def _receive(self, broker: BrokerClient) -> None:
        """Handles each incoming message, and only then acknowledges it.

        When one of our own status messages comes back, its sending time is noted: all that the
        broker had queued before then has been read.
        """
        async for message in broker.messages:
            if message.topic.value == self._status_topic:
                self._caught_up_to = self._statuses.get(message.payload, self._caught_up_to)
            elif inbound := self._classify(message):
                await self._handle(broker, message, inbound)
            broker.acknowledge(message)
            await pause(0)

    def _classify(self, message: aiomqtt.Message) -> InboundMessage | None:
        """Wraps an MQTT message with its kind and sensor, taken from its topic; None ignores it.

        The result is `fresh` if the message is not retained, and is known to be under FRESH_SECONDS
        old because it arrived after one of our own status messages of that age.
        """
        if not message.payload:  # it clears a retained message
            return None
        fresh = not message.retain and time.monotonic() - self._caught_up_to < FRESH_SECONDS
        inbound = partial(
            InboundMessage, payload=message.payload, fresh=fresh, retained=message.retain
        )
        levels = message.topic.value.split("/")
        for topic, kind in self._own.items():
            if message.topic.matches(topic):
                return inbound(kind, levels[-2])
        own = "refused", "+/estimate", "+/current"
        if any(message.topic.matches(f"{self._settings.topic}/{end}") for end in own):
            return None
        kinds = (kind for topic, kind in self._kinds.items() if message.topic.matches(topic))
        return next((inbound(kind, None) for kind in kinds), None)

    async def _handle(
        self, broker: BrokerClient, message: aiomqtt.Message, inbound: InboundMessage
    ) -> None:
        """Stores a message's contents, and publishes its estimates and any problems.

        A database outage is raised, not published, so that the broker sends the message again.
        """
        try:
            outcome = await self.work.run(
                mqtt_messages.handle_message, self.ingest, self._settings, inbound
            )
        except StorageUnavailableError:
            raise
        except RefusalError as error:
            outcome = MessageOutcome(problems=[error.detail])
        except Exception:  # unacknowledged, it would come again for ever
            log.exception("%s could not store a message", self.label)
            outcome = MessageOutcome(problems=["The service failed. Its log has the cause."])
        self.health.count("refused" if outcome.problems else "messages")
        if outcome.problems:
            await self._report_problems(
                broker, message.topic.value, inbound.sensor, outcome.problems
            )
        if not message.retain:  # a retained sample is old, so its estimate is not published
            for prediction in outcome.predictions:
                await self._publish(broker, "estimate", prediction, qos=1)

    async def _report_problems(
        self, broker: BrokerClient, topic: str, sensor: str | None, problems: list[str]
    ) -> None:
        """Logs a message's first problem, and publishes its problems on the topic `refused`."""
        known = sensor if sensor in self.served else None
        self.note("connector.refused", known, f"{topic}: {problems[0]}", about="")
        refusal = {"topic": topic, "problems": problems[:MAX_PROBLEMS]}
        await broker.publish(f"{self._settings.topic}/refused", json.dumps(refusal))

    async def _publish(self, broker: BrokerClient, leaf: str, output: Prediction, qos: int) -> None:
        """Publishes an estimate as JSON on TOPIC/SENSOR/`leaf`.

        If the sensor's name holds an MQTT wildcard, it logs a problem instead.
        """
        if "+" in output.sensor or "#" in output.sensor:
            self.note("connector.problem", output.sensor, "A topic cannot hold + or #.")
            return
        topic = f"{self._settings.topic}/{output.sensor}/{leaf}"
        await broker.publish(topic, output.model_dump_json(), qos)

    async def _go_offline(self, broker: BrokerClient) -> None:
        """Publishes bad estimates and the offline status, and logs any messages left unread.

        A clean disconnect does not trigger the MQTT will, so the status has to be sent here.
        """
        if unread := broker.overflow + len(broker.messages):
            message = "Messages were left unread. The broker sends those of QoS 1 and 2 again."
            self.note_for_each_sensor("connector.unread", message, count=unread)
        with suppress(aiomqtt.MqttError, TimeoutError):
            async with asyncio.timeout(SHUTDOWN_SECONDS):
                if self.election.lease_valid:
                    for bad in self.bad_outputs(Code.STOPPED, "The connector is offline.").values():
                        await self._publish(broker, "current", bad, qos=0)
                await broker.publish(
                    self._status_topic, self._status_payload("offline"), 1, retain=True
                )

    def _status_payload(self, state: str, **more: str) -> bytes:
        """Returns the JSON payload of a status message: the state, this replica and `more`."""
        return json.dumps({"state": state, "replica": self.election.replica, **more}).encode()
