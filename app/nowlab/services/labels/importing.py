"""Enters the lab results of a file. One that is refused does not stop the others."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from nowlab.errors import ConflictError
from nowlab.files.table import FileResult
from nowlab.services.labels.editor import Change, FutureTimeError
from nowlab.services.labels.lab_results import ResultEditor
from nowlab.services.sensor import Sensor

EXPLAINED_REFUSALS = 20


@dataclass
class ImportedResults:
    stored: int = 0  # new or corrected
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: list[str] = field(default_factory=list)  # why, for the first few


def import_results(
    connection: Connection, sensor: Sensor, actor: str, results: Sequence[FileResult], dry_run: bool
) -> ImportedResults:
    changes, ids = list(map(_as_change, results)), {result.id for result in results}
    editor = ResultEditor(connection, sensor, actor, changes, imported=True)
    report = ImportedResults()
    for change in changes:
        try:
            applied = editor.apply(editor.with_posted_id(change, ids))
        except (ConflictError, FutureTimeError) as error:
            conflict = isinstance(error, ConflictError)
            why = "in conflict with a stored one" if conflict else "drawn in the future"
            report.skipped[f"lab result {why}"] += 1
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


def _as_change(result: FileResult) -> Change:
    fields = {"drawn": result.drawn, "value": result.value, "qualifier": result.qualifier}
    optional = {"batch": result.batch, "arrived": result.arrived}
    return Change(result.id, fields | {name: one for name, one in optional.items() if one})
