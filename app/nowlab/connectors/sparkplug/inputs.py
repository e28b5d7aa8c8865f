"""Which metrics of the edge nodes feed inputs, their samples, and what is amiss between them."""

import math
from collections.abc import Collection, Iterator

from nowlab.connectors.payloads import candidate_names
from nowlab.connectors.settings import SparkplugSettings
from nowlab.connectors.sparkplug.edge_node import EdgeNode
from nowlab.connectors.sparkplug.messages import BD_SEQ, REBIRTH
from nowlab.connectors.sparkplug.metrics import MetricState
from nowlab.conversion.readings import category_reading
from nowlab.conversion.tag_names import tag_key
from nowlab.messages.events import TagEvent
from nowlab.services.asset import KeptTag
from nowlab.services.gateways.routing import Directory


class NodeInputs:
    """The metrics of one edge node that some asset keeps."""

    def __init__(self, node: EdgeNode, settings: SparkplugSettings) -> None:
        self.node = node
        self.sensors: set[str] = set()  # those that it feeds, or has fed
        self._prefixes, self._allowed = tuple(settings.prefix), settings.sensors
        self._directory = Directory((), ())
        self._changes = -1
        self._fed: dict[str, tuple[MetricState, list[KeptTag]]] = {}  # by id
        self._sampled: set[str] = set()

    def follow(self, directory: Directory) -> None:
        """Rebuilds the map from the node's metrics to tags, if metrics or `directory` changed.

        It also updates `sensors`, the sensors that the node feeds or has fed.
        """
        if directory is not self._directory or self.node.changes != self._changes:
            self._directory, self._changes = directory, self.node.changes
            found = ((id, state, self._tags(id)) for id, state in self.node.metrics().items())
            self._fed = {id: (state, tags) for id, state, tags in found if tags}
            fed = {name for _, tags in self._fed.values() for tag in tags for name in tag.sensors}
            self.sensors = (self.sensors | fed) & directory.sensors.keys()

    def take_past(self) -> list[TagEvent]:
        """Empties the node's buffer of historical values, and returns them as tag events.

        Metrics that feed no tag are left out. The others are added to the next live sample, with a
        bad reading if they no longer exist by then.
        """
        past, self.node.past = self.node.past, []
        wanted = {id for id in {one.id for one in past} if self._tags(id)}
        self._sampled |= wanted
        return [self._event(*one) for one in past if one.id in wanted]

    def sample(self, time: int, hold: int) -> list[TagEvent]:
        """Returns each metric's present reading, which stays valid for `hold` microseconds.

        A metric that has gone gets one bad reading and then none, so that historical values can
        later fill the time in which it was away.
        """
        gone, self._sampled = self._sampled - self._fed.keys(), set(self._fed)
        return [self._event(id, time, math.nan, hold=hold) for id in gone] + [
            self._event(id, time, state.value, state.text, hold)
            for id, (state, _) in self._fed.items()
        ]

    def ending(self, time: int) -> list[TagEvent]:
        """Returns a bad reading at `time` for each metric last sampled, so its value lapses."""
        return [self._event(id, time, math.nan) for id in self._sampled]

    def problems(self) -> Iterator[tuple[Collection[str], str]]:
        """Yields (sensors concerned, message) for each problem in feeding inputs from this node.

        Those are a missing birth, an unusable or missing metric, and a node that feeds no input.
        """
        node = self.node
        if not node.born:
            if not node.dead:
                yield (
                    self.sensors,
                    f"{node.id} has sent no birth. Is it online, and may nowlab send it NCMD?",
                )
            return
        for id, (state, tags) in self._fed.items():
            for tag in tags if state.no_number else ():
                if not tag.is_category or math.isnan(category_reading(state.text)):
                    why = "it has no usable text" if tag.is_category else "it is not a number"
                    yield tag.sensors, f"The metric {id} of {tag.name} is unusable: {why}."
        fed = {tag for _, tags in self._fed.values() for tag in tags}
        for asset in self._directory.assets.values():
            for tag in asset.layout.tags.values() if asset.open_to(self._allowed) else ():
                if tag not in fed and tag_key(tag.address).startswith(tag_key(f"{node.id}/")):
                    yield tag.sensors, f"There is no metric {tag.address} for {tag.name}."
        if not fed:
            yield (), self._feeds_nothing()

    def _tags(self, id: str) -> list[KeptTag]:
        """Returns the tags that a metric feeds, on the assets that this connector may write to."""
        found = self._directory.destinations(self._event(id, 0, math.nan))
        return [tag for asset, tag in found if self._directory.assets[asset].open_to(self._allowed)]

    def _event(
        self, id: str, time: int, value: float, text: str | None = None, hold: int | None = None
    ) -> TagEvent:
        """Builds the tag event for one value of the metric `id`."""
        names = candidate_names((id,), self._prefixes)
        return TagEvent(0, names, time, value, origin=id, hold=hold, text=text)

    def _feeds_nothing(self) -> str:
        """Returns the message that no metric of the node feeds an input, with an address to try."""
        own = {f"{self.node.id}/{name}" for name in (BD_SEQ, REBIRTH)}
        ids = [id for id in self.node.metrics() if id not in own]
        near = (id for id in ids if self._tags(id.rpartition("/")[2]))
        example = next(near, ids[0] if ids else f"{self.node.id}/DEVICE/NAME")
        return (
            f"No metric of {self.node.id} feeds an input. Give an input an address such as "
            f"{example!r}, or set prefix to {example.rpartition('/')[0] + '/'!r}."
        )
