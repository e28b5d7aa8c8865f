"""Keeps what a removal of samples takes, so that it can be undone as an import can."""

from collections.abc import Sequence

from sqlalchemy import Connection

from nowlab.errors import ConflictError
from nowlab.messages.imports import ImportSummary
from nowlab.services.asset import Asset
from nowlab_storage.clock import to_datetime
from nowlab_storage.db.tables import prior_blocks
from nowlab_storage.historian import block_store, import_log
from nowlab_storage.historian.expiry import Span
from nowlab_storage.historian.import_log import LoggedImport
from nowlab_storage.historian.sample_set import SampleSet
from nowlab_storage.historian.staging import start_import


class RemovalLog:
    """Saves the readings that one removal request deletes, piece by piece, for an undo.

    Each piece is saved in its own transaction. A retry continues the same record.
    """

    def __init__(self, actor: str, span: Span, slots: Sequence[int] | None) -> None:
        self._actor = actor
        self._digest = f"{span.start} {span.end} {sorted(slots or ())}"
        self._id: int | None = None
        self.samples = 0

    def add(self, connection: Connection, locked: Asset, taken: SampleSet, count: int = 0) -> None:
        """Saves the readings that one piece of the removal has `taken`, for an undo to restore.

        It starts the removal's record if needed, and adds `count` to the number of samples removed.
        """
        if not len(taken):
            return
        first, last = map(to_datetime, taken.times[[0, -1]].tolist())
        if logged := self._unfinished_record(connection, locked):
            self._id, summary = logged.id, ImportSummary.model_validate(logged.summary)
        else:
            self._id = start_import(connection, locked.id)
            summary = ImportSummary(
                kind="removal", actor=self._actor, samples=0, first_time=first, last_time=last
            )
            begun = {"revision": locked.state.sample_revision + 1, "digest": self._digest}
            import_log.change(connection, self._id, state="partial", **begun)
        block_store.put(connection, prior_blocks, self._id, taken)
        summary.samples, summary.last_time = summary.samples + count, last
        import_log.change(connection, self._id, summary=summary.model_dump(mode="json"))
        self.samples += count

    def end(self, connection: Connection, locked: Asset) -> int | None:
        """Marks the removal as done, and returns its record's id, or None if it has no record.

        A retry gets the id of the first request.
        """
        logged = import_log.with_digest(connection, locked.id, self._digest)
        if logged is not None:
            import_log.change(connection, logged.id, state="done")
        return logged and logged.id

    def _unfinished_record(self, connection: Connection, locked: Asset) -> LoggedImport | None:
        """Returns this removal's unfinished record, or None if a new record must be begun.

        A record is not continued once the asset has a later record, such as an import's. Raises if
        the removal was undone while it ran.
        """
        own = import_log.get(connection, self._id) if self._id else None
        if own is not None and own.state in ("undoing", "undone"):
            raise ConflictError("This removal was undone while it ran.")
        logged = import_log.with_digest(connection, locked.id, self._digest)
        if logged is None or logged.state != "partial":
            return None
        return None if import_log.later_ids(connection, logged) else logged
