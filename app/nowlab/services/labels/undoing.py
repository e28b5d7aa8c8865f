"""Takes back what an import did to lab results.

One that it entered is deleted, and one that it corrected is corrected back. One that has been
corrected since stays. If a later import has it too, that one inherits the way back.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from nowlab.services.labels.editor import Change, Fields
from nowlab.services.labels.import_marks import ONLY_REPEATED, ImportMark, Marks
from nowlab.services.labels.lab_results import ResultEditor
from nowlab.services.sensor import Sensor
from nowlab_storage import sensors
from nowlab_storage.labels.results import ResultStore, StoredResult
from nowlab_storage.registry import deployments


class UndoingEditor(ResultEditor):
    """Undoes an import's marks on the results that a locked sensor has for one target."""

    def __init__(
        self, connection: Connection, sensor: Sensor, actor: str, target: str, ids: Sequence[str]
    ) -> None:
        """Reads the results with these `ids` of `target`, which need not be the present target."""
        store = ResultStore(connection, sensor.id, target)
        super().__init__(connection, sensor, actor, [Change(one, {}) for one in ids], store=store)
        self._deleted: list[int] = []

    def undo(self, marks: Marks, later: Sequence[Marks]) -> int:
        """Reverses an import's changes to lab results, saves, and counts those that had to stay.

        `marks` says what the import did to each result. The marks of `later` imports are changed in
        place. The sensor's models, and those that transfer from it, are marked for training.
        """
        stay = sum(
            not self._undo_result(one, marks[one.key], later) for one in [*self._labels.values()]
        )
        self.save()
        self._store.remove(self._deleted)
        sensor, target = self._sensor, self._sensor.layout.target
        sensor.results(self._connection).apply_limits(target.low, target.high)
        sensors.note_labels(self._connection, sensor.id, sensor.settings.target_key)
        sensors.raise_revisions(self._connection, sensor.id, "model_revision")
        for target_id in deployments.list_transfer_targets(self._connection, sensor.name):
            sensors.raise_revisions(self._connection, target_id, "training_revision")
        return stay

    def _undo_result(self, result: StoredResult, mark: ImportMark, later: Sequence[Marks]) -> bool:
        """Queues one result's deletion or restores its old fields, and returns whether it did.

        The result stays if it has been corrected since, or a later import has it too. That import
        then inherits the old fields, so that its own undo can restore them.
        """
        revisions = self._revisions[result.id]
        as_imported = self._compared_fields(revisions[mark.revision - 1].content)
        heir = next((marks for marks in later if result.key in marks), None)
        if heir is not None and heir[result.key] == ONLY_REPEATED:
            heir[result.key] = mark
            return False
        if heir is not None or self._compared_fields(result._asdict()) != as_imported:
            theirs = heir and heir[result.key]
            if (
                heir
                and theirs
                and theirs.before
                and self._compared_fields(theirs.before) == as_imported
            ):
                before = mark.before and theirs.before | mark.before
                heir[result.key] = ImportMark(theirs.revision, before)
            revisions[-1].messages.append({"undoes": [mark.revision]})
            self._unsaved.setdefault(result.id, revisions[-1].number)
            return False
        if mark.before is None:
            self._deleted.append(result.key)
        else:
            old = result._replace(**mark.before, suspect=None, unused=None, checked_drawn=None)
            undoes = {"undoes": [mark.revision, len(revisions) + 1]}
            self._revise(old, "correct", Change(result.id, undoes, "correct"))
        return True

    def _compared_fields(self, fields: Fields) -> list[Any]:
        """Returns a result's times, batch, source, value and qualifier, as a list to compare."""
        return [fields[name] for name in self.PLACE + self.FINDING]
