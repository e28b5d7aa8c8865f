"""Turns a model into plain arrays and settings, and back.

The plain form names no module and holds no object of any library, so it outlives moved files and
library upgrades. Only a change to what the stored dataclasses hold, or to what a field means,
makes it unreadable. Such a change must raise `FORMAT`; a test compares the fields.
"""

import json
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypedDict

import numpy as np

from nowlab_models.contract import Model
from nowlab_models.registry import PLUGIN_MODULES

FORMAT = 3

_PACKAGE = "nowlab_models"


class PlainModel(TypedDict):
    format: int
    # JSON. Each object is {"kind": content}, where the kind is a container or a class's name.
    settings: str
    arrays: list[np.ndarray]  # of numbers; the settings refer to them by index


def to_plain(model: Model) -> PlainModel:
    """Raises TypeError if the model holds anything but dataclasses, containers and arrays."""
    arrays: dict[int, tuple[int, np.ndarray]] = {}  # by identity, since members share their rows
    settings = json.dumps(_encode(model, arrays), separators=(",", ":"))
    return {"format": FORMAT, "settings": settings, "arrays": [a for _, a in arrays.values()]}


def from_plain(plain: PlainModel) -> Model:
    """Raises ValueError if the plain form is not of this format."""
    if plain["format"] != FORMAT:
        raise ValueError(f"it has format {plain['format']}, not {FORMAT}")
    try:
        model = json.loads(plain["settings"], object_hook=lambda one: _decode(one, plain["arrays"]))
    except (LookupError, TypeError) as error:
        raise ValueError(f"its settings do not fit this release: {error}") from error
    if not isinstance(model, Model):
        raise ValueError("it holds no model")
    return model


def _encode(value: Any, arrays: dict[int, tuple[int, np.ndarray]]) -> Any:
    def each(items: Any) -> list[Any]:
        return [_encode(item, arrays) for item in items]

    if isinstance(value, np.number | np.bool_):  # its type decides the precision of arithmetic
        return {"scalar": [value.dtype.name, value.item()]}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return {"texts": each(value)}
        return {"array": arrays.setdefault(id(value), (len(arrays), value))[0]}
    if (names := _field_names(type(value))) is not None:
        content = [[name, _encode(getattr(value, name), arrays)] for name in names]
        return {_class_name(type(value)): content}
    if isinstance(value, Mapping):
        return {"dict": [each(pair) for pair in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, list):
        return each(value)
    raise TypeError(f"A model cannot hold a {type(value).__name__}. Use dataclasses and arrays.")


def _decode(tagged: dict[str, Any], arrays: list[np.ndarray]) -> Any:
    [(kind, content)] = tagged.items()
    match kind:
        case "array":
            return arrays[content]
        case "scalar":
            return np.dtype(content[0]).type(content[1])
        case "texts":
            return np.array(content, object)
        case "dict":
            return dict(content)
        case "tuple":
            return tuple(content)
    return _classes()[kind](**dict(content))


def _field_names(kind: Any) -> tuple[str, ...] | None:
    """Of a dataclass or a named tuple; None for any other type."""
    if is_dataclass(kind):
        return tuple(field.name for field in fields(kind))
    return getattr(kind, "_fields", None)


def _class_name(kind: type) -> str:
    """No two classes of nowlab share a name. A plug-in's are set apart by its package."""
    package = kind.__module__.partition(".")[0]
    return kind.__name__ if package == _PACKAGE else f"{package}.{kind.__name__}"


@cache
def _classes() -> dict[str, Any]:
    """All that a stored model may name: the record types of the methods, which are imported."""
    packages = {name.partition(".")[0] for name in (_PACKAGE, *PLUGIN_MODULES)}
    return {
        _class_name(kind): kind
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in packages
        for kind in vars(module).values()
        if isinstance(kind, type) and kind.__module__ == name and _field_names(kind) is not None
    }
