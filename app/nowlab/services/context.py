"""What every use case works on: the database, and this process's caches of it."""

import math
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy import Connection

from nowlab.errors import NotFoundError
from nowlab.services.asset import Asset, AssetLayout, just_deleted
from nowlab.services.incidents import Incidents
from nowlab.services.sensor import Sensor, SensorLayout, no_such_sensor
from nowlab_storage import sensors
from nowlab_storage.db.database import Database
from nowlab_storage.db.failovers import FailoverWatch
from nowlab_storage.db.group_commit import GroupCommit
from nowlab_storage.historian import assets
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.sensors import SensorState

Entry = TypeVar("Entry")

IDLE_SECONDS = 3600.0  # reading a model again takes milliseconds, so once an hour costs nothing
MAX_LOADED_SENSORS = 20_000  # twice a large site, since a cycle through more would always miss
EVICT_EVERY_SECONDS = 60.0


class SensorCache:
    """What this process keeps of one sensor: at most one entry of each type.

    Each entry carries the revision that it was read at, and its owner checks that before use.
    """

    def __init__(self, layout: SensorLayout) -> None:
        self.layout = layout
        self.loading = threading.Lock()  # locked while the models are read
        self.found_at = self.used_at = time.monotonic()  # of its layout, and of its entries
        self._entries: dict[type, Any] = {}

    @property
    def is_loaded(self) -> bool:
        """Says whether the cache holds any entries, such as models, beside the layout."""
        return bool(self._entries)

    def unload(self) -> None:
        """Drops all entries to free memory, and keeps the layout."""
        self._entries = {}

    def get(self, kind: type[Entry]) -> Entry | None:
        return self._entries.get(kind)

    def put(self, kind: type[Entry], entry: Entry | None) -> None:
        self._entries[kind] = entry


