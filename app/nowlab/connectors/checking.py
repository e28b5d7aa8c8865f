"""`nowlab connect --check`: tries each connector once, and stores and sends nothing."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Any

from nowlab.connectors.base import CheckLine, Connector, explain
from nowlab.connectors.runner import ConnectorFactory
from nowlab.services.context import ServiceContext
from nowlab.services.gateways.events import EventIngest
from nowlab.services.incidents import Incidents
from nowlab_storage.db.database import Database


class _FoundProblems(Incidents):
    """Keeps what a connector would enter in the audit log."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def note(
        self, actor: str, action: str, sensor: str | None, message: str, *_: Any, **__: Any
    ) -> None:
        """Keeps the incident's message in `messages`, instead of logging it."""
        self.messages.append(message)


def check_all(
    factories: Sequence[ConnectorFactory],
    database: Database,
    show: Callable[[str], None],
) -> int:
    """Checks each connector, passes each line of findings to `show`, and counts the problems.

    Returns that count. Incidents that a connector records during its check count as problems.
    """
    logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # it may quote requests
    context, problems = ServiceContext(database), 0
    context.incidents = noted = _FoundProblems()
    ingest = EventIngest(context)
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        for factory in factories:
            connector = factory(ingest)
            show(connector.label)
            lines = runner.run(_findings(connector))
            lines += [CheckLine(message, ok=False) for message in noted.messages]
            noted.messages.clear()
            for line in lines:
                show(f"  {line.text}" if line.ok else f"  Problem: {line.text}")
            problems += sum(not line.ok for line in lines)
    return problems


async def _findings(connector: Connector) -> list[CheckLine]:
    """Runs a connector's check and returns its lines. An exception becomes a last, failed line."""
    lines = []
    try:
        async for line in connector.check():
            lines.append(line)
    except Exception as error:  # the libraries raise all kinds
        lines.append(CheckLine(explain(error), ok=False))
    return lines
