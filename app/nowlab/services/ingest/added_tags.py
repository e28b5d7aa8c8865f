"""The tags that an import adds to an asset, and that its undo drops again."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.messages.tags import AssetTag
from nowlab.services.asset import DROPPED, Asset
from nowlab.services.sensor import Sensor
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.clock import EARLIEST, LATEST
from nowlab_storage.db.database import Database
from nowlab_storage.db.tables import imports
from nowlab_storage.historian import assets, import_log
from nowlab_storage.historian.import_log import LoggedImport
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import SampleSet
from nowlab_storage.historian.undoing import slots_to_restore

CELLS_A_PAGE = 500_000


class EmptySlots(NamedTuple):
    slots: set[int]
    revision: int  # of the samples, when the search began


def add_asset_tags(
    connection: Connection, actor: str, asset: Asset, tags: Sequence[str], words: Collection[str]
) -> Asset:
    """Adds tags to a locked asset, writes an audit entry, and returns the changed asset.

    The tags that are also in `words` become categories.
    """
    layout = asset.layout
    new = (AssetTag(name=tag, kind="category") for tag in tags if tag in words)
    settings = layout.settings.model_copy(update={"tags": [*layout.settings.tags, *new]})
    stored = settings.model_dump(mode="json")
    assets.change_setup(connection, asset.id, slots=layout.slots_with(tags), settings=stored)
    audit.record(connection, actor, "asset.changed", None, asset=asset.name, new_tags=len(tags))
    return Asset.load(connection, assets.get(connection, asset.id) or asset.state)


def tags_without_readings(database: Database, logged: LoggedImport) -> EmptySlots:
    """Finds the tags that an import added and that have no reading left, as column numbers.

    A slot is left out if undoing a later import would restore readings to it. The search takes no
    lock, so the result also has the samples' revision at its start.
    """
    slots, start = set(logged.new_slots or ()), EARLIEST
    width = max(slots) + 1
    with database.read() as connection:
        state = assets.get(connection, logged.asset_id)
        reader = SampleReader(connection, logged.asset_id, width)
        while slots and len(page := reader.first(start, LATEST, CELLS_A_PAGE // width)):
            slots -= _slots_with_readings(page) | _slots_with_readings(reader.at(page.times[-1:]))
            start = int(page.times[-1]) + 1
        for later in import_log.later_ids(connection, logged) if slots else ():
            slots -= slots_to_restore(connection, later, width)
    return EmptySlots(slots, state.sample_revision if state else 0)


def drop_tags(
    connection: Connection, asset: Asset, logged: LoggedImport, empty: EmptySlots
) -> list[str]:
    """Drops the unused tags that an undone import added, and returns the names of the tags kept.

    A tag is kept if it has a reading, a sensor has read it, or a person has given it settings.
    Later imports then inherit the kept tag, so that their undo may drop it. A dropped tag's slot
    stays, under a name that no tag can have. Nothing but single samples may have been stored since
    `empty` was found.
    """
    layout, added = asset.layout, logged.new_slots or []
    unused = empty.slots - _slots_with_readings(
        asset.reader(connection).sent_since(empty.revision, EARLIEST, LATEST)
    )
    for state in sensors.list_of_asset(connection, asset.id):
        unused -= set(Sensor.load(connection, state).layout.columns)
    for key, tag in layout.declared.items():
        if tag != AssetTag(name=tag.name, kind="category") and key in layout.tags:
            unused.discard(layout.tags[key].slot)  # a person has described it
    if unused:
        keys = layout.keys_at(unused)
        tags = [tag for tag in layout.settings.tag_objects if tag_key(tag.name) not in keys]
        settings = layout.settings.model_copy(update={"tags": tags}).model_dump(mode="json")
        slots = [f"{DROPPED}{at}" if at in unused else one for at, one in enumerate(layout.slots)]
        assets.change_setup(connection, asset.id, slots=slots, settings=settings)
    kept = [at for at in added if at not in unused and layout.tag(layout.slots[at])]
    not_undone = imports.c.state.in_(["partial", "done"])
    for later in import_log.later_ids(connection, logged, not_undone) if kept else ():
        theirs = import_log.get(connection, later)
        inherited = {*kept, *((theirs and theirs.new_slots) or ())}
        import_log.change(connection, later, new_slots=sorted(inherited))
    return [layout.name_at(at) for at in kept] if logged.summary["new_tags"] else []


def _slots_with_readings(samples: SampleSet) -> set[int]:
    """Returns the numbers of the columns that have a reading in any of these samples."""
    return set(np.flatnonzero(~np.isnan(samples.values).all(axis=0)).tolist())