class ServiceContext:
    """Finds sensors and assets. Their state is always read anew; only settings are cached.

    What has not been used for IDLE_SECONDS is evicted, and so is what another replica has deleted.
    A failover evicts all, since revisions may then go back and be used again for other data.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.commits = GroupCommit(database)
        self.incidents = Incidents(database)
        self._caches: dict[str, SensorCache] = {}
        self._assets: dict[int, tuple[AssetLayout, float]] = {}  # with when it was last found
        self._of_site: dict[type, Any] = {}
        self._evicted_at = time.monotonic()
        self._failovers = FailoverWatch(self._forget_all)

    def sensor(self, connection: Connection, name: str, lock: bool = False) -> Sensor:
        """Returns the named sensor, locked if asked. Raises NotFoundError if there is none."""
        state = sensors.find(connection, name, lock)
        if state is None:
            self.forget(name)
            raise no_such_sensor(name)
        return self._sensor(connection, state)

    def sensors(self, connection: Connection, allowed: Collection[str] | None) -> list[Sensor]:
        """Returns all sensors, or only the `allowed`, and drops the caches of deleted sensors."""
        states = sensors.list_all(connection)
        for deleted in self._caches.copy().keys() - {state.name for state in states}:
            self.forget(deleted)
        named = [one for one in states if allowed is None or one.name in allowed]
        return self._surviving(connection, named)

    def named(self, connection: Connection, names: Sequence[str]) -> list[Sensor]:
        """Returns those of the named sensors that exist."""
        return self._surviving(connection, sensors.list_named(connection, names))

    def of_site(self, connection: Connection, kind: type[Entry]) -> Entry:
        """Returns this process's single site-wide cache of type `kind`, made on first use."""
        self._failovers.check(connection)
        found: Entry = self._of_site.get(kind) or self._of_site.setdefault(kind, kind())
        return found

    def sensors_of(self, connection: Connection, asset: Asset) -> list[Sensor]:
        """Returns the asset's sensors, in the order of their names."""
        return self._surviving(connection, sensors.list_of_asset(connection, asset.id))

    def named_asset(self, connection: Connection, name: str) -> Asset:
        """Returns the asset with this name. Raises NotFoundError if there is none."""
        state = assets.find(connection, name)
        if state is None:
            raise NotFoundError(
                f"There is no asset {name!r}. Check its name, or make it first.", "asset"
            )
        return self.asset(connection, state)

    def asset(self, connection: Connection, state: AssetState) -> Asset:
        """Returns the asset with this state. Its layout is cached until its settings change."""
        self._failovers.check(connection)
        layout, _ = self._assets.get(state.id, (None, 0.0))
        if layout is None or layout.revision != (state.id, state.settings_revision):
            layout = Asset.load(connection, state).layout
        self._assets[state.id] = layout, self._tick()
        return Asset(state, layout)

    def refreshed(self, connection: Connection, asset: Asset, lock: bool = False) -> Asset:
        """Returns the asset with its state read again, locked if asked. Raises if it is gone."""
        state = assets.get(connection, asset.id, lock)
        if state is None:
            raise just_deleted(asset.name)
        return self.asset(connection, state)

    def forget(self, sensor: str) -> None:
        """Drops a sensor's cache, and the cached layout of its asset."""
        if cache := self._caches.pop(sensor, None):
            self._assets.pop(cache.layout.asset_id, None)

    def cache(self, sensor: Sensor) -> SensorCache:
        """Returns the sensor's cache, and marks it as used, which keeps its models in memory.

        If what is cached belongs to other settings than `sensor` was read with, it returns an empty
        cache that is not kept.
        """
        cache = self._caches.get(sensor.name)
        if cache is None or cache.layout is not sensor.layout:
            return SensorCache(sensor.layout)
        cache.used_at = time.monotonic()
        if not cache.is_loaded and len(self._caches) > MAX_LOADED_SENSORS:
            self._make_room()
        return cache

    def caches_of(self, asset: Asset) -> list[SensorCache]:
        """Returns the caches that this process has for the asset's sensors."""
        found = filter(None, map(self._caches.get, asset.layout.sensors))
        return [cache for cache in found if cache.layout.asset_id == asset.id]

    def _surviving(self, connection: Connection, states: Iterable[SensorState]) -> list[Sensor]:
        """Returns the sensors with these states, leaving out any that has just been deleted."""
        found = []
        for state in states:
            with suppress(NotFoundError):
                found.append(self._sensor(connection, state))
        return found

    def _sensor(self, connection: Connection, state: SensorState) -> Sensor:
        """Returns the sensor with this state. Its layout is cached until its settings change."""
        self._failovers.check(connection)
        present, cache = self._tick(), self._caches.get(state.name)
        if cache is not None and cache.layout.revision == (state.id, state.settings_revision):
            cache.found_at = present
            return Sensor(state, cache.layout)
        sensor = Sensor.load(connection, state)
        self._caches[state.name] = SensorCache(sensor.layout)
        return sensor

    def _tick(self) -> float:
        """Returns the monotonic time, and evicts idle cache entries at most once a minute."""
        present = time.monotonic()
        if present - self._evicted_at > EVICT_EVERY_SECONDS:
            self._evicted_at = present
            self._evict(present - IDLE_SECONDS)
        return present

    def _forget_all(self) -> None:
        """Empties all caches of sensors, assets and the site, as after a database failover."""
        self._of_site = {}
        self._evict(math.inf)

    def _evict(self, idle_since: float) -> None:
        """Drops the layouts and unloads the models that were last used before this time."""
        # Of copies, since other threads go on. One that loses an entry only reads it again.
        for name, cache in self._caches.copy().items():
            if cache.found_at < idle_since:
                self._caches.pop(name, None)
            elif cache.used_at < idle_since:
                cache.unload()
        for asset_id, (_, found_at) in self._assets.copy().items():
            if found_at < idle_since:
                self._assets.pop(asset_id, None)

    def _make_room(self) -> None:
        """Unloads the least recently used sensors' caches, so that one more can be loaded."""
        loaded = [cache for cache in self._caches.copy().values() if cache.is_loaded]
        loaded.sort(key=lambda cache: cache.used_at, reverse=True)
        for cache in loaded[MAX_LOADED_SENSORS - 1 :]:
            cache.unload()
