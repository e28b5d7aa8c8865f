"""Keeps the gains that a process has worked out, since a model's never change."""

from collections.abc import Callable

from sqlalchemy import Connection

from nowlab.services.context import ServiceContext
from nowlab.services.control.chosen_model import ChosenModel
from nowlab.services.sensor import Sensor
from nowlab.services.training.catalog import open_regressor
from nowlab_models.answers import Gain
from nowlab_storage.registry.versions import Version

KEPT = 6  # one answer compares up to three models


class KnownGains:
    """A cache of the gains of a sensor's last few models, by artefact, new results and method."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], list[Gain]] = {}

    @staticmethod
    def of(context: ServiceContext, sensor: Sensor) -> "KnownGains":
        """Returns the sensor's cache of gains in this process, which it makes on first use."""
        cache = context.cache(sensor)
        cache.put(KnownGains, known := cache.get(KnownGains) or KnownGains())
        return known

    def of_chosen(self, chosen: ChosenModel) -> list[Gain]:
        """Returns the gains of a loaded model, with any results it has taken in since training."""
        key = chosen.version.checksum, chosen.loaded.taken_in, chosen.method
        return self._get(key, lambda: chosen.model.gains(chosen.method))

    def of_version(self, connection: Connection, version: Version, method: str) -> list[Gain]:
        """Returns the gains of a stored version as it was trained, from the cache if possible.

        Raises ConflictError if the version cannot be loaded.
        """
        key = version.checksum, None, method
        return self._get(key, lambda: open_regressor(connection, version).gains(method))

    def _get(self, key: tuple[object, ...], work_out: Callable[[], list[Gain]]) -> list[Gain]:
        """Returns the gains cached under `key`, or calls `work_out` and caches the last KEPT."""
        if (found := self._known.get(key)) is None:
            found = work_out()
            self._known = dict([*self._known.items(), (key, found)][-KEPT:])  # others may read it
        return found
