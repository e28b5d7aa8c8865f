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
from nowlab.services.labels.lab_results import ResultEditor, sampling
from nowlab.services.labels.rounded_times import MINUTE, stored_times_of
from nowlab.services.sensor import Sensor
from nowlab_storage.clock import LATEST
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
    changes, ids = list(map(_as_change, results)), {result.id for result in results}
    plain = [_as_change(form) for result in results for form in _plain_forms(result)]
    moved = [Change(one.id, {}) for one in copies.values()]
    unnamed = _lookups_by_time(sensor.results(connection), [r for r in results if r not in copies])
    concerned = [*changes, *plain, *moved, *unnamed.values()]
    editor = ImportEditor(connection, sensor, actor, concerned, imported=True)
    taken = set(ids)  # a stored result stands for one row only
    report, twins, repeated = ImportedResults(), _stored_as_plain(editor, results), []
    pairs = list(zip(results, changes, strict=True))
    # The copies go first, since they may stand where another result belongs.
    for result, change in sorted(pairs, key=lambda one: one[0] not in copies) if copies else pairs:
        try:
            if result.source:
                parse_item(Label, {"source": result.source})
            if copies and result in copies:
                change = _in_place_of(editor, change, copies[result])
            change = editor.with_posted_id(change, ids)
            if result in unnamed and editor.find(change) is None:
                same = editor.with_posted_id(unnamed[result], taken)
                change = same if same.id else change
            if result in twins and editor.find(change) is None:
                raise ConflictError(
                    f"{twins[result]!r} has this result already, as the lab's spot sample. Correct "
                    f"that one's {'source' if result.source else 'end'}, "
                    "or import into a new sensor."
                )
            applied = editor.apply(change)
        except (ConflictError, InvalidError) as error:
            report.skipped[f"lab result {_why(error)}"] += 1
            if len(report.rejected) < EXPLAINED_REFUSALS:
                report.rejected.append(error.detail)
            continue
        taken.add(applied.id)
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


def _lookups_by_time(store: ResultStore, results: Sequence[FileResult]) -> dict[FileResult, Change]:
    """Finds the file's results that may be stored under another id or a rounded time.

    It maps each to a change with no id and the stored time, by which to look the result up. A
    LIMS's export need not have the ids, or the seconds, that its connector gave.
    """
    if not (times := [one.drawn for one in results]):
        return {}
    span = min(times) - MINUTE, max(times) + MINUTE
    stored = store.drawn_between(*span, LATEST, retracted=True, source=None)
    lab = stored_times_of(*([r.drawn for r in own if not r.source] for own in (results, stored)))
    ids, stored_times, lookups = {one.id for one in stored}, {one.drawn for one in stored}, {}
    for one in results:
        drawn = one.drawn if one.source else lab.get(one.drawn, one.drawn)
        needs_lookup = one.id not in ids if one.id else drawn != one.drawn
        if needs_lookup and drawn in stored_times:
            lookups[one] = _as_change(replace(one, id=None, drawn=drawn, arrived=None))
    return lookups


def _in_place_of(editor: ResultEditor, change: Change, copy: StoredResult) -> Change:
    """Returns `change` as a correction that moves the stored result `copy` to the change's time.

    If the change has another id, it retracts `copy` in the editor instead, and returns the change
    as it is.
    """
    revision = editor.revision_of(copy.id)
    if change.id in (None, copy.id):
        return replace(change, id=copy.id, action="correct", revision=revision)
    editor.apply(Change(copy.id, {}, "retract", revision))
    return change


def _why(error: Exception) -> str:
    """Returns the reason under which the import's report counts a result refused with `error`."""
    if isinstance(error, ConflictError):
        return "in conflict with a stored one"
    return "drawn in the future" if isinstance(error, FutureTimeError) else "that was refused"


def _plain_forms(result: FileResult) -> list[FileResult]:
    """Returns copies of a composite or analyser result as spot samples at its start and its end.

    An import that did not read the end or the source would have stored one of these. For a spot lab
    sample the list is empty.
    """
    times = dict.fromkeys([result.drawn, result.last]) if result.end or result.source else {}
    return [
        replace(result, drawn=time, id=None, arrived=None, end=None, source="") for time in times
    ]


def _stored_as_plain(editor: ResultEditor, results: Sequence[FileResult]) -> dict[FileResult, str]:
    """Finds the composites and analyser results that are stored already as spot lab samples.

    Returns the stored id of each. Matches count only if REPEATING_SHARE of the results that meet a
    stored one also repeat its value, since a few may agree by chance.
    """
    spots = {one.drawn for one in results if not _plain_forms(one)}
    twins: dict[FileResult, str] = {}
    for edge in (0, -1):  # at their starts, or at their ends
        same, met = {}, 0
        for result in results:
            if not (forms := _plain_forms(result)) or forms[edge].drawn in spots:
                continue
            change = editor.with_posted_id(_as_change(forms[edge]), ())
            old = editor.find(change)
            met += old is not None
            if old and change.id and not (old.retracted and result.source):
                same[result] = old.id
        twins |= same if len(same) >= REPEATING_SHARE * met else {}
    return twins


def _as_change(result: FileResult) -> Change:
    """Converts a file's lab result to a change for the editor, without its blank fields."""
    fields = {"drawn": result.drawn, "value": result.value, "qualifier": result.qualifier}
    optional = {"batch": result.batch, "arrived": result.arrived}
    optional |= sampling(result.drawn, result.end, result.source)
    return Change(result.id, fields | {name: one for name, one in optional.items() if one})
