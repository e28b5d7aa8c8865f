"""Runs the connectors of a settings file."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from nowlab.connectors.link import Link
from nowlab.connectors.settings import MqttSettings, OpcUaSettings, read_settings
from nowlab.connectors.tasks import Lane, pause, together
from nowlab.errors import InvalidError
from nowlab.services.context import ServiceContext
from nowlab.services.gateways.events import EventIngest
from nowlab_storage.db.database import Database, StorageUnavailableError

log = logging.getLogger(__name__)

FLUSH_SECONDS = 0.5
Plan = Callable[[EventIngest], Link]


def prepare(path: Path) -> list[Plan]:
    """Check all that can be checked without a connection: settings, extras and certificates."""
    settings = read_settings(path)
    return [*map(_plan_opcua, settings.opcua), *map(_plan_mqtt, settings.mqtt)]


def run(plans: list[Plan], database: Database, stop: threading.Event) -> None:
    """Blocks until `stop` is set."""
    # asyncua logs a traceback for each failed attempt, and may quote requests. Links report.
    logging.getLogger("asyncua").setLevel(logging.CRITICAL)
    ingest = EventIngest(ServiceContext(database))
    # Windows' default loop cannot watch the MQTT client's socket.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(together(_report(ingest), _until(stop), *(plan(ingest).run() for plan in plans)))
    try:
        ingest.incidents.flush(everything=True)
    except StorageUnavailableError as error:
        log.warning("The last incidents are in this log only; the database is away: %s", error)


def _plan_opcua(settings: OpcUaSettings) -> Plan:
    try:
        from nowlab.connectors.opcua import OpcUaLink
        from nowlab.connectors.opcua_session import Credentials
    except ModuleNotFoundError as error:
        raise InvalidError(f"{error}. Install nowlab with the extra [opcua].") from None
    return partial(OpcUaLink, settings, Credentials.load(settings))


def _plan_mqtt(settings: MqttSettings) -> Plan:
    try:
        from nowlab.connectors.mqtt import MqttLink
        from nowlab.connectors.mqtt_session import tls_context
    except ModuleNotFoundError as error:
        raise InvalidError(f"{error}. Install nowlab with the extra [mqtt].") from None
    return partial(MqttLink, settings, tls_context(settings))


async def _report(ingest: EventIngest) -> None:
    lane = Lane("incidents")
    while True:
        await pause(FLUSH_SECONDS)
        with suppress(StorageUnavailableError):
            await lane.run(ingest.incidents.flush)


async def _until(stop: threading.Event) -> None:
    while not stop.is_set():
        await pause(0.1)
