"""Puts a sensor on the asset that its settings name, without losing its samples."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.formulas import FormulaError
from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.sensors import SensorSettings
from nowlab.services.asset import Asset, AssetLayout
from nowlab.services.configuration import moving
from nowlab.services.feed_access import OwnFeeds
from nowlab.services.ingest.file_samples import CHUNK_CELLS
from nowlab.services.sensor import Sensor
from nowlab_storage import sensors
from nowlab_storage.clock import EARLIEST, LATEST, to_iso
from nowlab_storage.db.database import Database
from nowlab_storage.historian import assets, misdated, sample_writer
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import Readings, SampleSet
from nowlab_storage.historian.staging import AssetDeletedError, StagedImport

_OVERTAKEN = "An import or a change came while the sensor's samples were copied. Send it again."


@dataclass(frozen=True)
class SampleCopy:
    """A sensor's own samples, staged in the existing asset that it is about to join."""

    sensor: Sensor  # as it was when the copy began
    destination: Asset
    staged: StagedImport | None  # None in a dry run

    def publish(self, connection: Connection, sensor: Sensor, destination: Asset) -> None:
        """Makes the copied samples visible, and copies those that were sent since staging.

        Both assets must be locked. It raises if an import or a change of settings came in between.
        """
        then, own = self.sensor.state.asset, sensor.state.asset
        same = (then.id, then.bulk_revision, then.settings_revision, self.destination.id)
        if same != (own.id, own.bulk_revision, own.settings_revision, destination.id):
            raise ConflictError(_OVERTAKEN, "asset")
        if self.staged is None:
            return
        if self.staged.is_stale(connection, destination.state):
            raise ConflictError(_OVERTAKEN, "asset")
        self.staged.publish(connection, destination.state)
        slots = dict(zip(sensor.layout.columns, _asset_slots(destination, sensor), strict=True))
        misdated.hand_over(connection, own.id, destination.id, slots)
        recent = sensor.reader(connection).sent_since(then.sample_revision, EARLIEST, LATEST)
        if len(recent) and (state := assets.get(connection, destination.id)):
            placed = _in_asset_column_order(destination, sensor, recent)
            readings = Readings(placed, ~np.isnan(placed.values))
            if sample_writer.store(connection, state, readings).conflicts.any():
                raise ConflictError(_OVERTAKEN, "asset")


@contextmanager
def copied_samples(
    database: Database,
    name: str,
    settings: SensorSettings,
    allowed: Collection[str] | None,
    dry_run: bool = False,
) -> Iterator[SampleCopy | None]:
    """Prepares a copy of a sensor's own samples in the shared asset that it joins; yields it.

    It yields None if there is no such move, and raises if the two histories disagree. Staging keeps
    years of samples out of one transaction. A dry run only compares the histories.
    """
    with database.read() as connection:
        sensor = Sensor.find(connection, name)
        found = assets.find(connection, settings.asset) if settings.asset else None
    if sensor is None or sensor.layout.shares_asset or found is None:
        yield None
        return
    with database.alone() as connection:
        destination = Asset.find_or_make(connection, settings.asset)
        destination.require_open_to(allowed)
        feeds = OwnFeeds(connection, allowed)
        layout_with(destination, name, with_timezone(destination, name, settings))
        slots = destination.layout.slots_with([*sensor.layout.inputs, *sensor.layout.slots])
        if not dry_run:
            assets.change_setup(connection, destination.id, slots=slots)
        state, old = assets.get(connection, destination.id) or destination.state, destination.layout
        destination = Asset(state, AssetLayout(state, old.settings, slots, old.sensors))
        feeds.require_no_others(destination.layout)
    staged = StagedImport(database, destination.state, dry_run, replace=False)
    rows = CHUNK_CELLS // destination.layout.width
    try:
        for samples in sample_pages(database, sensor.reader, rows):
            staged.add(_in_asset_column_order(destination, sensor, samples))
            for time, slot, *_ in staged.examples:
                message = (
                    f"The sensor and the asset hold different readings of {slots[slot]!r} at "
                    f"{to_iso(time)}. Import the right ones into both, or name another asset."
                )
                raise ConflictError(message, "asset")
        with database.read() as connection:
            moving.require_same_unit(connection, sensor, settings, destination)
        yield SampleCopy(sensor, destination, None if dry_run else staged)
    except AssetDeletedError:
        raise ConflictError(_OVERTAKEN, "asset") from None
    finally:
        staged.discard()


