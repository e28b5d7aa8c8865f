"""Makes one input of a file's columns that are a spectrum's channels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nowlab.conversion.tag_names import numbered_channels, tag_key
from nowlab.files.table import Table
from nowlab.limits import MAX_SPECTRA, MIN_CHANNELS
from nowlab.messages.base import parse_item
from nowlab.messages.tags import TagSettings


def as_columns(table: Table, names: Iterable[str]) -> list[str]:
    """Returns the names, with each of the table's spectra replaced by its channels."""
    spectra = {tag_key(name): channels for name, channels in table.spectra.items()}
    return [column for name in names for column in spectra.get(tag_key(name), [name])]


def grouped(
    table: Table, columns: Sequence[str], changes: Sequence[Mapping[str, Any]]
) -> list[str | dict[str, Any]]:
    """Returns the columns as a list of inputs, with a scan's channels grouped into one spectrum.

    A spectrum is a dict of settings, and needs MIN_CHANNELS of a scan's channels, such as one band.
    If the settings in `changes` already declare any of a scan's channels, that scan is left out.
    """
    claimed = set(map(tag_key, _declared_channels(changes)))
    found: dict[str, str | dict[str, Any]] = {
        name: name for name in columns if tag_key(name) not in claimed
    }
    for name, every in list(table.spectra.items())[:MAX_SPECTRA]:
        channels = [one for one in every if one in found]
        if not claimed.isdisjoint(map(tag_key, every)):
            for one in channels:  # the user has picked a part of it
                del found[one]
        elif len(channels) >= MIN_CHANNELS:
            counted = tuple(channels) == numbered_channels(name, len(channels))
            own = len(channels) if counted else channels
            found[channels[0]] = {"name": name, "kind": "spectrum", "channels": own}
            for one in channels[1:]:
                del found[one]
    return list(found.values())


def _declared_channels(changes: Sequence[Mapping[str, Any]]) -> Iterable[str]:
    """Yields the channel names of each spectrum that the changes of settings declare."""
    for inputs in (change.get("inputs") for change in changes):
        for name, own in inputs.items() if isinstance(inputs, dict) else ():
            if isinstance(own, dict) and own.get("kind") == "spectrum":
                yield from parse_item(TagSettings, {**own, "name": name}).channel_names
