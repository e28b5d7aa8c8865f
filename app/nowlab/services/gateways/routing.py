"""Finds the tags of assets that an event feeds."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import NotFoundError
from nowlab.messages.events import TagEvent
from nowlab.messages.sensors import SensorSettings
from nowlab.services.asset import Asset, KeptTag
from nowlab.services.context import ServiceContext
from nowlab_storage.historian import assets


class Destination(NamedTuple):
    asset_id: int
    tag: KeptTag


class Directory:
    """Finds the tags that an event feeds: by a tag's address if it has one, else by its name."""

    def __init__(self, mark: tuple[Any, ...], every: Iterable[Asset]) -> None:
        self.mark = mark  # of the settings that it was made from
        self.assets = {asset.id: asset for asset in every}
        self.sensors: dict[str, SensorSettings] = {}
        self.asset_of: dict[str, Asset] = {}  # by sensor
        self._by_address: dict[str, list[Destination]] = defaultdict(list)
        for asset in self.assets.values():
            sensors = asset.layout.sensors
            self.sensors.update(sensors)
            self.asset_of |= dict.fromkeys(sensors, asset)
            for tag in asset.layout.fed_tags:
                self._by_address[tag_key(tag.address)].append(Destination(asset.id, tag))

    def destinations(self, event: TagEvent) -> list[Destination]:
        """Returns the tags that an event feeds, each with its asset's id.

        An event that names an asset or a sensor feeds that asset's tags, by name. Any other feeds
        the tags of all assets, by address. A batch sensor takes none, since events have no batch
        id.
        """
        if event.asset is not None:
            asset = self.assets.get(event.asset)
            tags = filter(None, map(asset.layout.tag, event.names) if asset else ())
            found = [Destination(event.asset, tag) for tag in tags]
        elif event.sensor is None:
            found = [one for name in event.names for one in self._by_address.get(tag_key(name), ())]
        elif (asset := self.asset_of.get(event.sensor)) and self.sensors[
            event.sensor
        ].batch is None:
            tags = filter(None, map(asset.layout.tag, event.names))
            found = [Destination(asset.id, tag) for tag in tags]
        else:
            found = []
        return list(dict.fromkeys(found))


class Router:
    """Keeps a directory current at the cost of one query, however many assets there are."""

    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._directory = Directory((), ())

    def directory(self) -> Directory:
        """Returns the directory, rebuilt first if any asset's settings have changed."""
        with self._context.database.read() as connection:
            directory, mark = self._directory, assets.settings_mark(connection)
            if directory.mark != mark:
                every = []
                for state in assets.list_all(connection):
                    with suppress(NotFoundError):  # deleted a moment ago
                        every.append(self._context.asset(connection, state))
                directory = self._directory = Directory(mark, every)
        return directory
