"""The Sparkplug source: a host application that samples the metrics of edge nodes."""

import math
import secrets
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from nowlab.connectors import buffer
from nowlab.connectors.base import CheckLine, ExclusiveConnector
from nowlab.connectors.mqtt_session import BrokerClient, try_topics
from nowlab.connectors.sampling import SamplingConnector
from nowlab.connectors.settings import SparkplugSettings
from nowlab.connectors.sparkplug.edge_node import KINDS, EdgeNode
from nowlab.connectors.sparkplug.host_state import HostState
from nowlab.connectors.sparkplug.inputs import NodeInputs
from nowlab.connectors.sparkplug.messages import REBIRTH, Metric, Topic, encode
from nowlab.connectors.sparkplug.schema import DataType
from nowlab.connectors.tasks import pause, run_until_one_ends
from nowlab.messages.events import TagEvent
from nowlab.services.gateways.events import EventIngest
from nowlab.services.gateways.routing import Directory
from nowlab_storage.clock import latest_on_time, now
from nowlab_storage.db.database import StorageUnavailableError

POLL_SECONDS = 0.1
SETTINGS_SECONDS = 1.0  # between reads of the sensors' settings
SETTLE_SECONDS = 5  # after a change, for births to come before something is called missing
FIRST_REBIRTH_SECONDS = 5
LAST_REBIRTH_SECONDS = 60


class RebirthLimit:
    """Limits how often a node is asked for a rebirth, which is costly for it and every host."""

    def __init__(self) -> None:
        self._asked, self._wait = -math.inf, 0.0

    def allows(self, clock: float) -> bool:
        """Returns whether a rebirth may be requested now, and if so counts the request as made.

        The wait doubles with each request up to LAST_REBIRTH_SECONDS, and resets after a lull.
        """
        if (since := clock - self._asked) < self._wait:
            return False
        longer = min(2 * self._wait, LAST_REBIRTH_SECONDS)
        self._wait = FIRST_REBIRTH_SECONDS if since > 2 * LAST_REBIRTH_SECONDS else longer
        self._asked = clock
        return True


