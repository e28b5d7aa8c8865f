"""The SQL connector: a source for each query of its settings."""

from collections import Counter

from nowlab.connectors.polling import PollingConnector
from nowlab.connectors.sql.database import SqlDatabase
from nowlab.connectors.sql.readings import SqlReadings
from nowlab.connectors.sql.results import SqlResults
from nowlab.connectors.sql.settings import SqlSettings
from nowlab.services.gateways.events import EventIngest


class SqlConnector(PollingConnector):
    def __init__(self, settings: SqlSettings, database: SqlDatabase, ingest: EventIngest) -> None:
        counts: Counter[str | None] = Counter()

        def numbered(sensor: str | None) -> str:
            counts[sensor] += 1
            return settings.label + (f" ({counts[sensor]})" if counts[sensor] > 1 else "")

        readings = [
            SqlReadings(database, settings, one, numbered(None)) for one in settings.readings
        ]
        results = [
            SqlResults(database, settings, one, numbered(one.sensor)) for one in settings.results
        ]
        super().__init__(ingest, settings, readings, results)
