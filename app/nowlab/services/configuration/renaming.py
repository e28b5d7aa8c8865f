"""Gives a tag a new name, with its history, in its asset and in every sensor that reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

import numpy as np
from sqlalchemy import Connection

from nowlab.conversion.formulas import parse_formula
from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ConflictError, InvalidError
from nowlab.messages.assets import AssetSettings
from nowlab.messages.base import parse_item
from nowlab.messages.sensor_changes import rename_pairs
from nowlab.messages.sensors import SensorSettings
from nowlab.services.asset import Asset, AssetLayout, former_name
from nowlab.services.ingest.sample_audit import named
from nowlab.services.sensor import Sensor
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.clock import EARLIEST
from nowlab_storage.historian import assets

Settings = TypeVar("Settings", SensorSettings, AssetSettings)


@dataclass(frozen=True)
class Rename:
    """One rename of a tag, from `old` to `new`, with the asset's slots (columns) it affects."""

    old: str
    new: str
    field: str  # of the request
    slot: int | None  # of the old name; None if an earlier request has renamed it
    displaced: int | None  # the slot that the new name had until now, if any

    @property
    def join(self) -> tuple[int, int] | None:
        """Returns the sample columns (from, to) whose histories this rename merges, or None."""
        return None if self.slot is None or self.displaced is None else (self.displaced, self.slot)

    def renamed_slots(self, before: Sequence[str]) -> list[str]:
        """Returns the tag name of each column of an asset's samples after the rename.

        A slot that had the new name already becomes "<name> (before rename <number>)".
        """
        slots, taken = list(before), set(map(tag_key, before))
        if self.displaced is not None:
            names = (f"{former_name(self.new)}{number})" for number in count(1))
            slots[self.displaced] = next(name for name in names if tag_key(name) not in taken)
        if self.slot is not None:
            slots[self.slot] = self.new
        return slots

    def applied_to(self, settings: Settings, sent: bool = False) -> Settings:
        """Returns the settings with the new tag name in place of the old, in formulas too.

        Settings that have both names are refused. But those that were `sent` with the rename may
        list the tag under one name, while their formulas use the other.
        """
        fields = settings.model_dump(mode="json", exclude_unset=True)
        tags = (
            settings.tag_objects if isinstance(settings, AssetSettings) else settings.measured_tags
        )
        names = {tag_key(tag.name) for tag in tags}
        if tag_key(self.old) not in names:
            return settings
        if sent and isinstance(settings, SensorSettings):
            names = {tag_key(tag.name) for tag in (*settings.input_tags, *settings.analyser_tags)}
        if len(names & {tag_key(self.old), tag_key(self.new)}) > 1:
            message = f"{self.old!r} and {self.new!r} are both named, so they are two tags."
            raise ConflictError(message, self.field)
        for key in fields.keys() & {"inputs", "analysers", "tags"}:
            fields[key] = [self._renamed(tag, "name") for tag in fields[key]]
        if isinstance(running := fields.get("running"), str):
            fields["running"] = parse_formula(running).renamed(self.old, self.new)
        elif running:
            fields["running"] = self._renamed(running, "tag")
        if isinstance(settings, SensorSettings):
            self._rename_flows(settings, fields)
        if isinstance(target := fields.get("target"), dict) and target.get("grade"):
            fields["target"] = self._renamed(target, "grade")
        return parse_item(type(settings), fields)

    def _rename_flows(self, settings: SensorSettings, fields: dict[str, Any]) -> None:
        """Renames the tag in the throughput and the tank, unless they name a calculated input."""
        for field, formula in settings.flow_formulas.items():
            key = field.rpartition(".")[2]
            owner = fields if key == field else fields["tank"]
            calculated = tag_key(owner[key]) in map(tag_key, settings.formulas)
            if not calculated and (text := formula.renamed(self.old, self.new)) != formula.text:
                owner[key] = text

    def _renamed(self, tag: Any, key: str) -> Any:
        """Returns a tag's setting with the old name replaced by the new.

        `tag` is a bare name, or a dict. In a dict it changes the formula, or else the `key` field.
        """
        if not isinstance(tag, dict):
            return self.new if tag_key(tag) == tag_key(self.old) else tag
        if tag.get("formula"):
            return tag | {"formula": parse_formula(tag["formula"]).renamed(self.old, self.new)}
        return tag | {key: self._renamed(tag[key], key)}


