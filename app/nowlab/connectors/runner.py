"""Runs the connectors of a settings file."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from nowlab.connectors.base import Connector
from nowlab.connectors.health import HealthReporter
from nowlab.connectors.pi.settings import PiSettings
from nowlab.connectors.settings import (
    MqttSettings,
    NotifySettings,
    OpcUaSettings,
    SparkplugSettings,
    read_settings,
)
from nowlab.connectors.sql.settings import SqlSettings
from nowlab.connectors.tasks import SerialExecutor, pause, run_until_one_ends
from nowlab.connectors.tls import verifying_context
from nowlab.errors import InvalidError
from nowlab.runtime.cpu_features import require_polars
from nowlab.services.context import ServiceContext
from nowlab.services.gateways.events import EventIngest
from nowlab_storage.db.database import Database, StorageUnavailableError

log = logging.getLogger(__name__)

FLUSH_SECONDS = 0.5
ConnectorFactory = Callable[[EventIngest], Connector]


def prepare(path: Path) -> list[ConnectorFactory]:
    """Checks the settings file, extras and certificates, and returns a factory per connector."""
    settings = read_settings(path)
    return [
        *map(_opcua_factory, settings.opcua),
        *map(_sql_factory, settings.sql),
        *map(_pi_factory, settings.pi),
        *map(_mqtt_factory, settings.mqtt),
        *(factory for one in settings.sparkplug for factory in _sparkplug_factories(one)),
        *_notifier_factories(settings.notify),
    ]


def run(
    factories: list[ConnectorFactory], database: Database, stop: threading.Event, file: str = ""
) -> None:
    """Builds a connector from each factory, and runs them all until `stop` is set.

    `file` is the settings file's path. The stored states of stopped connectors that were removed
    from that file are deleted.
    """
    # asyncua logs a traceback for each failed attempt, and may quote requests. We log our own.
    logging.getLogger("asyncua").setLevel(logging.CRITICAL)
    ingest = EventIngest(ServiceContext(database))
    connectors = [factory(ingest) for factory in factories]
    reporter = HealthReporter(database, file, [one.health for one in connectors])
    # Windows' default loop cannot watch the MQTT client's socket.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(
            run_until_one_ends(
                _flush_incidents(ingest),
                _wait_for_stop(stop),
                reporter.keep_reporting(),
                *(one.run() for one in connectors),
            )
        )
    try:
        ingest.incidents.flush(everything=True)
        reporter.report_stop()
    except StorageUnavailableError as error:
        log.warning("The last incidents are in this log only; the database is away: %s", error)


@contextmanager
def _advising_extra(extra: str) -> Iterator[None]:
    """Turns a failed import in the block into advice to install this extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InvalidError(f"{error}. Install nowlab with the extra [{extra}].") from None


def _opcua_factory(settings: OpcUaSettings) -> ConnectorFactory:
    with _advising_extra("opcua"):
        from nowlab.connectors.opcua.connector import OpcUaConnector
        from nowlab.connectors.opcua.session import Credentials
    return partial(OpcUaConnector, settings, Credentials.load(settings))


def _sql_factory(settings: SqlSettings) -> ConnectorFactory:
    require_polars()
    from nowlab.connectors.sql.connector import SqlConnector
    from nowlab.connectors.sql.database import SqlDatabase

    return partial(SqlConnector, settings, SqlDatabase(settings))


def _pi_factory(settings: PiSettings) -> ConnectorFactory:
    require_polars()
    from nowlab.connectors.pi.connector import PiConnector

    return partial(PiConnector, settings, verifying_context(settings, settings.ca_file))


def _mqtt_factory(settings: MqttSettings) -> ConnectorFactory:
    with _advising_extra("mqtt"):
        from nowlab.connectors.mqtt import MqttConnector
        from nowlab.connectors.mqtt_session import tls_context
    return partial(MqttConnector, settings, tls_context(settings))


def _sparkplug_factories(settings: SparkplugSettings) -> Iterator[ConnectorFactory]:
    """Yields a factory for the Sparkplug source and one for the publisher, if each is set up.

    The two connectors have a session and a lease each.
    """
    with _advising_extra("mqtt"):
        from nowlab.connectors.mqtt_session import tls_context
        from nowlab.connectors.sparkplug.publisher import SparkplugPublisher
        from nowlab.connectors.sparkplug.source import SparkplugSource
    if settings.sources:
        yield partial(SparkplugSource, settings, tls_context(settings))
    if settings.publish_as is not None:
        yield partial(SparkplugPublisher, settings, tls_context(settings))


def _notifier_factories(tables: list[NotifySettings]) -> Iterator[ConnectorFactory]:
    """Yields a factory for each [[notify]] table. The notifiers share one survey of the site."""
    if tables:  # Apprise is slow to import
        from nowlab.connectors.notify import Lookout, Notifier
        from nowlab.connectors.receiver import Receiver

        lookout = Lookout()
        yield from (partial(Notifier, one, Receiver(one), lookout) for one in tables)


async def _flush_incidents(ingest: EventIngest) -> None:
    """Writes pending incidents to the audit log every FLUSH_SECONDS, for ever."""
    executor = SerialExecutor("incidents")
    while True:
        await pause(FLUSH_SECONDS)
        with suppress(StorageUnavailableError):
            await executor.run(ingest.incidents.flush)


async def _wait_for_stop(stop: threading.Event) -> None:
    """Waits until `stop` is set."""
    while not stop.is_set():
        await pause(0.1)
