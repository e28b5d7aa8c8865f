"""Undoes an import or a removal of samples.

The first transaction takes back its lab results and its first samples, and puts the undo on record.
From then on anyone completes it: this request, a retry of it, or a worker.
"""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from sqlalchemy import Connection

from nowlab.errors import ForbiddenError, NotFoundError
from nowlab.messages.imports import ImportView
from nowlab.services.asset import Asset
from nowlab.services.context import ServiceContext
from nowlab.services.ingest.added_tags import drop_tags, tags_without_readings
from nowlab.services.ingest.import_parts import later_parts
from nowlab.services.ingest.import_records import ImportViews, is_open_to
from nowlab.services.labels.import_marks import ONLY_REPEATED, marks_from, stored_form
from nowlab.services.labels.undoing import UndoingEditor
from nowlab.services.preconditions import require_owner_as_seen
from nowlab.services.sensor import Sensor
from nowlab_storage import sensors
from nowlab_storage.admin import audit
from nowlab_storage.clock import now, to_iso
from nowlab_storage.db.tables import imports
from nowlab_storage.historian import assets, fetch_log, history_changes, import_log
from nowlab_storage.historian.import_log import LoggedImport
from nowlab_storage.historian.undoing import undo_piece
from nowlab_storage.labels.results import owners_of


def find_import(
    context: ServiceContext, connection: Connection, import_id: int, allowed: Collection[str] | None
) -> ImportView:
    """Returns an import's view. Raises if it is unknown, or concerns sensors outside `allowed`."""
    view = ImportViews(context, connection).of(_require_import(connection, import_id))
    if view is None:
        raise _unknown_import_error(import_id)
    if not is_open_to(view, allowed):
        raise ForbiddenError("This needs a key that covers every sensor that the import concerns.")
    return view


def undo_import(
    context: ServiceContext,
    actor: str,
    import_id: int,
    allowed: Collection[str] | None,
    based_on: str | None = None,
) -> ImportView:
    """Undoes an import or a removal, and returns its record. Undoing it again changes nothing."""
    with context.database.alone() as connection:
        logged = _lock_import(connection, import_id)
        view = find_import(context, connection, import_id, allowed)
        parts = later_parts(connection, logged)
        if logged.state in ("partial", "done"):
            require_owner_as_seen(
                connection, _require_asset(connection, logged), view.sensors, based_on
            )
            kept = _undo_results(connection, actor, logged)
            undone = {"undone_by": actor, "undone_at": to_iso(now()), "kept_labels": kept}
            summary = logged.summary | undone
            import_log.change(connection, import_id, state="undoing", labels=None, summary=summary)
            detail = {"import_id": import_id} | ({"asset": view.asset} if view.asset else {})
            for sensor in (*view.sensors,) or (None,):
                audit.record(connection, actor, f"{view.kind}.undone", sensor, **detail)
            fetch_log.cancel(connection, import_id=import_id)
            for part in parts:
                import_log.change(connection, part.id, state="undoing")
            if not parts:
                _undo_next_piece(connection, import_id)
    for one in (*reversed(parts), logged):
        _complete(context, one.id)
    with context.database.read() as connection:
        return find_import(context, connection, import_id, None)


def complete_undos(context: ServiceContext) -> None:
    """Finishes the undos that were cut off."""
    with context.database.read() as connection:
        begun = import_log.being_undone(connection)
    for import_id in begun:
        with suppress(NotFoundError):
            _complete(context, import_id)


def _complete(context: ServiceContext, import_id: int) -> None:
    """Undoes the rest of an import's samples, piece by piece, and then drops its unused tags."""
    database, more = context.database, True
    with database.read() as connection:
        if _require_import(connection, import_id).state != "undoing":
            return
    while more:
        with database.write(patient=True) as connection:
            more = _undo_next_piece(connection, import_id)
    while True:
        with database.read() as connection:
            if (logged := _require_import(connection, import_id)).state != "undoing":
                return
        empty = tags_without_readings(database, logged)
        with database.alone(patient=True) as connection:
            logged = _lock_import(connection, import_id)
            asset = _require_asset(connection, logged)
            if logged.state == "undoing" and asset.state.bulk_revision <= empty.revision:
                summary = logged.summary | {
                    "kept_tags": drop_tags(connection, asset, logged, empty)
                }
                import_log.change(connection, import_id, state="undone", summary=summary)


