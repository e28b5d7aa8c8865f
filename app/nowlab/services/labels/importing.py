"""Enters the lab results of a file. One that is refused does not stop the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError
from nowlab.files.table import FileResult
from nowlab.messages.base import parse_item
from nowlab.messages.labels import Label
from nowlab.services.labels.editor import Change, FutureTimeError
from nowlab.services.labels.import_marks import ENTERED, ONLY_REPEATED, ImportMark, Marks
from nowlab.services.labels.lab_results import ResultEditor, end_and_source
from nowlab.services.labels.repeats import match_file_rows
from nowlab.services.sensor import Sensor
from nowlab_storage.labels.results import ResultStore, StoredResult

EXPLAINED_REFUSALS = 20
EXAMPLES = 3  # of the results that it replaces
REPEATING_SHARE = 0.8  # of the results that meet a stored one; fewer may agree by chance
_RESTORED = "arrived", "known", "confirmed", "retracted"  # by an undo, beside what a result says


@dataclass
class ImportedResults:
    stored: int = 0  # new or corrected
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: list[str] = field(default_factory=list)  # why, for the first few
    replaced: int = 0  # stored results that get another value or time
    examples: list[str] = field(default_factory=list)
    marks: Marks = field(default_factory=dict)  # none in a dry run


class ImportEditor(ResultEditor):
    """A result editor that also tells what its changes have replaced."""

    def note_changes(self, report: ImportedResults, repeated: Sequence[str]) -> None:
        """Fills in the report's undo marks, its count of replaced results, and some examples.

        `repeated` has the ids that the file only repeated. Call it after `save`, unless in a dry
        run.
        """
        marks = {self._labels[one].key: ONLY_REPEATED for one in repeated}
        first = {new.id: old for _, new, old in reversed(self._log)}
        for result_id, old in reversed(first.items()):
            new = self._labels[result_id]
            if old is None:
                marks[new.key] = ENTERED
                continue
            facts, fields = self.PLACE + self.FINDING, old._asdict()
            changed = [name for name in _RESTORED if fields[name] != getattr(new, name)]
            before = {name: fields[name] for name in (*facts, *changed)}
            marks[new.key] = ImportMark(self.revision_of(result_id), before)
            if new.retracted != old.retracted or self._differs(new, fields, facts):
                report.replaced += 1
                if len(report.examples) < EXAMPLES and not new.retracted:
                    was, now = self._describe(fields), self._describe(new._asdict())
                    report.examples.append(f"The result {was} would become {now}.")
        report.marks = marks


def import_results(
    connection: Connection,
    sensor: Sensor,
    actor: str,
    results: Sequence[FileResult],
    dry_run: bool,
    copies: Mapping[FileResult, StoredResult],
) -> ImportedResults:
    """Stores a file's lab results for a locked sensor, and reports what became of them.

    `copies` maps a result of the file to the same result stored at another time, which is moved to
    the file's time. A dry run stores nothing.
    """
    store = sensor.results(connection)
    rows = {result: _as_change(result) for result in results}
    in_place = [result for result in rows if result not in copies]
    moved_ids = [one.id for one in copies.values()]
    matched = match_file_rows(store, [rows[one] for one in in_place], not dry_run, moved_ids)
    rows.update(zip(in_place, matched, strict=True))
    plain = [_as_change(form) for result in results for form in _as_spot_samples(result)]
    moved = [Change(one, {}) for one in moved_ids]
    editor = ImportEditor(
        connection, sensor, actor, [*rows.values(), *plain, *moved], imported=True
    )
    report, twins, repeated = ImportedResults(), _stored_as_spot_samples(store, editor, results), []
    # The copies go first, since they may stand where another result belongs.
    for result in sorted(results, key=lambda one: one not in copies) if copies else results:
        change = rows[result]
        try:
            if result.source:
                parse_item(Label, {"source": result.source})
            if copies and result in copies:
                change = _as_move_of_copy(editor, change, copies[result])
            if result in twins and editor.find(change) is None:
                raise ConflictError(
                    f"{twins[result]!r} has this result already, as the lab's spot sample. Correct "
                    f"that one's {'source' if result.source else 'end'}, "
                    "or import into a new sensor."
                )
            applied = editor.apply(change)
        except (ConflictError, InvalidError) as error:
            report.skipped[f"lab result {_skip_reason(error)}"] += 1
            if len(report.rejected) < EXPLAINED_REFUSALS:
                report.rejected.append(error.detail)
            continue
        if applied.outcome != "unchanged":
            report.stored += 1
        elif applied.detail:
            report.skipped["lab result corrected or retracted since"] += 1
        else:
            report.skipped["lab result already stored"] += 1
            repeated.append(applied.id)
    if not dry_run:
        editor.save()
    editor.note_changes(report, repeated)
    return report


def _as_move_of_copy(editor: ResultEditor, change: Change, copy: StoredResult) -> Change:
    """Returns `change` as a correction that moves the stored result `copy` to the change's time.

    If the change has another id, it retracts `copy` in the editor instead, and returns the change
    as it is.
    """
    revision = editor.revision_of(copy.id)
    if change.id in (None, copy.id):
        return replace(change, id=copy.id, action="correct", revision=revision)
    editor.apply(Change(copy.id, {}, "retract", revision))
    return change


def _skip_reason(error: Exception) -> str:
    """Returns the reason under which the import's report counts a result refused with `error`."""
    if isinstance(error, ConflictError):
        return "in conflict with a stored one"
    return "drawn in the future" if isinstance(error, FutureTimeError) else "that was refused"


def _as_spot_samples(result: FileResult) -> list[FileResult]:
    """Returns copies of a composite or analyser result as spot samples at its start and its end.

    An import that did not read the end or the source would have stored one of these. For a spot lab
    sample the list is empty.
    """
    times = dict.fromkeys([result.drawn, result.last]) if result.end or result.source else {}
    return [
        replace(result, drawn=time, id=None, arrived=None, end=None, source="") for time in times
    ]


def _stored_as_spot_samples(
    store: ResultStore, editor: ResultEditor, results: Sequence[FileResult]
) -> dict[FileResult, str]:
    """Finds the composites and analyser results that are stored already as spot lab samples.

    Returns the stored id of each. Matches count only if REPEATING_SHARE of the results that meet a
    stored one also repeat its value, since a few may agree by chance.
    """
    spots = {one.drawn for one in results if not _as_spot_samples(one)}
    twins: dict[FileResult, str] = {}
    for edge in (0, -1):  # at their starts, or at their ends
        as_spot = {
            result: forms[edge]
            for result in results
            if (forms := _as_spot_samples(result)) and forms[edge].drawn not in spots
        }
        distinct = list(dict.fromkeys(as_spot.values()))  # two analysers may give the same
        matched = match_file_rows(store, list(map(_as_change, distinct)), save=False)
        changes = dict(zip(distinct, matched, strict=True))
        same, met = {}, 0
        for result, form in as_spot.items():
            old = editor.find(changes[form])
            met += old is not None
            if old and changes[form].id and not (old.retracted and result.source):
                same[result] = old.id
        twins |= same if len(same) >= REPEATING_SHARE * met else {}
    return twins


def _as_change(result: FileResult) -> Change:
    """Converts a file's lab result to a change for the editor, without its blank fields."""
    fields = {"drawn": result.drawn, "value": result.value, "qualifier": result.qualifier}
    optional = {"batch": result.batch, "arrived": result.arrived}
    optional |= end_and_source(result.drawn, result.end, result.source)
    return Change(result.id, fields | {name: one for name, one in optional.items() if one})
