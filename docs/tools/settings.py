"""Lists the settings, from the fields of the classes that check them."""

import json
from collections.abc import Iterator
from datetime import timedelta
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from docs.tools.markdown import code_list, section, table
from nowlab.conversion.times import format_duration
from nowlab.messages.assets import AssetSettings
from nowlab.messages.sample_point import TankSettings
from nowlab.messages.sensors import (
    BatchSettings,
    BiasSettings,
    LabSchedule,
    Running,
    SensorSettings,
)
from nowlab.messages.tags import AnalyserSettings, AssetTag, TagSettings, TargetSettings
from nowlab.settings import Settings

_PARTS = {
    "running": Running,
    "tank": TankSettings,
    "lab_schedule": LabSchedule,
    "batch": BatchSettings,
    "bias": BiasSettings,
}
_ALSO = "It takes `name`, `unit`, `address` and `hold`, as [any tag](#a-tag) does, and these."
_INTERNAL = {"metrics_dir"}  # `serve` sets it for its own processes


def describe_settings() -> Iterator[str]:
    parts = {
        f"{key}.{name}": field
        for key, part in _PARTS.items()
        for name, field in part.model_fields.items()
    }
    yield section(
        "A sensor",
        _table(SensorSettings.model_fields),
        "Five of these are objects, with the following keys.",
        _table(parts),
    )
    yield section("An input", _ALSO, _table(_beyond_a_tag(TagSettings)))
    yield section(
        "The target", "It takes `name`, `unit` and these.", _table(_beyond_a_tag(TargetSettings))
    )
    yield section("An analyser", _ALSO, _table(_beyond_a_tag(AnalyserSettings)))
    yield section("A tag", _table(AssetTag.model_fields))
    yield section("An asset", _table(AssetSettings.model_fields))
    variables = {
        f"NOWLAB_{name.upper()}": field
        for name, field in Settings.model_fields.items()
        if name not in _INTERNAL
    }
    yield section(
        "Environment variables",
        "These configure the service. Most are also options of [`serve`](commands.md#serve).",
        _table(variables),
    )


def _beyond_a_tag(settings: type[BaseModel]) -> dict[str, FieldInfo]:
    common = {name: field.annotation for name, field in AssetTag.model_fields.items()}
    return {
        name: field
        for name, field in settings.model_fields.items()
        if common.get(name) != field.annotation and not field.exclude
    }


def _table(fields: dict[str, FieldInfo]) -> str:
    rows = [[f"`{name}`", _default(field), _meaning(name, field)] for name, field in fields.items()]
    return table(["Setting", "Default", "Meaning"], rows)


def _default(field: FieldInfo) -> str:
    default = field.default
    if field.is_required():
        return "required"
    if default in (None, [], {}, "", (None, None)):
        return ""
    if isinstance(default, timedelta):
        return f"`{format_duration(default)}`"
    return f"`{json.dumps(default) if isinstance(default, bool) else default}`"


def _meaning(name: str, field: FieldInfo) -> str:
    if not field.description:
        raise ValueError(f"Give the field {name} a description.")
    if get_origin(field.annotation) is Literal:
        return f"One of {code_list(get_args(field.annotation))}. {field.description}"
    return field.description
