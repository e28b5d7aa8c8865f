"""One sensor as use cases see it: its stored state, its settings, and readers of its history."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import NotFoundError
from nowlab.messages.sensor_specs import sensor_spec
from nowlab.messages.sensors import SensorSettings
from nowlab.services.specs import Specs
from nowlab_models.data import SensorSpec
from nowlab_models.method import Method
from nowlab_models.registry import METHODS
from nowlab_storage import sensors
from nowlab_storage.historian.column_reader import ColumnReader
from nowlab_storage.historian.sample_reader import SampleReader, SharedReads
from nowlab_storage.labels.arrivals import ResultEdits
from nowlab_storage.labels.results import ResultStore
from nowlab_storage.sensors import SensorSetup, SensorState


class UpstreamLink(NamedTuple):
    """Names a sensor that feeds another."""

    id: int
    name: str
    layout: "SensorLayout"

    def sensor(self, connection: Connection) -> "Sensor | None":
        """Reads the upstream sensor, or returns None if it is gone or has new settings by now."""
        state = sensors.find(connection, self.name)
        same = state is not None and (state.id, state.settings_revision) == self.layout.revision
        return Sensor(state, self.layout) if state and same else None


class SensorLayout:
    """A sensor's settings, and where each of its tags lies.

    A sensor sees samples as one column (slot) for every tag that it ever read, and for those of the
    sensors that feed it. `columns` says where those lie in its asset's samples.
    """

    def __init__(
        self, state: SensorState, setup: SensorSetup, links: Mapping[str, UpstreamLink]
    ) -> None:
        """Gives a slot to each tag that the sensor ever read, then to its upstream sensors' tags.

        `links` are the sensors whose estimates are among its inputs, by name.
        """
        self.revision = state.id, state.settings_revision
        self.settings = settings = SensorSettings.model_validate(setup.settings)
        fed = settings.upstream.items()
        self.upstream = {tag_key(tag): links[name] for tag, name in fed if name in links}
        upstream_layouts = [link.layout for link in self.upstream.values()]
        further = [link for one in upstream_layouts for link in one.all_upstream]
        self.all_upstream: list[UpstreamLink] = [*further, *self.upstream.values()]
        keys = list(
            dict.fromkeys([*setup.slots, *(key for one in upstream_layouts for key in one.slots)])
        )
        self.zone = ZoneInfo(settings.timezone)
        self.spec = sensor_spec(settings)
        self.target = self.spec.target
        self.slots: dict[str, int] = {key: slot for slot, key in enumerate(keys)}
        self.own_slots = setup.slots
        self.former_keys = setup.former_keys or {}
        self.width = len(keys)
        measured = settings.measured_tags
        self.inputs = {tag.name: self.slots[tag_key(tag.name)] for tag in measured}  # all it reads
        self.categories = {tag.name for tag in measured if tag.is_category}
        self.spectra = settings.spectra
        steppable = set(self.spec.steppable).union(*self.spectra.values())
        # A sample with a reading in none of these slots does not concern the sensor.
        self.input_slots = [slot for name, slot in self.inputs.items() if name in steppable]
        self.all_inputs = dict(self.inputs)  # with those of the sensors that feed it
        for one in upstream_layouts:
            slot_here = [self.slots[key] for key in one.slots]  # by the upstream sensor's slot
            self.input_slots += [slot_here[slot] for slot in one.input_slots]
            new = {name: slot_here[slot] for name, slot in one.all_inputs.items()}
            self.categories |= one.categories
            self.all_inputs |= {k: v for k, v in new.items() if v not in self.all_inputs.values()}
        self.critical = {tag_key(tag.name) for tag in settings.input_tags if tag.critical}
        self.specs = Specs(settings)
        self._spellings = self.inputs | {tag_key(name): slot for name, slot in self.inputs.items()}
        self.asset_id = setup.asset_id
        self.shares_asset = settings.asset is not None
        of_asset = {tag_key(name): slot for slot, name in enumerate(setup.asset_slots)}
        self.columns = [of_asset[key] for key in keys]

    def input_slot(self, name: str) -> int | None:
        """Returns the slot of the input tag with this name, or None if it is not an input."""
        slot = self._spellings.get(name)
        return self._spellings.get(tag_key(name)) if slot is None else slot

    def slots_of(self, names: Iterable[str]) -> list[int]:
        """Returns the slots of these tags, which may be former inputs or have former names."""
        return [self.slots[self.present_key(name)] for name in names]

    def present_key(self, name: str) -> str:
        """Returns the key that a tag has now, after any rename."""
        key = tag_key(name)
        return key if key in self.slots else self.former_keys.get(key, key)

    def slots_for(self, spec: SensorSpec) -> list[int]:
        """Returns the sensor's slot for each tag in `spec.measured`, in that order.

        A column that holds an upstream sensor's estimate has no slot, and gets a dummy 0.
        """
        fed = self.upstream_columns(spec)
        return [
            0 if column in fed else self.slots[self.present_key(name)]
            for column, name in enumerate(spec.measured)
        ]

    def upstream_columns(self, spec: SensorSpec) -> dict[int, UpstreamLink | None]:
        """Maps each model column that is another sensor's estimate to the link to that sensor.

        The link is None if the present settings no longer have that input.
        """
        names = [spec.inputs[tag].name for tag in spec.estimated]
        return {spec.measured.index(name): self.upstream.get(tag_key(name)) for name in names}


@dataclass(frozen=True)
class Sensor:
    """One sensor's stored state, with its settings and the layout of its tags."""

    state: SensorState
    layout: SensorLayout

    @staticmethod
    def load(connection: Connection, state: SensorState, fed: tuple[str, ...] = ()) -> "Sensor":
        """Reads a sensor's settings, and those of the sensors that feed it.

        `fed` names the downstream sensors whose loading led here, so that a cycle cannot recurse.
        """
        setup = sensors.setup(connection, state.id)
        if setup is None:
            raise NotFoundError(f"The sensor {state.name!r} was just deleted.", "sensor")
        links, path = {}, (*fed, state.name)
        # Links are sound at each commit, but not within one or between two reads.
        for tag in setup.settings.get("inputs", ()):
            name = tag.get("sensor") if isinstance(tag, dict) else None
            found = sensors.find(connection, name) if name and name not in path else None
            if found and found.asset.id == setup.asset_id:
                links[found.name] = UpstreamLink(
                    found.id, found.name, Sensor.load(connection, found, path).layout
                )
        return Sensor(state, SensorLayout(state, setup, links))

    @staticmethod
    def find(connection: Connection, name: str, lock: bool = False) -> "Sensor | None":
        """Reads a sensor by name without the caches, which must never see uncommitted changes."""
        state = sensors.find(connection, name, lock)
        return None if state is None else Sensor.load(connection, state)

    @property
    def id(self) -> int:
        return self.state.id

    @property
    def name(self) -> str:
        return self.state.name

    @property
    def settings(self) -> SensorSettings:
        return self.layout.settings

    @property
    def method(self) -> Method:
        return METHODS[self.settings.method]

    @property
    def last_sample(self) -> int | None:
        """Returns the time of its asset's newest sample."""
        return self.state.asset.last_sample

    def reader(self, connection: Connection, shared: SharedReads | None = None) -> SampleReader:
        """Returns a reader of the sensor's samples, with the columns in its own slot order.

        On a shared asset, `shared` lets several sensors reuse the same reads.
        """
        layout = self.layout
        if layout.shares_asset:
            return ColumnReader(
                connection, layout.asset_id, layout.columns, layout.input_slots, shared
            )
        return SampleReader(connection, layout.asset_id, layout.width)

    def results(self, connection: Connection) -> ResultStore:
        """Returns the store of the sensor's lab results for its present target."""
        return ResultStore(connection, self.id, self.settings.target_key)

    def result_edits(self, connection: Connection) -> ResultEdits:
        """Returns a reader that finds which of the sensor's lab results were edited or deleted."""
        return ResultEdits(connection, self.id, self.settings.target_key)


def no_such_sensor(name: str) -> NotFoundError:
    return NotFoundError(
        f"There is no sensor {name!r}. Check its name, or make it first.", "sensor"
    )