class SparkplugSource(SamplingConnector, ExclusiveConnector):
    """Follows the metrics of Sparkplug edge nodes, and stores a sample of them each interval.

    Nodes report only changes, so a value is current for as long as its node's session lives. Only
    the leader connects, since replicas share one host id and so one will.
    """

    def __init__(
        self, settings: SparkplugSettings, tls: ssl.SSLContext | None, ingest: EventIngest
    ) -> None:
        super().__init__(ingest, settings, settings.sensors or (), settings.sensors)
        self._settings, self._tls = settings, tls
        self._client_id = f"{settings.client_id or 'nowlab'}-{secrets.token_hex(4)}"
        self._limits = {node: RebirthLimit() for node in settings.sources}
        self._directory = Directory((), ())
        self._inputs: dict[str, NodeInputs] = {}
        self._history: list[TagEvent] = []  # until the next sample

    async def lead(self) -> None:
        """Connects as a host, and samples the nodes until an error or another replica leads.

        After an error each metric gets a bad reading. On leaving, the host is published offline.
        """
        self._inputs = {
            id: NodeInputs(EdgeNode(id, partial(self._note_for_node, id)), self._settings)
            for id in self._limits
        }
        await self._read_settings()
        state = HostState(self._settings.own_host_id)
        async with BrokerClient(self._settings, self._tls, self._client_id, state.will) as broker:
            try:
                for problem in await broker.subscribe_to([*self._topics(), state.topic]):
                    self.note_for_each_sensor("connector.problem", problem)
                await state.announce(broker)
                self.close_gap()
                jobs = self._receive(broker, state), self._watch(broker), self._refresh_inputs()
                await run_until_one_ends(*jobs, self._sample(), self.election.lost())
            except Exception:
                ended = now()
                self.add([one for node in self._inputs.values() for one in node.ending(ended)])
                raise
            finally:
                self._queue_historical(now())
                await state.withdraw(broker, succeeded=not self.election.lease_valid)

    async def check(self) -> AsyncIterator[CheckLine]:
        """Yields whether the nodes' topics can be subscribed to, and what would be published."""
        state = HostState(self._settings.own_host_id)
        async for line in try_topics(self._settings, self._tls, [*self._topics(), state.topic]):
            yield line
        yield CheckLine(f"It would publish {state.topic}.")
        for node in self._limits:
            yield CheckLine(f"It would ask for a rebirth on {Topic(node, 'NCMD')}.")

    def _topics(self) -> list[str]:
        """Returns the topic filters for the births, data and deaths of the nodes and devices."""
        return [
            str(Topic(node, kind, "+" if kind.startswith("D") else ""))
            for node in self._limits
            for kind in KINDS
        ]

    async def _read_settings(self) -> None:
        """Reloads the directory that says which tags the assets and sensors read."""
        self._directory = await self.reads.run(self.ingest.router.directory)

    async def _receive(self, broker: BrokerClient, state: HostState) -> None:
        """Passes each incoming message to its edge node, or to `state` if it is a STATE message.

        Retained messages of nodes are ignored. Raises if the inbox has overflowed.
        """
        async for message in broker.messages:
            broker.require_room()
            if message.topic.value == state.topic:
                await state.answer(broker, message)
            elif not message.retain:  # it may be from a session that has long ended
                topic = Topic.parse(message.topic.value)
                inputs = self._inputs[topic.node]
                inputs.node.receive(topic, message.payload, time.monotonic())
                if inputs.node.past:
                    self._buffer_historical(inputs)
            await pause(0)

    def _buffer_historical(self, inputs: NodeInputs) -> None:
        """Buffers a node's historical values until the next sample.

        Values that have no time, or find no room, are logged as dropped.
        """
        inputs.follow(self._directory)
        past = inputs.take_past()
        dated = [event for event in past if event.time]
        room = buffer.MAX_EVENTS - len(self._history)
        self._history += dated[:room]
        self.note_dropped(len(past) - len(dated), "historical values had no time")
        self.note_dropped(len(dated[room:]), "too many historical values came in one interval")

    async def _watch(self, broker: BrokerClient) -> None:
        """Keeps checking the nodes' timeouts, logging lost history, and asking for rebirths."""
        while True:
            for node in (inputs.node for inputs in self._inputs.values()):
                node.expire(clock := time.monotonic())
                lost, node.lost_past = node.lost_past, 0
                self.note_dropped(lost, f"historical values of {node.id} came without a birth")
                if node.wants_birth:
                    await self._ask_for_birth(broker, node, clock)
            await pause(POLL_SECONDS)

    async def _ask_for_birth(self, broker: BrokerClient, node: EdgeNode, clock: float) -> None:
        """Sends the node a rebirth command, unless the last one was too recent."""
        if self._limits[node.id].allows(clock):
            request = encode([Metric(REBIRTH, DataType.BOOLEAN, True)])
            await broker.publish(str(Topic(node.id, "NCMD")), request)

    async def _refresh_inputs(self) -> None:
        """Rereads the sensors' settings, and logs the problems of each node's inputs.

        It logs them only once the node's set of metrics has not changed for SETTLE_SECONDS.
        """
        changed: dict[str, tuple[int, float]] = {}
        while True:
            with suppress(StorageUnavailableError):
                await self._read_settings()
            for id, inputs in self._inputs.items():
                inputs.follow(self._directory)
                self.served |= inputs.sensors
                if id not in changed or changed[id][0] != inputs.node.changes:
                    changed[id] = inputs.node.changes, time.monotonic()
                if time.monotonic() > changed[id][1] + SETTLE_SECONDS:
                    for sensors, message in inputs.problems():
                        self.note_for(sensors, "connector.problem", message)
            self.served &= self._directory.sensors.keys()
            await pause(min(self.interval, SETTINGS_SECONDS))

    def _note_for_node(self, node: str, action: str, message: str) -> None:
        """Records an incident for the sensors that an edge node feeds."""
        self.note_for(self._inputs[node].sensors, action, message)

    async def _sample(self) -> None:
        """Queues a sample of all nodes at each tick, and then the historical values before it.

        In that order, no historical value is carried forward as if it were the present reading.
        """
        async for tick in self.ticks():
            sample = []
            for inputs in self._inputs.values():
                inputs.node.expire(time.monotonic())
                inputs.follow(self._directory)
                sample += inputs.sample(tick, self.hold)
            self.add(sample)
            self._queue_historical(tick)

    def _queue_historical(self, before: int) -> None:
        """Queues the buffered historical values that are older than `before` to be stored.

        Values dated too far in the future are queued too, and the rest stay buffered.
        """
        waiting = range(before, latest_on_time() + 1)
        self.add_past([event for event in self._history if event.time not in waiting])
        self._history = [event for event in self._history if event.time in waiting]