def destination_of(
    connection: Connection,
    name: str,
    settings: SensorSettings,
    allowed: Collection[str] | None,
) -> Asset:
    """Returns the asset that new settings put a sensor on, and locks it and the present asset.

    A named asset that does not exist is made. But if the sensor has a private asset, that gets the
    name instead. A sensor cannot go back from a named asset to a private one.
    """
    state = sensors.find(connection, name)
    found = assets.find(connection, settings.asset) if settings.asset else None
    present = state.asset if state else None
    for asset_id in sorted({one.id for one in (present, found) if one}):
        locked = assets.get(connection, asset_id, lock=True)
        if locked is not None:
            Asset.load(connection, locked).require_open_to(allowed)
    if present is None or found is not None:
        return Asset.find_or_make(connection, settings.asset)
    if present.name is not None and settings.asset is None:
        message = f'This sensor reads the asset {present.name!r}. Keep "asset", or name another.'
        raise ConflictError(message, "asset")
    if present.name is not None:
        return Asset.find_or_make(connection, settings.asset)
    if settings.asset is not None:  # its own asset gets the name, so nothing has to move
        assets.change_setup(connection, present.id, name=settings.asset)
    return Asset.load(connection, assets.get(connection, present.id) or present)


def with_timezone(asset: Asset, name: str, settings: SensorSettings) -> SensorSettings:
    """Returns the settings with the asset's time zone, unless they state another zone.

    Another zone is refused, unless the sensor `name` is the only one on the asset.
    """
    zone = asset.layout.settings.timezone
    if zone is None or settings.timezone == zone:
        return settings
    if "timezone" not in settings.model_fields_set:
        return settings.model_copy(update={"timezone": zone})
    if list(asset.layout.sensors) != [name]:
        message = (
            f"The asset {asset.name!r} has the timezone {zone}, and its sensors share it. "
            "Give that one, or change the asset's."
        )
        raise ConflictError(message, "timezone")
    return settings


def require_formula_tags(asset: Asset, settings: SensorSettings) -> None:
    """Refuses a formula that names an unknown tag, once the asset has samples or lists its tags.

    On a private asset, which has no tag list to add to, the `running` formula may name new tags.
    """
    if not (asset.state.sample_count or asset.layout.settings.tags or _has_unread_tags(asset)):
        return
    names = [*asset.layout.slots, *(tag.name for tag in settings.input_tags if not tag.formula)]
    names += [name for channels in settings.spectra.values() for name in channels]
    known = {tag_key(name): name for name in names}
    formulas = [(f"inputs.{name}.formula", one) for name, one in settings.formulas.items()]
    if asset.name and (running := settings.running_formula):
        formulas.append(("running", running))
    formulas += settings.flow_formulas.items()
    for field, formula in formulas:
        for one in (one for one in formula.mentions if tag_key(one.name) not in known):
            near = get_close_matches(tag_key(one.name), known, 1)
            way = "add it to the asset's tags" if asset.name else "list it as an input"
            why = f"no tag {one.name!r} is kept. " + (f"Is it {known[near[0]]!r}? " if near else "")
            error = FormulaError(formula.text, one.start, f"{why}If it is new, {way} first.")
            raise InvalidError(f"{field}: {error}", field.partition(".")[0])


def _has_unread_tags(asset: Asset) -> bool:
    """Says whether the asset keeps a tag that no sensor reads."""
    return any(not tag.sensors for tag in asset.layout.tags.values())


def add_sensor_tags(
    connection: Connection, asset: Asset, name: str, settings: SensorSettings, slots: list[str]
) -> None:
    """Adds the tags of the sensor `name` to an asset, whose lock the caller holds, and stores it.

    The further tag names in `slots` also get a column in the historian. An asset that sensors share
    by name takes the sensor's time zone.
    """
    layout = layout_with(asset, name, settings)
    zone = {"timezone": settings.timezone} if asset.name else {}
    stored = layout.settings.model_dump(mode="json") | zone
    assets.change_setup(connection, asset.id, settings=stored, slots=layout.slots_with(slots))


def layout_with(asset: Asset, name: str, settings: SensorSettings) -> AssetLayout:
    """Returns the asset's layout with the sensor added, or raises if their settings disagree."""
    old = asset.layout
    slots = old.slots_with(tag.name for tag in settings.measured_tags)
    return AssetLayout(asset.state, old.settings, slots, {**old.sensors, name: settings})


def sample_pages(
    database: Database, reader_on: Callable[[Connection], SampleReader], rows: int
) -> Iterator[SampleSet]:
    """Yields all samples in time order, about `rows` at a time. Those of one time stay together."""
    start = EARLIEST
    while True:
        with database.read() as connection:
            reader = reader_on(connection)
            times = reader.first(start, LATEST, rows).times
            if not len(times):
                return
            page = reader.first(start, int(times[-1]), LATEST)
        yield page
        start = int(times[-1]) + 1


def _asset_slots(asset: Asset, sensor: Sensor) -> list[int]:
    """Returns the column number in the asset's samples of each of the sensor's tags."""
    slot_of = {tag_key(name): slot for slot, name in enumerate(asset.layout.slots)}
    return [slot_of[key] for key in sensor.layout.slots]


def _in_asset_column_order(asset: Asset, sensor: Sensor, samples: SampleSet) -> SampleSet:
    """Returns a sensor's own samples with their columns moved to the asset's slots."""
    values = np.full((len(samples), asset.layout.width), np.nan)
    values[:, _asset_slots(asset, sensor)] = samples.values
    return SampleSet(samples.times, values, samples.batches)
