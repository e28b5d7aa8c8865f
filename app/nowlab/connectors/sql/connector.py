"""The SQL connector: a source for each query of its settings."""

from collections.abc import Iterator
from itertools import chain, count

from sqlalchemy import Connection

from nowlab.connectors.polling import PollingConnector
from nowlab.connectors.sql.database import SqlDatabase
from nowlab.connectors.sql.readings import SqlReadings
from nowlab.connectors.sql.results import SqlResults, digest_of
from nowlab.connectors.sql.settings import SqlSettings
from nowlab.services.gateways.events import EventIngest
from nowlab.services.sources.result_polling import known_sources


class SqlConnector(PollingConnector):
    def __init__(self, settings: SqlSettings, database: SqlDatabase, ingest: EventIngest) -> None:
        self._settings, self._database, self._named = settings, database, False
        numbered = zip(settings.readings, self._source_names(), strict=False)
        readings = [SqlReadings(database, settings, *one) for one in numbered]
        results = [SqlResults(database, settings, one, settings.label) for one in settings.results]
        super().__init__(ingest, settings, readings, results)

    def register(self) -> None:
        """Lists the connector's sources in the database, so that users can fetch from them.

        The first call also gives each results query the name that it was stored under before.
        """
        if not self._named:
            with self.ingest.context.database.read() as connection:
                sensors = dict.fromkeys(one.sensor for one in self._settings.results)
                self.use_results(
                    [one for name in sensors for one in self._result_sources(connection, name)]
                )
            self._named = True
        super().register()

    def _result_sources(self, connection: Connection, sensor: str) -> Iterator[SqlResults]:
        """Yields a lab-result source for each of a sensor's queries, under its stored name.

        An unchanged query is matched to its name by hash; an edited or new one gets a leftover or
        new name. Under another query's name, a source would treat that query's results as deleted.
        """
        settings, edited = self._settings, []
        known = known_sources(connection, sensor)
        free = {one.actor: one.digest for one in known if one.connector == self.label}
        unused = (name for name in self._source_names() if all(one.actor != name for one in known))
        for query in (one for one in settings.results if one.sensor == sensor):
            digest = digest_of(settings, query)
            if actor := next((name for name in free if free[name] == digest), None):
                del free[actor]
                yield SqlResults(self._database, settings, query, actor)
            else:
                edited.append(query)
        for query, actor in zip(edited, chain(free, unused), strict=False):
            yield SqlResults(self._database, settings, query, actor)

    def _source_names(self) -> Iterator[str]:
        """Yields endless names for the connector's sources: LABEL, LABEL (2), LABEL (3), ..."""
        label = self._settings.label
        return chain([label], (f"{label} ({number})" for number in count(2)))
