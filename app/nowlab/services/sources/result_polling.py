"""Polls a source of lab results: for what has changed, and now and then for everything."""

from collections import Counter
from typing import NamedTuple, Protocol
from zoneinfo import ZoneInfo

from pydantic import BaseModel
from sqlalchemy import Connection

from nowlab.services.context import ServiceContext
from nowlab.services.sources.mirroring import NeedsAllRowsError, ResultRows, mirror_results
from nowlab.services.sources.polling import Taken
from nowlab_storage.admin import connector_states
from nowlab_storage.clock import now
from nowlab_storage.historian import source_places


class ResultSource(Protocol):
    name: str
    actor: str  # by which its own results are known again
    sensor: str
    digest: str  # changes when it would return other rows
    overlap: int
    recheck: int  # between reads of everything

    def read(self, since: int | None, zone: ZoneInfo) -> ResultRows:
        """Returns the rows that were changed from `since` on, or all rows if that is None."""


class _ResultsPlace(BaseModel):
    subject: list[int | str] = []  # what was read, and for which sensor
    since: int | None = None
    checked: int = 0  # when everything was last read


class KnownSource(NamedTuple):
    actor: str
    connector: str
    digest: object  # of what it last read


def known_sources(connection: Connection, sensor: str) -> list[KnownSource]:
    """Returns the sources that have polled results for a sensor, also those that are gone."""
    ending = source_name("", sensor)
    return [
        KnownSource(one.name.removesuffix(ending), one.connector, subject[0])
        for one in source_places.list_of_kind(connection, "results")
        if one.name.endswith(ending) and (subject := _ResultsPlace(**one.place).subject)
    ]


def source_name(actor: str, sensor: str) -> str:
    """Returns the name under which a result source's polling state is stored for a sensor."""
    return f"{actor} for {sensor}"


class ResultPoller:
    def __init__(self, context: ServiceContext, source: ResultSource) -> None:
        self._context, self._source = context, source
        self._mirrored = 0  # a hash of the last rows, if all of them were stored
        self._refused: dict[str, str] = {}

    def poll(self) -> Taken:
        """Reads the changed rows, or all if needed, and makes the stored lab results match them."""
        try:
            return self._poll(everything=False)
        except NeedsAllRowsError:
            return self._poll(everything=True)

    def _source_names(self) -> list[str]:
        """Returns this source's name, and then the names that it may have had before a rename.

        Those are the names of the sensor's known sources that have the same query, or whose
        connector is gone.
        """
        source = self._source
        with self._context.database.read() as connection:
            listed = {one.name for one in connector_states.list_all(connection)}
            known = known_sources(connection, source.sensor)
        alike = (one for one in known if one.digest == source.digest or one.connector not in listed)
        return [source.actor, *(one.actor for one in alike)]

    def _poll(self, everything: bool) -> Taken:
        """Reads the rows that changed since the last poll, or all rows, and stores what differs.

        All are read if `everything` is set, if the `recheck` time has passed, or if the query or
        the sensor's target, zone or asset has changed.
        """
        source, database, present = self._source, self._context.database, now()
        with database.read() as connection:
            sensor = self._context.sensor(connection, source.sensor)
            before = _ResultsPlace.model_validate(source_places.place(connection, source.name))
        layout = sensor.layout
        subject: list[int | str] = [source.digest, layout.zone.key, sensor.settings.target_key]
        subject += [sensor.id, layout.asset_id]
        read_all = before.subject != subject or not 0 <= present - before.checked < source.recheck
        read_all |= everything
        place = _ResultsPlace(subject=subject, checked=present) if read_all else before.model_copy()
        complete = place.since is None
        found = source.read(place.since, layout.zone)
        changes, refused, rows_hash = 0, dict(found.unreadable), hash(frozenset(found.rows))
        if read_all or rows_hash != self._mirrored:
            changes, refused = mirror_results(
                self._context, self._source_names(), source.sensor, found, complete
            )
            self._mirrored = 0 if refused else rows_hash
        if found.newest is not None:
            place.since = max(place.since or 0, found.newest - source.overlap)
        if place != before:
            with database.write() as connection:
                source_places.set_place(connection, source.name, place.model_dump())
        new = [f"Result {key!r}: {why}" for key, why in refused.items() if key not in self._refused]
        self._refused = refused if complete else self._refused | refused
        return Taken(changes, Counter(new))
