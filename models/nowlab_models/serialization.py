"""Turns a model into plain arrays and settings, and back.

The plain form names no module and holds no object of any library, so it outlives moved files and
library upgrades. Only a change to what the stored dataclasses contain, or to what a field means,
makes it unreadable. Such a change must raise `FORMAT`; a test compares the fields.
"""

import json
import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache, partial
from typing import Any, TypedDict

import numpy as np

from nowlab_models.contract import FOR_LEARNING, Model
from nowlab_models.registry import PLUGIN_MODULES

FORMAT = 5

_PACKAGE = "nowlab_models"
_PLAIN = float, str, int, bool, type(None)


class PlainModel(TypedDict):
    format: int
    # JSON. Each object is {"kind": content}, where the kind is a container or a class's name.
    settings: str
    arrays: list[np.ndarray]  # of numbers; the settings refer to them by index


def to_plain(model: Model) -> PlainModel:
    """Returns the model as JSON and arrays. Raises TypeError for anything it cannot store."""
    encoder = _Encoder()
    settings = json.dumps(encoder.encode(model), separators=(",", ":"))
    return {"format": FORMAT, "settings": settings, "arrays": encoder.arrays}


def from_plain(plain: PlainModel, lean: bool = False) -> Model:
    """Rebuilds a model from its plain form. Raises ValueError if that is of another format.

    A `lean` model has None in the fields that are marked FOR_LEARNING. It answers as the whole
    model does, but it cannot absorb or hold, and its summary may lack the pseudo-labels.
    """
    if plain["format"] != FORMAT:
        raise ValueError(f"it has format {plain['format']}, not {FORMAT}")
    try:
        model = json.loads(
            plain["settings"], object_hook=partial(_decode, plain["arrays"], [], lean)
        )
    except (LookupError, TypeError) as error:
        raise ValueError(f"its settings do not fit this release: {error}") from error
    if not isinstance(model, Model):
        raise ValueError("it holds no model")
    return model


class _Encoder:
    """Writes each array and record once, since the parts of a model share many."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._records: list[object] = []  # in the order in which they end, as JSON is read
        self._written: dict[int, dict[str, int]] = {}  # references, by identity

    def encode(self, value: Any) -> Any:
        """Returns a value as JSON data, in which arrays and repeated records are references."""
        kind: type = type(value)
        if kind in _PLAIN:
            return value
        if reference := self._written.get(id(value)):
            return reference
        if (names := _field_names(kind)) is not None:
            content = [[name, self.encode(getattr(value, name))] for name in names]
            self._keep("record", self._records, value)
            return {_class_name(kind): content}
        match value:
            case np.ndarray() if value.dtype.hasobject:
                return {"texts": list(map(self.encode, value))}
            case np.ndarray():
                return self._keep("array", self.arrays, value)
            case np.number() | np.bool_():  # its type decides the precision of arithmetic
                return {"scalar": [value.dtype.name, value.item()]}
            case str() | int() | float():
                return value
            case Mapping():
                return {"dict": [list(map(self.encode, pair)) for pair in value.items()]}
            case tuple():
                return {"tuple": list(map(self.encode, value))}
            case list():
                return list(map(self.encode, value))
        raise TypeError(f"A model cannot hold a {kind.__name__}. Use dataclasses and arrays.")

    def _keep(self, kind: str, kept: list[Any], value: object) -> dict[str, int]:
        """Adds a value to `kept`, and returns the reference by which it is written from now on."""
        self._written[id(value)] = reference = {kind: len(kept)}
        kept.append(value)
        return reference


def _decode(
    arrays: list[np.ndarray], records: list[object], lean: bool, tagged: dict[str, Any]
) -> Any:
    """Rebuilds the value of one JSON object that `_Encoder` wrote.

    Each new record is appended to `records`, for later references to it. With `lean`, the fields
    that only training needs are left out.
    """
    [(kind, content)] = tagged.items()
    match kind:
        case "array":
            return arrays[content]
        case "record":
            return records[content]
        case "scalar":
            return np.dtype(content[0]).type(content[1])
        case "texts":
            return np.array(content, object)
        case "dict":
            return dict(content)
        case "tuple":
            return tuple(content)
    left_out = _for_learning(_classes()[kind]) if lean else {}
    records.append(_classes()[kind](**dict(content) | left_out))
    return records[-1]


@cache
def _for_learning(kind: Any) -> dict[str, None]:
    """Returns None for each of a class's fields that are marked FOR_LEARNING, by field name."""
    own = fields(kind) if is_dataclass(kind) else ()
    return {field.name: None for field in own if field.metadata == FOR_LEARNING}


@cache
def _field_names(kind: Any) -> tuple[str, ...] | None:
    """Returns the field names of a dataclass or a named tuple, or None for any other type."""
    if is_dataclass(kind):
        return tuple(field.name for field in fields(kind))
    return getattr(kind, "_fields", None)


@cache
def _class_name(kind: type) -> str:
    """Returns the name under which a class is stored: bare for ours, with a plug-in's package."""
    package = kind.__module__.partition(".")[0]
    return kind.__name__ if package == _PACKAGE else f"{package}.{kind.__name__}"


@cache
def _classes() -> dict[str, Any]:
    """Returns the classes that a stored model may name, by stored name.

    They are the imported dataclasses and named tuples of this package and of the plug-ins.
    """
    packages = {name.partition(".")[0] for name in (_PACKAGE, *PLUGIN_MODULES)}
    return {
        _class_name(kind): kind
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in packages
        for kind in list(vars(module).values())  # another thread may be importing
        if isinstance(kind, type) and kind.__module__ == name and _field_names(kind) is not None
    }
