"""What every use case works on: the database, and this process's caches of it."""

import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from nowlab.errors import NotFoundError
from nowlab.services.sensor import Sensor, SensorLayout
from nowlab_storage import sensors
from nowlab_storage.db.database import Database
from nowlab_storage.sensors import SensorState

if TYPE_CHECKING:
    from nowlab.services.ingest.sample_cache import Window
    from nowlab.services.serving.model_cache import ModelCache


@dataclass
class SensorCache:
    """Each entry carries the revision that it was read at, and is checked before use."""

    layout: SensorLayout
    models: "ModelCache | None" = None
    window: "Window | None" = None
    loading: threading.Lock = field(default_factory=threading.Lock)


class ServiceContext:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._caches: dict[str, SensorCache] = {}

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

    def forget(self, name: str) -> None:
        self._caches.pop(name, None)

    def cache(self, sensor: Sensor) -> SensorCache:
        cache = self._caches.get(sensor.name)
        return cache if cache and cache.layout is sensor.layout else SensorCache(sensor.layout)

    def _sensor(self, connection: Connection, state: SensorState) -> Sensor:
        cache = self._caches.get(state.name)
        if cache is not None and cache.layout.revision == (state.id, state.settings_revision):
            return Sensor(state, cache.layout)
        sensor = Sensor.load(connection, state)
        self._caches[state.name] = SensorCache(sensor.layout)
        return sensor
