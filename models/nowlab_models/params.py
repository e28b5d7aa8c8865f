"""Which settings a user may fix, in place of the tuned ones."""

from collections.abc import Mapping
from dataclasses import fields
from math import isfinite
from typing import Any

from nowlab_models.data import SensorSpec
from nowlab_models.methods.htsvr.help_training import HelpSettings
from nowlab_models.methods.lwpls.maths import LwplsSettings
from nowlab_models.methods.ssejitgpr.maths import SsejitgprSettings
from nowlab_models.methods.tsvr.maths import TsvrSettings

SETTINGS: dict[str, tuple[type, ...]] = {
    "auto": (),
    "lwpls": (LwplsSettings,),
    "ssejitgpr": (SsejitgprSettings,),
    "tsvr": (TsvrSettings,),
    "htsvr": (TsvrSettings, HelpSettings),
}
ALIASES = {"p": "power"}  # the exponent's name in both papers


def served_methods(method: str) -> tuple[str, ...]:
    """The model's own method first, then those that it answers for by name."""
    others = ("lwpls", "ssejitgpr", "htsvr") if method == "auto" else ("lwpls", "ssejitgpr")
    return tuple(dict.fromkeys((method, *others)))


def check_params(method: str, params: Mapping[str, Any]) -> None:
    """Raise a ValueError that names the bad key. Another served method's go under its name."""
    if method not in SETTINGS:
        raise ValueError(f"unknown method {method!r}; choose from {', '.join(SETTINGS)}")
    nested = served_methods(method)[1:]
    for key in params.keys() & set(nested):
        if not isinstance(params[key], Mapping):
            raise ValueError(f"{key!r} must be an object with settings of that method")
        _check_own(key, params[key], ())
    _check_own(method, {key: params[key] for key in params if key not in nested}, nested)


def fixed_params(spec: SensorSpec, method: str) -> dict[str, Any]:
    """The user's overrides for one of the methods that a model serves."""
    if method != spec.method:
        return _canonical(spec.params.get(method, {}))
    return _canonical({key: spec.params[key] for key in spec.params if key not in SETTINGS})


def _canonical(params: Mapping[str, Any]) -> dict[str, Any]:
    return {
        ALIASES.get(key, key): tuple(value) if isinstance(value, list) else value
        for key, value in params.items()
    }


def _check_own(method: str, params: Mapping[str, Any], nested: tuple[str, ...]) -> None:
    owners = {field.name: owner for owner in SETTINGS[method] for field in fields(owner)}
    for given in params:
        ((key, value),) = _canonical({given: params[given]}).items()
        if key not in owners:
            allowed = ", ".join([*owners, *nested])
            raise ValueError(f"{method} has no setting {given!r}; it takes {allowed}")
        _check_type(given, value, getattr(owners[key](), key))
        try:
            owners[key](**{key: value})
        except ValueError as error:
            raise ValueError(f"bad {given!r} for {method}: {error}") from error


def _check_type(key: str, value: Any, default: Any) -> None:
    if isinstance(default, float):
        fits, wanted = type(value) in (int, float) and isfinite(value), "a finite number"
    elif isinstance(default, int):
        fits, wanted = type(value) is int and value <= 1000, "a whole number up to 1000"
    elif isinstance(default, tuple):
        fits = isinstance(value, tuple) and all(isinstance(item, str) for item in value)
        wanted = "a list of names"
    else:
        fits, wanted = isinstance(value, str), "a name"
    if not fits:
        raise ValueError(f"{key!r} must be {wanted}, not {value!r}")
