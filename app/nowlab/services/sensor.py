"""One sensor as use cases see it: its stored state, its settings, and readers of its history."""

from collections.abc import Iterable
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from nowlab.errors import NotFoundError
from nowlab.messages.sensors import SensorSettings
from nowlab.services.specs import Specs
from nowlab.tag_names import tag_key
from nowlab_models.data import SensorSpec
from nowlab_models.method import Method
from nowlab_models.registry import METHODS
from nowlab_storage import sensors
from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.historian.column_reader import ColumnReader
from nowlab_storage.historian.sample_reader import SampleReader, SharedReads
from nowlab_storage.historian.stored_history import StoredHistory
from nowlab_storage.labels.arrivals import ResultEdits
from nowlab_storage.labels.results import ResultStore
from nowlab_storage.sensors import SensorSetup, SensorState


class SensorLayout:
    """A sensor's settings, and where each of its tags lies.

    A sensor sees samples as one column (slot) for every tag that it ever read. `columns` says
    where those lie in its asset's samples.
    """

    def __init__(self, state: SensorState, setup: SensorSetup) -> None:
        self.revision = state.id, state.settings_revision
        self.settings = settings = SensorSettings.model_validate(setup.settings)
        self.zone = ZoneInfo(settings.timezone)
        self.spec = settings.spec(settings.method, {})
        self.target = self.spec.target
        self.slots = {key: slot for slot, key in enumerate(setup.slots)}
        self.former_keys = setup.former_keys or {}
        self.width = len(setup.slots)
        measured = settings.measured_tags
        self.inputs = {tag.name: self.slots[tag_key(tag.name)] for tag in measured}  # all it reads
        self.categories = {tag.name for tag in measured if tag.is_category}
        # A sample with none of these is of no concern to it.
        self.spectra = settings.spectra
        steppable = set(self.spec.steppable).union(*self.spectra.values())
        self.input_slots = [slot for name, slot in self.inputs.items() if name in steppable]
        self.critical = {tag_key(tag.name) for tag in settings.input_tags if tag.critical}
        self.specs = Specs(settings)
        self._spellings = self.inputs | {tag_key(name): slot for name, slot in self.inputs.items()}
        self.asset_id = setup.asset_id
        self.shares_asset = settings.asset is not None
        of_asset = {tag_key(name): slot for slot, name in enumerate(setup.asset_slots)}
        self.columns = [of_asset[key] for key in setup.slots]

    def input_slot(self, name: str) -> int | None:
        slot = self._spellings.get(name)
        return self._spellings.get(tag_key(name)) if slot is None else slot

    def slots_of(self, names: Iterable[str]) -> list[int]:
        """Also of tags that are no longer inputs, and by the names that older models know."""
        return [self.slots[self.present_key(name)] for name in names]

    def present_key(self, name: str) -> str:
        """Of a tag that may have been renamed since."""
        key = tag_key(name)
        return key if key in self.slots else self.former_keys.get(key, key)

    def slots_for(self, spec: SensorSpec) -> list[int]:
        return self.slots_of(spec.measured)


@dataclass(frozen=True)
class Sensor:
    state: SensorState
    layout: SensorLayout

    @staticmethod
    def load(connection: Connection, state: SensorState) -> "Sensor":
        setup = sensors.setup(connection, state.id)
        if setup is None:
            raise NotFoundError(f"The sensor {state.name!r} was just deleted.", "sensor")
        return Sensor(state, SensorLayout(state, setup))

    @staticmethod
    def find(connection: Connection, name: str, lock: bool = False) -> "Sensor | None":
        """Past the caches, which must never hold what a transaction has not yet committed."""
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
        """The time of its asset's newest sample."""
        return self.state.asset.last_sample

    def reader(self, connection: Connection, shared: SharedReads | None = None) -> SampleReader:
        layout = self.layout
        if layout.shares_asset:
            return ColumnReader(
                connection, layout.asset_id, layout.columns, layout.input_slots, shared
            )
        return SampleReader(connection, layout.asset_id, layout.width)

    def history(
        self, connection: Connection, spec: SensorSpec, start: int = EARLIEST, end: int = LATEST
    ) -> StoredHistory:
        return StoredHistory(self.reader(connection), self.layout.slots_for(spec), start, end)

    def results(self, connection: Connection) -> ResultStore:
        return ResultStore(connection, self.id, self.settings.target_key)

    def result_edits(self, connection: Connection) -> ResultEdits:
        return ResultEdits(connection, self.id, self.settings.target_key)


def no_such_sensor(name: str) -> NotFoundError:
    return NotFoundError(
        f"There is no sensor {name!r}. Check its name, or make it first.", "sensor"
    )
