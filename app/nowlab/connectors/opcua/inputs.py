"""Keeps the present reading of each input node, by a subscription where the server allows."""

import time
from collections import ChainMap
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress

from asyncua import ua
from asyncua.common.node import Node
from asyncua.common.subscription import DataChangeNotif, Subscription
from asyncua.ua.status_codes import StatusCodes
from asyncua.ua.uaerrors import UaError, UaStatusCodeError

from nowlab.connectors.opcua.polling import NodePolling
from nowlab.connectors.opcua.session import OpcUaSession
from nowlab.connectors.opcua.states import state_names
from nowlab.connectors.opcua.values import Reading, reading_of, status_code

KEEP_ALIVE_SECONDS = 3
SILENT_KEEP_ALIVES = 1.5
LIFETIME_KEEP_ALIVES = 10
LATE_SECONDS = 3  # for a keep-alive that a busy server or network holds up
PASSING_SECONDS = 30  # an instrument's fault is reported once it has lasted this long


class InputSubscription:
    """Holds the latest value of each subscribed node.

    The server reports every change, so a value stays current while the subscription is alive. Its
    keep-alives show that, at a pace that the server decides (OPC UA Part 4, CreateSubscription).
    A node that it will not monitor, as when its quota is used up, is read for each sample.
    """

    def __init__(self, session: OpcUaSession) -> None:
        self._session = session
        self._polling = NodePolling(session)
        self._sensors: dict[ua.NodeId, frozenset[str]] = {}  # that read each node
        self._subscription: Subscription | None = None
        self._opened = 0.0
        self._keep_alive = 0.0  # seconds, as granted
        self._ids: dict[str, ua.NodeId] = {}
        self._handles: dict[ua.NodeId, int] = {}
        self._refused: dict[ua.NodeId, int] = {}  # the status of each one's value at the time
        self._values: dict[ua.NodeId, ua.DataValue] = {}
        # Kept apart: the server reports changes against what it has published, not what was read.
        self._read: dict[ua.NodeId, ua.DataValue] = {}
        self._present = ChainMap(self._read, self._values)
        self._states: dict[str, dict[int, str]] = {}  # of the nodes that feed a category
        self._named: dict[str, float] = {}  # the value that each had when its states were read
        self._faulty_since: dict[str, float] = {}
        self._ended: str | None = None

    async def open(self, interval: float) -> None:
        """Creates the subscription, with reports twice per `interval` and at least each second.

        If the server refuses, there is no subscription, and every node is polled.
        """
        # Not by the client's `create_subscription`. That answers a revised interval by asking for
        # rare keep-alives, and replaces a subscription that is slower than it was asked to be.
        asked = ua.CreateSubscriptionParameters()
        _set_publishing_interval(asked, 1000 * min(interval / 2, 1.0))
        subscription = Subscription(self._session.client.uaclient.session, asked, self)
        try:
            created = await subscription.init()
        except UaStatusCodeError:  # other clients may have all that it allows
            return
        self._subscription = subscription
        self._keep_alive = _keep_alive_seconds(created)
        if created.RevisedPublishingInterval > asked.RequestedPublishingInterval:
            change = ua.ModifySubscriptionParameters(SubscriptionId=created.SubscriptionId)
            _set_publishing_interval(change, created.RevisedPublishingInterval)
            with suppress(UaStatusCodeError):  # a small server may lack the service
                self._keep_alive = _keep_alive_seconds(await subscription.update(change))
        self._opened = time.monotonic()

    async def close(self) -> None:
        """Cancels the retries of polled nodes. The subscription ends with the session."""
        await self._polling.close()

    def datachange_notification(self, node: Node, val: object, data: DataChangeNotif) -> None:
        """Stores a node's new value. The OPC UA client calls this when the server reports one."""
        self._values[node.nodeid] = data.monitored_item.Value

    def status_change_notification(self, status: ua.StatusChangeNotification) -> None:
        """Records that the subscription has ended, with the server's status, so `check` raises."""
        self._ended = status.Status.name

    def reading(self, node: str) -> Reading:
        """Returns the node's latest reading.

        For a category node, it is blank until the state name of its number has been looked up.
        """
        return Reading() if self._lacks_name(node) else self._reading(node)

    def _lacks_name(self, node: str) -> bool:
        """Says whether a category node holds an integer whose state name is yet to be looked up."""
        if node not in self._states:
            return False
        number = self._reading(node).value
        return number.is_integer() and self._named.get(node) != number

    def _reading(self, node: str) -> Reading:
        """Returns the node's latest reading, polled or else reported, or a blank if it has none."""
        found = self._present.get(self._ids[node]) if node in self._ids else None
        return Reading() if found is None else reading_of(found, self._states.get(node))

    def faults(self) -> dict[str, str]:
        """Returns why each faulty node has no reading, and records since when it has been faulty.

        An instrument's fault is left out until it has lasted PASSING_SECONDS.
        """
        present, since, faults = time.monotonic(), {}, {}
        for node in self._ids:
            if (one := self.reading(node)).fault:
                since[node] = self._faulty_since.get(node, present)
                if not one.passing or present >= since[node] + PASSING_SECONDS:
                    faults[node] = one.fault
        self._faulty_since = since
        return faults

    async def check(self) -> None:
        """Raises if the server or the subscription has ended."""
        await self._session.check()
        if (
            self._ended
            or self._seconds_silent() > SILENT_KEEP_ALIVES * self._keep_alive + LATE_SECONDS
        ):
            raise ConnectionError(f"the subscription ended ({self._ended or 'it fell silent'})")

    async def refresh(self) -> None:
        """Polls the unmonitored nodes, or all nodes if the subscription has been silent.

        It also reads any state names that are due, and raises if the subscription has ended.
        """
        await self.check()
        silent = self._seconds_silent() > SILENT_KEEP_ALIVES * KEEP_ALIVE_SECONDS
        node_ids = [*self._refused, *(self._handles if silent else ())]
        read = await self._polling.read({one: self._sensors[one] for one in node_ids})
        self._read.clear()
        self._read.update(read)
        await self._read_state_names()

    async def _read_state_names(self) -> None:
        """Reads a category's state names again when its value changes, as they may change too."""
        for node in list(self._states):
            if self._lacks_name(node):
                number = self._reading(node).value
                with suppress(TimeoutError):  # it has no reading, and the next sample tries again
                    names = await state_names(self._session.client, self._ids[node])
                    self._states[node], self._named[node] = names, number

    def _seconds_silent(self) -> float:
        """Returns the seconds since the subscription last published or opened, or 0 without one."""
        if self._subscription is None:
            return 0.0
        return time.monotonic() - max(self._subscription.last_publish_at or 0.0, self._opened)

    async def follow(self, nodes: Mapping[str, Set[str]], categories: Set[str]) -> dict[str, str]:
        """Subscribes to exactly these nodes, and returns the error of each invalid node id.

        `nodes` maps each node to the sensors that read it. `categories` are the nodes whose numbers
        are to be translated into state names.
        """
        refusals, ids = {}, {}
        for node in nodes:
            try:
                ids[node] = await self._session.node_id(node)
            except UaError as error:
                refusals[node] = str(error)
        self._ids = ids
        self._sensors |= {node_id: frozenset(nodes[node]) for node, node_id in ids.items()}
        self._states = {node: self._states.get(node, {}) for node in categories}
        self._named = {node: self._named[node] for node in categories & self._named.keys()}
        wanted = set(ids.values())
        for node_id in [one for one in self._handles if one not in wanted or self._is_deleted(one)]:
            await self._unsubscribe(node_id)
        # A change of status may mean that the node has been made, or opened to this user.
        self._refused = {
            one: code
            for one, code in self._refused.items()
            if one in wanted and (one not in self._read or status_code(self._read[one]) == code)
        }
        await self._subscribe(list(wanted - self._handles.keys() - self._refused.keys()))
        return refusals

    def _is_deleted(self, node_id: ua.NodeId) -> bool:
        """Says whether the server reports the node as deleted.

        If the node is made again, it needs a new monitored item.
        """
        found = self._values.get(node_id)
        return found is not None and status_code(found) == StatusCodes.BadNodeIdUnknown

    async def _unsubscribe(self, node_id: ua.NodeId) -> None:
        """Stops monitoring a node and forgets its value, even if the server's request fails."""
        assert self._subscription is not None
        with suppress(UaStatusCodeError, TimeoutError):  # the item may have gone with its node
            await self._subscription.unsubscribe(self._handles.pop(node_id))
        self._values.pop(node_id, None)

    async def _subscribe(self, node_ids: list[ua.NodeId]) -> None:
        """Monitors the nodes and reads their first values. Refused nodes are marked for polling."""
        handles = await self._session.monitoring.send(self._monitor, node_ids)
        # The first notifications may come only after the next sample.
        firsts = await self._session.read(node_ids)
        for node_id, handle, first in zip(node_ids, handles, firsts, strict=True):
            if isinstance(handle, int):
                self._handles[node_id] = handle
                self._values.setdefault(node_id, first)
            else:
                self._refused[node_id], self._read[node_id] = status_code(first), first

    async def _monitor(self, node_ids: Sequence[ua.NodeId]) -> Sequence[int | ua.StatusCode | None]:
        """Asks the server to monitor the nodes, and returns a handle or an error status for each.

        With no subscription, it returns None for each node.
        """
        if self._subscription is None:
            return [None] * len(node_ids)
        return await self._subscription.subscribe_data_change(
            [self._session.client.get_node(one) for one in node_ids],
            queuesize=1,
            sampling_interval=self._subscription.parameters.RequestedPublishingInterval,
        )


def _set_publishing_interval(
    request: ua.CreateSubscriptionParameters | ua.ModifySubscriptionParameters, milliseconds: float
) -> None:
    """Asks for this publishing interval, and for keep-alives about KEEP_ALIVE_SECONDS apart."""
    count = max(int(1000 * KEEP_ALIVE_SECONDS / milliseconds), 1)
    request.RequestedPublishingInterval = ua.Double(milliseconds)
    request.RequestedMaxKeepAliveCount = ua.UInt32(count)
    request.RequestedLifetimeCount = ua.UInt32(LIFETIME_KEEP_ALIVES * count)


def _keep_alive_seconds(
    granted: ua.CreateSubscriptionResult | ua.ModifySubscriptionResult,
) -> float:
    """Returns the seconds between the keep-alives that the server has granted."""
    count = max(int(granted.RevisedMaxKeepAliveCount), 1)
    return count * float(granted.RevisedPublishingInterval) / 1000
