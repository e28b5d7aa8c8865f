"""Keeps a key that is limited to some sensors from drawing other sensors' feeds to its own.

Gateways and connectors give a reading to every tag that answers to its address. So to add a tag,
or to change its address, is to ask for whatever comes under that address.
"""

import re
from collections.abc import Collection, Iterable

from sqlalchemy import Connection

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import ForbiddenError
from nowlab.services.asset import Asset, AssetLayout
from nowlab_storage import sensors
from nowlab_storage.historian import assets

_PATH_SEPARATOR = re.compile(r"[./=:]")


class OwnFeeds:
    """The addresses that a key's assets answer to before a change, in the same transaction."""

    def __init__(self, connection: Connection, allowed: Collection[str] | None) -> None:
        self._connection = connection
        self._allowed = allowed
        self._before = _addresses(one.layout for one in _allowed_assets(connection, allowed or ()))

    def require_no_others(self, planned: AssetLayout | None = None) -> None:
        """Refuses a limited key's change if a new tag address could catch another asset's data.

        Given a `planned` layout, it checks that in place of the stored assets.
        """
        if self._allowed is None:
            return
        own = _allowed_assets(self._connection, self._allowed)
        after = _addresses([planned] if planned else (one.layout for one in own))
        if new := {key: address for key, address in after.items() if key not in self._before}:
            _refuse_others_addresses(self._connection, own, new)


def _refuse_others_addresses(connection: Connection, own: list[Asset], new: dict[str, str]) -> None:
    """Refuses any `new` address that may name a tag of an asset outside `own`.

    Two addresses may name one tag if one is the end of the other, as with "unit.TI101" and "TI101".
    """
    ids = {one.id for one in own}
    states = (state for state in assets.list_all(connection) if state.id not in ids)
    others = [Asset.load(connection, state).layout for state in states]
    taken = _addresses(others).keys()
    # A gateway may send an id with or without its path, and a tag's name beside it.
    aliases = {tail for key in taken for tail in _address_suffixes(key)}
    aliases.update(tag_key(tag.name) for layout in others for tag in layout.fed_tags)
    for key, address in new.items():
        if key in aliases or not taken.isdisjoint(_address_suffixes(key)):
            raise ForbiddenError(
                f"Readings for {address!r} may be those of a sensor that this key does not "
                "cover. Ask an admin of the whole site to add it.",
                "inputs",
            )


def _allowed_assets(connection: Connection, allowed: Collection[str]) -> list[Asset]:
    """Returns the assets whose sensors are all among the `allowed` sensors."""
    every = sensors.list_all(connection) if allowed else []
    states = {one.asset for one in every if one.name in allowed}
    return [one for state in states if (one := Asset.load(connection, state)).open_to(allowed)]


def _addresses(layouts: Iterable[AssetLayout]) -> dict[str, str]:
    """Returns the addresses of these assets' gateway-fed tags, each under its `tag_key`."""
    return {tag_key(tag.address): tag.address for layout in layouts for tag in layout.fed_tags}


def _address_suffixes(key: str) -> list[str]:
    """Returns an address, and what follows each of its separators: a.b.c, b.c and c."""
    return [key, *(key[found.end() :] for found in _PATH_SEPARATOR.finditer(key))]