def _undo_next_piece(connection: Connection, import_id: int) -> bool:
    """Undoes the next piece of an import's samples. Returns whether any are left."""
    logged = _lock_import(connection, import_id)
    asset = _require_asset(connection, logged)
    piece = undo_piece(connection, logged, asset.layout.width)
    if piece is not None:
        history_changes.note_for_asset(connection, asset.id, piece.span.start)
        if tags := asset.layout.keys_at(piece.withdrawn):
            history_changes.withdraw_from_asset(connection, asset.id, piece.span, tags)
        kept = {"kept_readings": logged.summary["kept_readings"] + piece.kept}
        import_log.change(connection, import_id, summary=logged.summary | kept)
    more = piece is not None and not piece.last
    if not more and not logged.new_slots:
        import_log.change(connection, import_id, state="undone")
    return more


def _undo_results(connection: Connection, actor: str, logged: LoggedImport) -> int:
    """Takes back the lab results that an import entered or changed.

    Returns how many results stay, because they have been repeated or corrected since.
    """
    marks = marks_from(import_log.labels(connection, logged.id))
    made = [key for key, mark in marks.items() if mark != ONLY_REPEATED]
    if not made:
        return 0
    later = {
        one: marks_from(import_log.labels(connection, one))
        for one in import_log.later_ids(connection, logged, imports.c.labels.is_not(None))
    }
    later = {one: theirs for one, theirs in later.items() if not theirs.keys().isdisjoint(made)}
    groups, kept = defaultdict(list), 0
    for sensor_id, target, result_id in owners_of(connection, made):
        groups[sensor_id, target].append(result_id)
    states = {state.id: state for state in sensors.list_all(connection)}
    for (sensor_id, target), ids in groups.items():
        sensor = Sensor.load(connection, states[sensor_id])
        editor = UndoingEditor(connection, sensor, actor, target, ids)
        kept += editor.undo(marks, list(later.values()))
    for one, theirs in later.items():
        import_log.change(connection, one, labels=stored_form(theirs))
    return kept


def _lock_import(connection: Connection, import_id: int) -> LoggedImport:
    """Locks an import's asset, and returns the import's record as read under the lock.

    It also locks any asset to which a sensor with the import's lab results has moved.
    """
    logged = _require_import(connection, import_id)
    takers = logged.summary.get("sensor_ids", ()) if logged.state == "done" else ()
    homes = (
        {one.asset.id for one in sensors.list_all(connection) if one.id in takers} if takers else ()
    )
    for asset_id in sorted({logged.asset_id, *homes}):
        assets.get(connection, asset_id, lock=True)
    return _require_import(connection, import_id)


def _require_import(connection: Connection, import_id: int) -> LoggedImport:
    """Returns the import's record from the import log, or raises NotFoundError."""
    if (logged := import_log.get(connection, import_id)) is None:
        raise _unknown_import_error(import_id)
    return logged


def _require_asset(connection: Connection, logged: LoggedImport) -> Asset:
    """Loads the asset that an import went into, or raises NotFoundError if it is gone."""
    if (state := assets.get(connection, logged.asset_id)) is None:
        raise _unknown_import_error(logged.id)
    return Asset.load(connection, state)


def _unknown_import_error(import_id: int) -> NotFoundError:
    """Returns the NotFoundError for an import that is not on record."""
    message = f"There is no import {import_id} on record. It goes with its samples' owner, or "
    return NotFoundError(message + "when it is older than the retention.", "import_id")
