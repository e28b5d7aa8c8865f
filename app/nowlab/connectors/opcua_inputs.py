"""The present reading of each input node, kept by a subscription."""

import math
from collections.abc import Set

from asyncua import ua
from asyncua.common.node import Node
from asyncua.common.subscription import DataChangeNotif, Subscription
from asyncua.ua.status_codes import StatusCodes
from asyncua.ua.uaerrors import UaError, UaStatusCodeError

from nowlab.connectors.opcua_session import OpcUaSession
from nowlab.connectors.quality import is_good
from nowlab.messages.base import as_reading

NODES_A_REQUEST = 200  # servers limit it
KEEP_ALIVE_SECONDS = 3
SILENT_KEEP_ALIVES = 1.5


class InputSubscription:
    """The latest value of each subscribed node.

    The server reports every change, so a value stays current while the subscription is alive.
    """

    def __init__(self, session: OpcUaSession) -> None:
        self._session = session
        self._subscription: Subscription
        self._subscription_id: int | None = None
        self._ids: dict[str, ua.NodeId] = {}
        self._handles: dict[ua.NodeId, int] = {}
        self._values: dict[ua.NodeId, ua.DataValue] = {}
        self._ended: str | None = None

    async def open(self, interval: float) -> None:
        period = min(interval / 2, 1.0)
        keep_alive = math.ceil(KEEP_ALIVE_SECONDS / period)
        parameters = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=ua.Double(1000 * period),
            RequestedMaxKeepAliveCount=ua.UInt32(keep_alive),
            RequestedLifetimeCount=ua.UInt32(10 * keep_alive),
        )
        self._subscription = await self._session.client.create_subscription(parameters, self)
        self._subscription_id = self._subscription.subscription_id

    def datachange_notification(self, node: Node, val: object, data: DataChangeNotif) -> None:
        self._values[node.nodeid] = data.monitored_item.Value

    def status_change_notification(self, status: ua.StatusChangeNotification) -> None:
        self._ended = status.Status.name

    def reading(self, node: str) -> float:
        found = self._values.get(self._ids[node]) if node in self._ids else None
        if found is None or found.Value is None or not is_good(_code(found), "opcua"):
            return math.nan
        return as_reading(found.Value.Value)

    async def check(self) -> None:
        """Raises unless the readings are current."""
        await self._session.check()
        # asyncua makes a silent subscription anew, which hides the silence but changes the id.
        remade = self._subscription.subscription_id != self._subscription_id
        if self._ended or remade or self._subscription.is_stale(SILENT_KEEP_ALIVES):
            raise ConnectionError(f"the subscription ended ({self._ended or 'it fell silent'})")

    async def follow(self, nodes: Set[str]) -> dict[str, str]:
        """Subscribe to these nodes and no others. Returns why the server refuses some."""
        refusals, ids = {}, {}
        for node in nodes:
            try:
                ids[node] = await self._session.node_id(node)
            except UaError as error:
                refusals[node] = str(error)
        self._ids = ids
        wanted = set(ids.values())
        for node_id in [one for one in self._handles if one not in wanted or self._vanished(one)]:
            await self._unsubscribe(node_id)
        new = list(wanted - self._handles.keys())
        refused: dict[ua.NodeId, str] = {}
        for start in range(0, len(new), NODES_A_REQUEST):
            refused |= await self._subscribe(new[start : start + NODES_A_REQUEST])
        return refusals | {node: refused[one] for node, one in ids.items() if one in refused}

    def _vanished(self, node_id: ua.NodeId) -> bool:
        """A node that is deleted and made again needs a new monitored item."""
        found = self._values.get(node_id)
        return found is not None and _code(found) == StatusCodes.BadNodeIdUnknown

    async def _unsubscribe(self, node_id: ua.NodeId) -> None:
        try:
            await self._subscription.unsubscribe(self._handles.pop(node_id))
        except UaStatusCodeError as error:
            if error.code != StatusCodes.BadMonitoredItemIdInvalid:  # it went with its node
                raise
        self._values.pop(node_id, None)

    async def _subscribe(self, node_ids: list[ua.NodeId]) -> dict[ua.NodeId, str]:
        client, refused = self._session.client, {}
        nodes = [client.get_node(node_id) for node_id in node_ids]
        handles = await self._subscription.subscribe_data_change(
            nodes,
            queuesize=1,
            sampling_interval=self._subscription.parameters.RequestedPublishingInterval,
        )
        # The first notifications may come only after the next sample.
        firsts = await client.read_attributes(nodes)
        for node_id, handle, first in zip(node_ids, handles, firsts, strict=True):
            if isinstance(handle, ua.StatusCode):
                refused[node_id] = handle.name
            else:
                self._handles[node_id] = handle
                self._values.setdefault(node_id, first)
        return refused


def _code(value: ua.DataValue) -> int:
    """A server may leave out a status that is Good."""
    return 0 if value.StatusCode is None else int(value.StatusCode.value)
