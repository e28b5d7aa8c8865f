"""Audit entries about an asset's samples. Each of its sensors gets one."""

from typing import Any

from sqlalchemy import Connection

from nowlab.services.asset import Asset
from nowlab.services.context import ServiceContext
from nowlab_storage.admin import audit


def record(connection: Connection, actor: str, action: str, asset: Asset, **detail: Any) -> None:
    """For a deliberate change, in its transaction."""
    for sensor in _sensors(asset):
        audit.record(connection, actor, action, sensor, **_named(asset), **detail)


def note_incident(
    context: ServiceContext, actor: str, action: str, asset: Asset, message: str, count: int
) -> None:
    """For trouble that may repeat with every sample."""
    for sensor in _sensors(asset):
        context.incidents.note(
            actor, action, sensor, message, asset.name or "", count, **_named(asset)
        )


def _sensors(asset: Asset) -> list[str | None]:
    return [*asset.layout.sensors] or [None]


def _named(asset: Asset) -> dict[str, Any]:
    return {"asset": asset.name} if asset.name else {}
