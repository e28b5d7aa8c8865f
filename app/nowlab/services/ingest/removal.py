"""Removes a range of samples that an admin names."""

from collections.abc import Sequence

from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import readings_of
from nowlab.errors import InvalidError
from nowlab.messages.samples import RemovalQuery, RemovalReport
from nowlab.services.access import Caller
from nowlab.services.asset import Asset
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.removal_log import RemovalLog
from nowlab.services.ingest.sample_audit import record
from nowlab.services.preconditions import require_owner_as_seen
from nowlab_storage.clock import to_iso
from nowlab_storage.historian import history_changes, removal
from nowlab_storage.historian.expiry import Span


def remove_sensor_samples(
    context: ServiceContext, caller: Caller, name: str, query: RemovalQuery
) -> RemovalReport:
    """Removes a time range of a sensor's samples.

    On a shared asset, only the readings of the sensor's inputs are removed.
    """
    with context.database.read() as connection:
        sensor = context.sensor(connection, name)
        asset = context.asset(connection, sensor.state.asset)
    if sensor.layout.shares_asset:
        if foreign := [tag for tag in query.tag if sensor.layout.input_slot(tag) is None]:
            raise InvalidError(f"{foreign[0]!r} is not an input of {name!r}.", "tag")
        if not sensor.layout.inputs:
            raise InvalidError(f"{name!r} reads no tag itself. Remove its asset's samples.", "tag")
        query = query.model_copy(update={"tag": query.tag or list(sensor.layout.inputs)})
    return _remove_range(context, caller, asset, query, [name])


def remove_asset_samples(
    context: ServiceContext, caller: Caller, name: str, query: RemovalQuery
) -> RemovalReport:
    """Removes a time range of an asset's samples, or only the readings of the query's tags."""
    with context.database.read() as connection:
        asset = context.named_asset(connection, name)
    return _remove_range(context, caller, asset, query)


def _remove_range(
    context: ServiceContext,
    caller: Caller,
    asset: Asset,
    query: RemovalQuery,
    through: Sequence[str] = (),
) -> RemovalReport:
    """Removes a time range of samples in short transactions, and logs them for an undo.

    It then blanks the values that later samples held over from the removed readings. If it is cut
    off, the same request completes the work. `through` names the sensors whose ETag
    `query.based_on` may be.
    """
    asset.require_open_to(caller.sensors)
    zone = asset.layout.zone
    span = Span(readings_of(query.start, zone, "start")[0], readings_of(query.end, zone, "end")[1])
    if span.start > span.end:
        raise InvalidError("start is after end.", "start")
    slots = _slots_of_tags(asset, query.tag)
    detail = {"start": to_iso(span.start), "end": to_iso(span.end)}
    tags = asset.layout.keys_at(slots) if slots else None
    log = RemovalLog(caller.name, span, slots)
    resume: int | None = span.start
    while resume is not None:
        with context.database.write() as connection:
            locked = context.refreshed(connection, asset, lock=True)
            locked.require_open_to(caller.sensors)
            if resume == span.start:
                require_owner_as_seen(connection, locked, through, query.based_on)
            removed, resume, readings = removal.remove_piece(
                connection, locked.state, locked.layout.width, Span(resume, span.end), slots
            )
            if removed:
                history_changes.withdraw_from_asset(connection, locked.id, span, tags)
            if removed and not log.samples:  # with the first piece, so that none goes unrecorded
                record(connection, caller.name, "samples.removed", locked, slots, **detail)
            log.add(connection, locked, readings, removed)
    resume = span.end + 1
    while resume is not None:
        with context.database.write() as connection:
            locked = context.refreshed(connection, asset, lock=True)
            _, resume, readings = removal.end_holds(
                connection, locked.state, locked.layout.width, span, slots, resume
            )
            log.add(connection, locked, readings)
            import_id = log.end(connection, locked) if resume is None else None
    return RemovalReport(samples=log.samples, import_id=import_id)


def _slots_of_tags(asset: Asset, tags: Sequence[str]) -> list[int] | None:
    """Returns the named tags' column numbers, or None if none is named. Raises if unknown."""
    slot_of = {tag_key(name): slot for slot, name in enumerate(asset.layout.slots)}
    if unknown := [tag for tag in tags if tag_key(tag) not in slot_of]:
        raise InvalidError(f"No samples of a tag {unknown[0]!r} are kept here.", "tag")
    return [slot_of[tag_key(tag)] for tag in tags] or None
