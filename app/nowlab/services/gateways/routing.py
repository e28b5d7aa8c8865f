"""Finds the inputs that a tag event feeds."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from nowlab.messages.events import TagEvent
from nowlab.services.context import ServiceContext
from nowlab.services.sensor import Sensor
from nowlab.tag_names import tag_key
from nowlab_storage.historian import tag_snapshots


class Input(NamedTuple):
    sensor: str
    tag: str


class Directory:
    """An input answers to its address if it has one, and else to its name."""

    def __init__(self, mark: tuple[Any, ...], sensors: Iterable[Sensor]) -> None:
        self.mark = mark
        self.layouts = {sensor.name: sensor.layout for sensor in sensors}
        self._by_address: dict[str, list[Input]] = defaultdict(list)
        self._by_name: dict[tuple[str, str], Input] = {}
        for name, layout in self.layouts.items():
            if layout.settings.batch is not None:
                continue  # its samples need a batch id, which events lack
            for tag in layout.settings.input_tags:
                self._by_address[tag_key(tag.address or tag.name)].append(Input(name, tag.name))
                self._by_name[name, tag_key(tag.name)] = Input(name, tag.name)

    def inputs_for(self, event: TagEvent, allowed: Collection[str] | None) -> list[Input]:
        keys = [tag_key(name) for name in event.names]
        if event.sensor is None:
            found = [one for key in keys for one in self._by_address.get(key, ())]
        else:
            found = [one for key in keys if (one := self._by_name.get((event.sensor, key)))]
        return [one for one in dict.fromkeys(found) if allowed is None or one.sensor in allowed]


class Router:
    """Keeps a directory current at the cost of one query, however many sensors there are."""

    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._directory = Directory((), ())

    def directory(self) -> Directory:
        with self._context.database.read() as connection:
            directory, mark = self._directory, tag_snapshots.settings_mark(connection)
            if directory.mark != mark:
                directory = self._directory = Directory(
                    mark, self._context.sensors(connection, None)
                )
        return directory
