"""What every use case works on: the database, and this process's caches of it."""

import threading
from collections.abc import Collection
from typing import Any, TypeVar

from sqlalchemy import Connection

from nowlab.errors import NotFoundError
from nowlab.services.asset import Asset, AssetLayout, just_deleted
from nowlab.services.sensor import Sensor, SensorLayout
from nowlab_storage import sensors
from nowlab_storage.db.database import Database
from nowlab_storage.historian import assets
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.sensors import SensorState

Entry = TypeVar("Entry")


class SensorCache:
    """What this process keeps of one sensor: at most one entry of each type.

    Each entry carries the revision that it was read at, and its owner checks that before use.
    """

    def __init__(self, layout: SensorLayout) -> None:
        self.layout = layout
        self.loading = threading.Lock()  # held while the models are read
        self._entries: dict[type, Any] = {}

    def get(self, kind: type[Entry]) -> Entry | None:
        return self._entries.get(kind)

    def put(self, kind: type[Entry], entry: Entry | None) -> None:
        self._entries[kind] = entry


class ServiceContext:
    """Finds sensors and assets. Their state is always read anew; only settings are cached."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._caches: dict[str, SensorCache] = {}
        self._assets: dict[int, AssetLayout] = {}

    def sensor(self, connection: Connection, name: str, lock: bool = False) -> Sensor:
        state = sensors.find(connection, name, lock)
        if state is None:
            self.forget(name)
            raise NotFoundError(
                f"There is no sensor {name!r}. PUT /sensors/{name} makes it.", "sensor"
            )
        return self._sensor(connection, state)

    def sensors(self, connection: Connection, allowed: Collection[str] | None) -> list[Sensor]:
        """All sensors, or those that are named."""
        states = sensors.list_all(connection)
        return [
            self._sensor(connection, one)
            for one in states
            if allowed is None or one.name in allowed
        ]

    def sensors_of(self, connection: Connection, asset: Asset) -> list[Sensor]:
        """In the order of their names."""
        return [
            self._sensor(connection, one) for one in sensors.list_of_asset(connection, asset.id)
        ]

    def named_asset(self, connection: Connection, name: str) -> Asset:
        state = assets.find(connection, name)
        if state is None:
            raise NotFoundError(
                f"There is no asset {name!r}. PUT /assets/{name} makes it.", "asset"
            )
        return self.asset(connection, state)

    def asset(self, connection: Connection, state: AssetState) -> Asset:
        layout = self._assets.get(state.id)
        if layout is None or layout.revision != (state.id, state.settings_revision):
            layout = self._assets[state.id] = Asset.load(connection, state).layout
        return Asset(state, layout)

    def refreshed(self, connection: Connection, asset: Asset, lock: bool = False) -> Asset:
        """The asset as it is now."""
        state = assets.get(connection, asset.id, lock)
        if state is None:
            raise just_deleted(asset.name)
        return self.asset(connection, state)

    def forget(self, sensor: str) -> None:
        if cache := self._caches.pop(sensor, None):
            self._assets.pop(cache.layout.asset_id, None)

    def cache(self, sensor: Sensor) -> SensorCache:
        cache = self._caches.get(sensor.name)
        return cache if cache and cache.layout is sensor.layout else SensorCache(sensor.layout)

    def caches_of(self, asset: Asset) -> list[SensorCache]:
        """Of those of its sensors that this process has used."""
        found = filter(None, map(self._caches.get, asset.layout.sensors))
        return [cache for cache in found if cache.layout.asset_id == asset.id]

    def _sensor(self, connection: Connection, state: SensorState) -> Sensor:
        cache = self._caches.get(state.name)
        if cache is not None and cache.layout.revision == (state.id, state.settings_revision):
            return Sensor(state, cache.layout)
        sensor = Sensor.load(connection, state)
        self._caches[state.name] = SensorCache(sensor.layout)
        return sensor
