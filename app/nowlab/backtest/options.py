"""What a backtest is told about its history, and the sensor's settings that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from nowlab.backtest.spectra import grouped
from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import bound_of
from nowlab.files.table import FileOrFrame, ReadOptions
from nowlab.messages.base import parse_item
from nowlab.messages.labels import ExclusionRequest
from nowlab.messages.sensor_changes import changed_settings, named_target
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.studies import Studies
from nowlab.messages.tags import AssetTag
from nowlab.services.ingest.file_selection import FileData
from nowlab.services.labels.exclusions import Period
from nowlab.services.specs import Specs

_ANY_INPUT = "(any input)"


@dataclass(frozen=True)
class CaseOptions:
    target: str  # if empty, the one column of numbers in `labels`
    inputs: Sequence[str] = ()  # every other numeric column and an evident grade, if empty
    labels: "FileOrFrame | None" = None
    truth: str | None = None
    lab_delay: timedelta = timedelta(0)
    start: datetime | None = None
    by_batch: bool = False  # results are end-of-batch quality
    lab_reading: ReadOptions | None = None  # where `labels` is read otherwise than the history
    settings: Mapping[str, Any] = field(default_factory=dict)  # changes to the sensor's
    exclusions: Sequence[ExclusionRequest] = ()
    studies: Studies = field(default_factory=Studies)
    # Changes to the settings of the sensors that feed it, by name.
    upstream: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # For one of those: the targets of the sensors that it feeds, and their other lab columns.
    fed_targets: Sequence[str] = ()
    other_labs: Sequence[str] = ()

    @property
    def upstream_columns(self) -> list[str]:
        """Lists the columns that hold the lab results of the sensors upstream."""
        return list(map(self.column_of, [*self.outline().upstream.values(), *self.upstream]))

    def column_of(self, sensor: str) -> str:
        """Returns an upstream sensor's lab column: its target's name, or else the sensor's name."""
        return named_target(self.upstream.get(sensor, {})) or sensor

    @property
    def target_name(self) -> str:
        """Returns the target's name in the settings, or else the name of the lab column."""
        return named_target(self.settings) or self.target

    @property
    def sensor_exclusions(self) -> list[ExclusionRequest]:
        """Returns the exclusions, with the lab column's name replaced by the target's name."""
        return [
            one.model_copy(update={"tag": self.target_name})
            if one.tag and tag_key(one.tag) == tag_key(self.target)
            else one
            for one in self.exclusions
        ]

    @property
    def names_inputs(self) -> bool:
        """Returns whether the user listed the inputs, in `inputs` or in the settings."""
        return bool(self.inputs) or isinstance(self.settings.get("inputs"), list)

    def periods(self, zone: str) -> list[Period]:
        """Returns the exclusions as periods, reading times without an offset in this zone."""
        clock = ZoneInfo(zone)
        return [
            Period(bound_of(one.start, clock, 0), bound_of(one.end, clock, 0), one.tag or "")
            for one in self.sensor_exclusions
        ]

    def outline(self) -> SensorSettings:
        """Returns the sensor's settings as far as they are known before the file is read.

        One dummy input is added, since valid settings need inputs and the file's are not yet known.
        The target is left out, since a spec by grade can be checked only against the real inputs.
        """
        changes, inputs = dict(self.settings), self.settings.get("inputs")
        changes.pop("target", None)
        amended = inputs if isinstance(inputs, dict) else {}
        added = [
            name
            for name, own in amended.items()
            if not self.inputs
            or (isinstance(own, dict) and own.get("kind") in ("category", "spectrum"))
        ]
        names = {tag_key(name): name for name in (_ANY_INPUT, *self.inputs, *added)}
        fields = {"inputs": list(names.values())}
        return parse_item(SensorSettings, changed_settings(fields, changes))

    def named_tags(self) -> list[AssetTag]:
        """Returns the measured tags that the options name: inputs, operands, the grade and such."""
        tags = {tag_key(tag.name): tag for tag in self.outline().measured_tags}
        target = self.settings.get("target")
        if isinstance(target, dict) and isinstance(grade := target.get("grade"), str):
            tags[tag_key(grade)] = parse_item(AssetTag, {"name": grade, "kind": "category"})
        return [tag for tag in tags.values() if tag.name != _ANY_INPUT]


def settings_for(
    load: FileData, target: str | None, timezone: str, *changes: Mapping[str, Any]
) -> SensorSettings:
    """Returns sensor settings for a file's inputs and units, with each of the changes applied."""
    units = {tag_key(column): unit for column, unit in load.table.units.items()}
    categories = set(map(tag_key, load.table.categories))

    def tag(name: str) -> str | dict[str, str]:
        """Returns a column's tag settings: marked as a category, with a unit, or just its name."""
        if tag_key(name) in categories:
            return {"name": name, "kind": "category"}
        return {"name": name, "unit": units[tag_key(name)]} if units.get(tag_key(name)) else name

    inputs = [
        tag(one) if isinstance(one, str) else one
        for one in grouped(load.table, load.inputs, changes)
    ]
    fields = {"inputs": inputs, "target": target and tag(target)}
    settings = {**fields, "timezone": timezone}
    for change in changes:
        settings = changed_settings(settings, change)
    parsed = parse_item(SensorSettings, settings)
    Specs(parsed).require_real_grades(_grades_in(load, parsed.grade_tag))
    return parsed


def _grades_in(load: FileData, tag: str | None) -> dict[float, str]:
    """Returns the text of each value that the file's grade tag takes, by its code."""
    table = load.table
    name = next((one for one in table.columns if tag and tag_key(one) == tag_key(tag)), None)
    if name is None:
        return {}
    readings, texts = table.values[:, table.columns.index(name)], table.categories.get(name, {})
    codes = np.unique(readings[~np.isnan(readings)]).tolist()
    return {code: texts.get(code, f"{code:.15g}") for code in codes}
