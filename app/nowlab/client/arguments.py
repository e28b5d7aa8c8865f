"""Turns the arguments of a call into the path and query of its URL."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from urllib.parse import quote

from pydantic_core import to_json

When = datetime | str
Renames = Mapping[str, str] | Sequence[str]  # {"old": "new"}, or ["old:new"]


def rename_pairs(renames: Renames) -> list[str]:
    """Returns the renames as values for a URL's query, with one text for each (old, new) pair."""
    if isinstance(renames, Mapping):
        return [to_json(pair).decode() for pair in renames.items()]
    return [renames] if isinstance(renames, str) else list(renames)


def sensor_path(sensor: str, *rest: str) -> str:
    """Returns the URL path /sensors/SENSOR, with any further segments after it."""
    return quoted_path("sensors", sensor, *rest)


def asset_path(asset: str, *rest: str) -> str:
    """Returns the URL path /assets/ASSET, with any further segments after it."""
    return quoted_path("assets", asset, *rest)


def quoted_path(*parts: str) -> str:
    """Joins the parts into a URL path, with each part percent-encoded."""
    return "".join(f"/{quote(part, safe='')}" for part in parts)