def parse_rename(connection: Connection, asset: Asset, text: str, field: str) -> Rename:
    """Parses `old:new` or `["old", "new"]` into a rename of one of the asset's tags.

    Names may hold colons, so it splits where the first part is a tag. A rename that was already
    made is accepted, with no slot. Raises if no split or several splits fit.
    """
    found = _possible_renames(asset.layout.slots, text, field) or [
        Rename(*pair, field, None, None)
        for pair in rename_pairs(text)
        if _is_already_renamed(connection, asset, *pair)
    ]
    if len(found) > 1:
        message = f'{text!r} can be split at several colons. Write it as ["old", "new"].'
        raise InvalidError(message, field)
    if not found:
        raise InvalidError(f"{text[:200]!r} must be old:new, and old a tag that is kept.", field)
    return found[0]


def planned_joins(asset: Asset, texts: Sequence[str]) -> list[tuple[int, int]]:
    """Returns the sample columns (from, to) that these renames would merge into one tag."""
    slots, joins = asset.layout.slots, []
    for text in texts:
        for rename in _possible_renames(slots, text, "")[:1]:
            slots = rename.renamed_slots(slots)
            joins += [rename.join] if rename.join else []
    return joins


def rename_tag(
    connection: Connection, actor: str, asset: Asset, rename: Rename
) -> list[tuple[Sensor, SensorSettings]]:
    """Renames a tag of a locked asset, and in the settings of each sensor that has the tag.

    Returns each of those sensors as it was before, with its new settings.
    """
    layout, slots = asset.layout, rename.renamed_slots(asset.layout.slots)
    if slots == layout.slots:
        return []
    if rename.join:
        _require_one_instrument(connection, asset, rename, list(rename.join))
    old, new = tag_key(rename.old), tag_key(rename.new)
    readers = [Sensor.load(connection, one) for one in sensors.list_of_asset(connection, asset.id)]
    settings = {sensor.name: rename.applied_to(sensor.settings) for sensor in readers}
    own = rename.applied_to(layout.settings)
    AssetLayout(asset.state, own, slots, settings)  # refuses a second address
    assets.change_setup(connection, asset.id, settings=own.model_dump(mode="json"), slots=slots)
    concerned = [sensor for sensor in readers if sensor.layout.slots.keys() & {old, new}]
    for sensor in concerned:
        keys, former = {old: new}, sensor.layout.former_keys
        if rename.displaced is not None and old in sensor.layout.slots:
            keys[new] = tag_key(slots[rename.displaced])
        fields: dict[str, Any] = {
            "settings": settings[sensor.name].model_dump(mode="json"),
            "slots": [keys.get(key, key) for key in sensor.layout.own_slots],
            "former_keys": {k: new if now == old else now for k, now in former.items()}
            | {old: new},
        }
        if rename.displaced is not None:  # its models have learned the new name without history
            fields["changed_from"] = EARLIEST
        revisions = "settings_revision", "model_revision", "training_revision"
        sensors.raise_revisions(connection, sensor.id, *revisions, **fields)
    detail = named(asset) | {"old": rename.old, "new": rename.new}
    for name in [sensor.name for sensor in concerned] or (None,):
        audit.record(connection, actor, "tag.renamed", name, **detail)
    return [(sensor, settings[sensor.name]) for sensor in concerned]


def _possible_renames(names: Sequence[str], text: str, field: str) -> list[Rename]:
    """Returns a Rename for each way to split `text` into old and new where old is in `names`."""
    slots, found = {tag_key(name): slot for slot, name in enumerate(names)}, []
    for old, new in rename_pairs(text):
        if (slot := slots.get(tag_key(old))) is not None:
            displaced = slots.get(tag_key(new))
            found.append(Rename(old, new, field, slot, None if displaced == slot else displaced))
    return found


def _is_already_renamed(connection: Connection, asset: Asset, old: str, new: str) -> bool:
    """Says whether this rename may have been made already, so that the request is a retry.

    The asset must have the new name. If any sensors read that tag, one must remember the old name.
    """
    if asset.layout.tag(new) is None:
        return False
    states = sensors.list_of_asset(connection, asset.id)
    layouts = [Sensor.load(connection, state).layout for state in states]
    reading = [layout for layout in layouts if tag_key(new) in layout.slots]
    return not reading or any(one.former_keys.get(tag_key(old)) == tag_key(new) for one in reading)


def _require_one_instrument(
    connection: Connection, asset: Asset, rename: Rename, slots: list[int]
) -> None:
    """Refuses to join two tags that have different readings at the same times."""
    first, second = asset.reader(connection).spread().values[:, slots].T
    if (np.abs(first - second) > 0).any():
        message = f"{rename.old!r} and {rename.new!r} have different readings at the same times."
        raise ConflictError(message + " They are two tags; take another name.", rename.field)
