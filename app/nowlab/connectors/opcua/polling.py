"""Polls nodes, so that one which gets no answer holds up no other sensor."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping

from asyncua import ua
from asyncua.ua.status_codes import StatusCodes

from nowlab.connectors.opcua.session import OpcUaSession
from nowlab.connectors.opcua.values import status_code

RETRY_SECONDS = 1  # how much longer a sample waits for the nodes that shared an unanswered request

Sensors = frozenset[str]
Values = dict[ua.NodeId, ua.DataValue]


class NodePolling:
    """Reads all nodes together, and retries unanswered ones in the background, sensor by sensor."""

    def __init__(self, session: OpcUaSession) -> None:
        self._session = session
        self._unanswered: Values = {}
        self._retries: dict[Sensors, asyncio.Task[Values]] = {}

    async def read(self, nodes: Mapping[ua.NodeId, Sensors]) -> Values:
        """Returns the nodes' values, with the status BadTimeout for nodes that get no answer.

        Unanswered nodes are retried in the background, grouped by the sensors that read them.
        """
        self._take_retries()
        found = await self._read([one for one in nodes if one not in self._unanswered])
        failed = {one: data for one, data in found.items() if _timed_out(data)}
        self._unanswered = {one: d for one, d in self._unanswered.items() if one in nodes} | failed
        groups: dict[Sensors, list[ua.NodeId]] = defaultdict(list)
        for one in self._unanswered:
            groups[nodes[one]].append(one)
        for sensors in groups.keys() - self._retries.keys():
            self._retries[sensors] = asyncio.create_task(self._read(groups[sensors]))
        if failed:
            await asyncio.wait(self._retries.values(), timeout=RETRY_SECONDS)
            found |= self._take_retries()
        return found | self._unanswered

    async def close(self) -> None:
        """Cancels the background retries, and waits for them to end."""
        for task in self._retries.values():
            task.cancel()
        await asyncio.gather(*self._retries.values(), return_exceptions=True)

    async def _read(self, nodes: list[ua.NodeId]) -> Values:
        return dict(zip(nodes, await self._session.read(nodes), strict=True))

    def _take_retries(self) -> Values:
        """Returns the values that finished retries have read, and stops retrying those nodes."""
        answered: Values = {}
        for sensors in [one for one, task in self._retries.items() if task.done()]:
            found = self._retries.pop(sensors).result()
            answered |= {one: data for one, data in found.items() if not _timed_out(data)}
        for one in answered:
            self._unanswered.pop(one, None)
        return answered


def _timed_out(data: ua.DataValue) -> bool:
    return status_code(data) == StatusCodes.BadTimeout
