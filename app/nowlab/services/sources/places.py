"""How far each asset has been fed from a source of readings."""

from collections.abc import Container, Iterable

from pydantic import BaseModel
from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.limits import MAX_TAGS
from nowlab.services.asset import Asset, KeptTag
from nowlab.services.gateways.routing import Directory
from nowlab.services.sources.contract import ReadingSource, SourceReadings
from nowlab_storage.clock import LATEST, now
from nowlab_storage.historian import source_places


class ReadingsPlace(BaseModel):
    """A source's stored polling state: where each asset's next poll begins, its tags and gaps."""

    since: dict[int, int] | None = None  # by asset: where its next poll begins
    tags: list[str] = []  # that the source has given: all that are read, and some others
    holes: dict[int, dict[str, int]] = {}  # by asset and address: since when it could not be read

    @staticmethod
    def load(connection: Connection, source: str) -> "ReadingsPlace":
        return ReadingsPlace.model_validate(source_places.place(connection, source))

    def save(self, connection: Connection, source: str) -> None:
        source_places.set_place(connection, source, self.model_dump(mode="json"))

    def since_for(self, asset: Asset, source: ReadingSource) -> int:
        """Returns the time at which an asset's next poll begins.

        An asset that was never polled goes on from its newest sample. With no samples it begins at
        the source's start on the source's first poll, and otherwise one overlap ago.
        """
        if self.since and asset.id in self.since:
            return self.since[asset.id]
        if asset.state.last_sample is not None:
            return asset.state.last_sample + 1
        return source.start(asset.layout.zone) if self.since is None else now() - source.overlap

    def unread(self, tags: Iterable[KeptTag], readings: SourceReadings) -> dict[str, str]:
        """Returns, by address, why each tag could not be read from a source with a `period`.

        Such a source names its tags even when they have no values. So a tag that it named before,
        and no longer does, counts as unread too.
        """
        gone = set(map(tag_key, self.tags)) - set(map(tag_key, readings.names))
        lost = (tag.address for tag in tags if tag_key(tag.address) in gone)
        return readings.unread | dict.fromkeys(lost, "It was not found.")

    def note_gaps(self, asset: Asset, unread: Container[str], start: int) -> None:
        """Records a gap in the data from `start` on, for each of the asset's `unread` tags.

        A tag that has a hole already keeps that hole's start.
        """
        for tag in asset.layout.fed_tags:
            if tag.address in unread:
                self.holes.setdefault(asset.id, {}).setdefault(tag.address, start)

    def take_gaps(self, asset: Asset, unread: Container[str]) -> int:
        """Forgets the data gaps of tags that can be read again, and returns their earliest start.

        Returns LATEST if there are no such holes.
        """
        holes = self.holes.pop(asset.id, {})
        if left := {address: start for address, start in holes.items() if address in unread}:
            self.holes[asset.id] = left
        return min((holes[address] for address in holes.keys() - left.keys()), default=LATEST)

    def note_tags(self, readings: SourceReadings) -> None:
        """Adds new tag names to `tags`: all whose values were read, and others up to MAX_TAGS."""
        new = sorted(readings.names.difference(self.tags))
        read = [name for name in new if tag_key(name) in readings.series]
        others = [name for name in new if tag_key(name) not in readings.series]
        self.tags = [*self.tags, *read, *others[: max(MAX_TAGS - len(self.tags), 0)]]


def fed_assets(source: ReadingSource, directory: Directory) -> dict[int, Asset]:
    """Returns the assets that a source may feed, by id."""
    assets: Iterable[Asset] = directory.assets.values()
    if source.sensors is not None:
        assets = filter(None, map(directory.asset_of.get, source.sensors))
    return {asset.id: asset for asset in assets if asset.layout.fed_tags}
