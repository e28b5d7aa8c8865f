"""Checks the settings that a user fixes in place of tuned ones, alike for every method.

A method's schema is its settings dataclass. Types and `Field` limits are checked here, for what
comes through the API. Its `__post_init__` also guards direct calls of the numerics.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

Count = Annotated[int, Field(le=1000)]  # bounds the work that one setting can ask for

_ALIASES = {"p": "power"}  # the exponent's name in the papers


@dataclass(frozen=True)
class NoParams:
    """The schema of a method that has nothing to fix."""


def parse_params(
    method: str, schema: type, params: object, also_allowed: Sequence[str] = ()
) -> dict[str, Any]:
    """Validates a user's `params` against the dataclass `schema`, and returns them by field.

    Raises a ValueError that names an unknown or invalid key. That message also lists the names in
    `also_allowed`, which the caller has dealt with.
    """
    if not isinstance(params, Mapping):
        raise ValueError(f"{method!r} must be an object with settings of that method")
    names, parsed = [field.name for field in fields(schema)], {}
    for key, value in params.items():
        name = _ALIASES.get(key, key)
        if name not in names:
            allowed = ", ".join([*names, *also_allowed]) or "none"
            raise ValueError(f"{method} has no setting {key!r}; it takes {allowed}")
        try:
            text = json.dumps({name: value}, allow_nan=False)
            parsed[name] = getattr(_adapter(schema).validate_json(text, strict=True), name)
        except ValueError as error:
            why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else "not finite"
            message = f"bad {key!r} for {method}: {why.removeprefix('Value error, ')}"
            raise ValueError(message) from error
    return parsed


def params_for(schema: type, params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns only the params that are fields of the dataclass `schema`."""
    return {field.name: params[field.name] for field in fields(schema) if field.name in params}


@cache
def _adapter(schema: type) -> TypeAdapter[Any]:
    """Returns pydantic's validator for a settings dataclass, built once for each class."""
    return TypeAdapter(schema)
