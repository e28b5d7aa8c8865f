"""Audit entries about an asset's samples. Each sensor is told only of the tags that it reads."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from sqlalchemy import Connection

from nowlab.services.asset import Asset
from nowlab.services.context import ServiceContext
from nowlab_storage.admin import audit

MAX_NAMED_TAGS = 20

Trouble = Callable[[list[int]], tuple[str, int]]  # a message and a count, for some slots


def record(
    connection: Connection,
    actor: str,
    action: str,
    asset: Asset,
    slots: Iterable[int] | None,
    **detail: Any,
) -> None:
    """Writes an audit entry about changed tags, once for each sensor that reads any of them.

    `slots` are the tags' slots, or None for all tags.
    """
    for sensor, own in readers_of(asset, slots).items():
        tags = [asset.layout.name_at(slot) for slot in own[:MAX_NAMED_TAGS]]
        audit.record(connection, actor, action, sensor, **named(asset), **detail, tags=tags)


def note_incident(
    context: ServiceContext,
    actor: str,
    action: str,
    asset: Asset,
    slots: Iterable[int] | None,
    trouble: Trouble,
) -> None:
    """Queues an audit entry on a problem with samples, for each sensor that reads any of `slots`.

    With `slots` None, every sensor gets one. `trouble` is called with one sensor's slots, and
    returns the entry's message and count.
    """
    for sensor, own in readers_of(asset, slots).items():
        message, count = trouble(own)
        context.incidents.note(
            actor, action, sensor, message, asset.name or "", count, **named(asset)
        )


def readers_of(asset: Asset, slots: Iterable[int] | None) -> dict[str | None, list[int]]:
    """Groups tag columns by the names of the sensors that read them. Unread ones go under None.

    If `slots` is None, every sensor of the asset gets an empty list.
    """
    layout = asset.layout
    if slots is None:
        return {sensor: [] for sensor in layout.sensors or (None,)}
    found: dict[str | None, list[int]] = defaultdict(list)
    for slot in slots:
        tag = layout.tag(layout.slots[slot])
        readers = (tag.sensors if tag else tuple(layout.sensors)) or (None,)
        for sensor in readers:
            found[sensor].append(slot)
    return found


def named(asset: Asset) -> dict[str, Any]:
    """Returns {"asset": name} for an audit entry, or {} for a sensor's private, unnamed asset."""
    return {"asset": asset.name} if asset.name else {}
