"""Splits many operations of one OPC UA service into requests that the server allows."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from asyncua import ua
from asyncua.ua.status_codes import StatusCodes
from asyncua.ua.uaerrors import UaStatusCodeError

MOST_OPERATIONS = 200  # in one request, so that it is small and soon answered

Outcome = TypeVar("Outcome")


class OperationLimit:
    """Keeps requests within the size that the server states (OPC UA Part 5) or shows by refusing.

    `check` raises if the session has ended. While it lives, a failure belongs to some nodes only.
    """

    def __init__(self, stated: object, check: Callable[[], Awaitable[None]]) -> None:
        allowed = stated if isinstance(stated, int) and stated > 0 else MOST_OPERATIONS
        self._size = min(allowed, MOST_OPERATIONS)
        self._check = check

    async def send(
        self,
        request: Callable[[Sequence[ua.NodeId]], Awaitable[Sequence[Outcome]]],
        nodes: Sequence[ua.NodeId],
    ) -> list[Outcome | ua.StatusCode]:
        """Calls `request` on the nodes in portions, and returns each node's outcome or error.

        A refused portion is resent in halves. If it was refused as too large, later portions stay
        smaller too.
        """
        outcomes: list[Outcome | ua.StatusCode] = []
        while some := nodes[len(outcomes) : len(outcomes) + self._size]:
            try:
                outcomes += [one for _, one in zip(some, await request(some), strict=True)]
            except (UaStatusCodeError, TimeoutError) as error:
                code = StatusCodes.BadTimeout if isinstance(error, TimeoutError) else error.code
                half = (len(some) + 1) // 2
                if len(some) == 1 or code == StatusCodes.BadTimeout:  # each half would wait again
                    await self._check()
                    outcomes += [ua.StatusCode(ua.UInt32(code))] * len(some)
                elif code == StatusCodes.BadTooManyOperations:
                    self._size = min(self._size, half)
                else:
                    outcomes += await self.send(request, some[:half])
                    outcomes += await self.send(request, some[half:])
        return outcomes
