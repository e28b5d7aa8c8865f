"""One asset as use cases see it: its stored state, its tags, and the sensors that read it."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from nowlab.limits import MAX_TAGS_EVER
from nowlab.messages.assets import AssetSettings
from nowlab.messages.sensors import DEFAULT_SCAN, LONGEST_LEARNED_HOLD, SensorSettings
from nowlab.messages.tags import AssetTag
from nowlab_storage.historian import assets
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.sample_reader import SampleReader

UNSAVED = -1  # the id of an asset that does not exist yet
DROPPED = "\x7f"  # starts the name of a slot whose tag was dropped; no tag can have it
STANDING = timedelta(days=36500)  # the hold of a tag whose value stands until its next report


class KeptTag(NamedTuple):
    """A tag that an asset stores, with the settings for its gateway events."""

    name: str
    slot: int  # its place in a sample's packed readings
    address: str
    hold: timedelta
    learns_hold: bool  # from how often it reports; `hold` is then the longest
    sensors: tuple[str, ...]  # those that read it
    is_category: bool = False  # text is kept as a reading


class KeptSpectrum(NamedTuple):
    """The tags that an array under one name is spread over."""

    name: str
    channels: tuple[str, ...]
    slots: list[int]


class AssetLayout:
    """The tags that an asset keeps, with their slots and holds, from its and its sensors' settings.

    A named asset keeps every tag that it ever had, unless the import that brought it was undone.
    A sensor's own keeps only the present inputs.
    Raises ConflictError if two settings disagree.
    """

    def __init__(
        self,
        state: AssetState,
        settings: AssetSettings,
        slots: Sequence[str],
        sensors: Mapping[str, SensorSettings],
    ) -> None:
        """Works out the asset's tags and spectra, and the time zone and scan that they share.

        `slots` has the tag's name for each column of a stored sample. `sensors` are the asset's, by
        name. The asset's own zone and scan win; else the first sensor's zone, and the shortest
        scan.
        """
        self.revision = state.id, state.settings_revision
        self.settings = settings
        self.slots = list(slots)  # tag names
        self.width = len(slots)
        self.sensors = sensors
        zones = [settings.timezone, *(one.timezone for one in sensors.values())]
        self.zone = ZoneInfo(next(filter(None, zones), "UTC"))
        scans = [one.scan for one in sensors.values()] if settings.scan is None else [settings.scan]
        self.scan = min(scans, default=DEFAULT_SCAN)

        self.declared = {tag_key(tag.name): tag for tag in settings.tag_objects}
        uses: dict[str, dict[str, AssetTag]] = defaultdict(dict)  # by tag key, then by sensor
        self._resting_tags = {sensor: one.standing_keys for sensor, one in sensors.items()}
        for sensor, one in sensors.items():
            for tag in one.measured_tags:
                uses[tag_key(tag.name)][sensor] = tag
        self.tags = {
            key: self._merged_tag(name, slot, self.declared.get(key), uses[key])
            for slot, (key, name) in enumerate(zip(map(tag_key, slots), slots, strict=True))
            if uses[key] or (state.name is not None and not name.startswith(DROPPED))
        }
        self._spellings = {tag.name: tag for tag in self.tags.values()}
        self.spectra: dict[str, KeptSpectrum] = {}  # by key
        for name, channels in (pair for one in sensors.values() for pair in one.spectra.items()):
            kept = KeptSpectrum(name, channels, [self.tags[tag_key(tag)].slot for tag in channels])
            if self.spectra.setdefault(tag_key(name), kept).slots != kept.slots:
                message = f"On one asset, {name!r} is one scan. Give other channels another name."
                raise ConflictError(message, "inputs")

    def tag(self, name: str) -> KeptTag | None:
        """Returns the kept tag with this name, matched by its `tag_key`, or None."""
        return self._spellings.get(name) or self.tags.get(tag_key(name))

    @property
    def fed_tags(self) -> Collection[KeptTag]:
        """Returns the tags that gateway events can feed: all, or none if all sensors are batch."""
        batches = self.sensors and all(one.batch is not None for one in self.sensors.values())
        return () if batches else self.tags.values()

    def tags_behind(self, sensor: str) -> list[KeptTag]:
        """Lists the tags that a sensor reads, and then those of the sensors that feed it."""
        own = self.sensors[sensor]
        further = [tag for name in own.upstream.values() for tag in self.tags_behind(name)]
        return list(
            dict.fromkeys([*(self.tags[tag_key(t.name)] for t in own.measured_tags), *further])
        )

    def probably_meant(self, sensor: str, tag: str) -> str | None:
        """Returns a hint if `tag` is named like the target of a sensor other than `sensor`.

        The hint says how to use that sensor's estimate as an input. Otherwise it returns None.
        """
        for other, settings in self.sensors.items():
            if other != sensor and settings.target_key == tag_key(tag):
                meant = json.dumps({"name": tag, "sensor": other}, ensure_ascii=False)
                return f"{tag!r} is the target of {other!r}. For that estimate, write {meant}."
        return None

    def name_at(self, slot: int) -> str:
        """Returns the name of the tag in a slot, as the settings spell it."""
        kept = self.tag(self.slots[slot])
        return kept.name if kept else self.slots[slot]

    def keys_at(self, slots: Iterable[int]) -> set[str]:
        """Returns the `tag_key` of each tag in these slots."""
        return {tag_key(self.slots[slot]) for slot in slots}

    def joins_since(self, earlier: "AssetLayout") -> dict[int, int]:
        """Returns {old slot: new slot} for the tag histories that renames joined since `earlier`.

        A rename onto a name that is in use joins two histories. Readings that were laid out for
        `earlier` must follow the name to its new slot.
        """
        if earlier.revision == self.revision:
            return {}
        slot_of = {tag_key(name): slot for slot, name in enumerate(self.slots)}
        return {
            slot: slot_of[tag_key(name)]
            for slot, (name, present) in enumerate(zip(earlier.slots, self.slots, strict=False))
            if present.startswith(former_name(name)) and slot_of.get(tag_key(name), slot) != slot
        }

    def slots_with(self, names: Iterable[str]) -> list[str]:
        """Returns the slots' tag names, followed by those of `names` that have no slot yet.

        Raises InvalidError if that makes more than MAX_TAGS_EVER.
        """
        slots = {tag_key(name): name for name in self.slots}
        for name in names:
            slots.setdefault(tag_key(name), name)
        if len(slots) > MAX_TAGS_EVER:
            message = (
                f"An asset, or a sensor without one, can have {MAX_TAGS_EVER} tags over its life. "
                "Make a new one."
            )
            raise InvalidError(message, "inputs")
        return list(slots.values())

    def _merged_tag(
        self, name: str, slot: int, declared: AssetTag | None, uses: Mapping[str, AssetTag]
    ) -> KeptTag:
        """Merges the asset's settings for one tag (`declared`) with each sensor's (`uses`).

        The hold is how long a reported value stays valid without a new report. The asset's hold for
        this tag wins. Otherwise each sensor asks for a hold, and the shortest wins: the sensor's
        hold for this tag, else the asset's general hold, else the sensor's general hold. In place
        of a general hold, a category or a tag that may rest for long, such as a flag, stays valid
        until its next report (STANDING). Where no hold is set, it is learned from how often the tag
        reports.
        """
        described = [*filter(None, [declared]), *uses.values()]
        name = described[0].name if described else name  # the asset's spelling wins
        addresses = list(
            {tag_key(tag.address): tag.address for tag in described if tag.address}.values()
        )
        if len(addresses) > 1:
            message = (
                f"{name!r} would have two addresses, {addresses[0]!r} and {addresses[1]!r}. "
                "On one asset a tag is one instrument: give it one address, or use two names."
            )
            raise ConflictError(message, "inputs")
        is_category = any(tag.is_category for tag in described)
        general = STANDING if is_category else self.settings.hold
        holds = [
            _first_given(tag.hold, STANDING)
            if tag_key(name) in self._resting_tags[sensor]
            else _first_given(tag.hold, general, self.sensors[sensor].hold)
            for sensor, tag in uses.items()
        ]
        holds = [declared.hold] if declared and declared.hold is not None else holds or [general]
        hold = min(LONGEST_LEARNED_HOLD if asked is None else asked for asked in holds)
        address = addresses[0] if addresses else name
        return KeptTag(
            name,
            slot,
            address,
            hold,
            learns_hold=None in holds,
            sensors=tuple(uses),
            is_category=is_category,
        )


def former_name(name: str) -> str:
    """Returns the prefix of the name that a tag gets when a rename takes its name away.

    The whole name is like "TI101 (before rename 1)".
    """
    return f"{name[:60]} (before rename "


def _first_given(*holds: timedelta | None) -> timedelta | None:
    """Returns the first hold that is not None."""
    return next((hold for hold in holds if hold is not None), None)


@dataclass(frozen=True)
class Asset:
    """One asset's stored state, with the layout of its tags."""

    state: AssetState
    layout: AssetLayout

    @staticmethod
    def load(connection: Connection, state: AssetState) -> "Asset":
        """Reads the settings of the asset with this state from the database, and builds it.

        It bypasses the caches, which must never see uncommitted changes.
        """
        setup = assets.setup(connection, state.id)
        if setup is None:
            raise just_deleted(state.name)
        sensors = {name: SensorSettings.model_validate(one) for name, one in setup.sensors.items()}
        settings = AssetSettings.model_validate(setup.settings)
        return Asset(state, AssetLayout(state, settings, setup.slots, sensors))

    @staticmethod
    def find_or_make(connection: Connection, name: str | None) -> "Asset":
        """Locks and returns the named asset, creating it if needed. Use in `Database.alone`.

        With no name, it makes the private asset of a new sensor.
        """
        found = None if name is None else assets.find(connection, name)
        locked = found and assets.get(connection, found.id, lock=True)
        return Asset.load(connection, locked or assets.create(connection, name))

    @staticmethod
    def unsaved(name: str | None) -> "Asset":
        """Returns an empty asset of this name that is not in the database."""
        state = AssetState(UNSAVED, name, 0, 0, 0, 0, 0, None)
        return Asset(state, AssetLayout(state, AssetSettings(), [], {}))

    @property
    def id(self) -> int:
        return self.state.id

    @property
    def name(self) -> str | None:
        return self.state.name

    def reader(self, connection: Connection) -> SampleReader:
        return SampleReader(connection, self.id, self.layout.width)

    def open_to(self, allowed: Collection[str] | None) -> bool:
        """Says whether all of this asset's sensors are among a key's `allowed` sensors.

        None is a key with no limit, which alone may use an asset that has no sensors.
        """
        sensors = self.layout.sensors
        return allowed is None or (bool(sensors) and all(name in allowed for name in sensors))

    def require_open_to(self, allowed: Collection[str] | None) -> None:
        """Raises ForbiddenError unless a key's `allowed` sensors include all of this asset's."""
        if not self.open_to(allowed):
            message = f"This needs a key that covers every sensor of the asset {self.name!r}."
            raise ForbiddenError(message, "asset")


def just_deleted(asset: str | None) -> NotFoundError:
    """Returns the error for an asset that vanished during a request (None: a private one)."""
    if asset is None:
        return NotFoundError("The sensor was just deleted, or moved to an asset.", "sensor")
    return NotFoundError(f"The asset {asset!r} was just deleted.", "asset")


def shown_settings(asset: Asset) -> AssetSettings:
    """Returns the asset's settings, with every tag that it keeps."""
    layout = asset.layout
    return AssetSettings(
        tags=[layout.declared.get(key, tag.name) for key, tag in layout.tags.items()],
        timezone=layout.zone.key,
        hold=layout.settings.hold,
        scan=layout.settings.scan,
    )
