"""Enters the lab results of a file. One that is refused does not stop the others."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection

from nowlab.errors import ConflictError, InvalidError
from nowlab.files.table import FileResult
from nowlab.messages.base import parse_item
from nowlab.messages.labels import Label
from nowlab.services.labels.editor import Change, FutureTimeError
from nowlab.services.labels.lab_results import ResultEditor, sampling
from nowlab.services.sensor import Sensor

EXPLAINED_REFUSALS = 20
REPEATING_SHARE = 0.8  # of the results that meet a stored one; fewer may agree by chance


@dataclass
class ImportedResults:
    stored: int = 0  # new or corrected
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: list[str] = field(default_factory=list)  # why, for the first few


def import_results(
    connection: Connection, sensor: Sensor, actor: str, results: Sequence[FileResult], dry_run: bool
) -> ImportedResults:
    changes, ids = list(map(_as_change, results)), {result.id for result in results}
    plain = [_as_change(form) for result in results for form in _plain_forms(result)]
    editor = ResultEditor(connection, sensor, actor, changes + plain, imported=True)
    report, twins = ImportedResults(), _stored_as_plain(editor, results)
    for result, change in zip(results, changes, strict=True):
        try:
            if result.source:
                parse_item(Label, {"source": result.source})
            change = editor.with_posted_id(change, ids)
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
        if applied.outcome != "unchanged":
            report.stored += 1
        elif applied.detail:
            report.skipped["lab result corrected or retracted since"] += 1
        else:
            report.skipped["lab result already stored"] += 1
    if not dry_run:
        editor.save()
    return report


def _why(error: Exception) -> str:
    if isinstance(error, ConflictError):
        return "in conflict with a stored one"
    return "drawn in the future" if isinstance(error, FutureTimeError) else "that was refused"


def _plain_forms(result: FileResult) -> list[FileResult]:
    """What a composite or an analyser's result is if its end or source is not read."""
    times = dict.fromkeys([result.drawn, result.last]) if result.end or result.source else {}
    return [
        replace(result, drawn=time, id=None, arrived=None, end=None, source="") for time in times
    ]


def _stored_as_plain(editor: ResultEditor, results: Sequence[FileResult]) -> dict[FileResult, str]:
    """Those that an earlier import stored in a plain form, with that one's id."""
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
    fields = {"drawn": result.drawn, "value": result.value, "qualifier": result.qualifier}
    optional = {"batch": result.batch, "arrived": result.arrived}
    optional |= sampling(result.drawn, result.end, result.source)
    return Change(result.id, fields | {name: one for name, one in optional.items() if one})
