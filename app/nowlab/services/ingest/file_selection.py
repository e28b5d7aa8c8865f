"""Picks the samples and the lab results out of a plant file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nowlab.errors import InvalidError, TooLargeError
from nowlab.files.reader import read_table
from nowlab.files.results import lab_results
from nowlab.files.table import FileError, FileResult, ReadOptions, Table
from nowlab.limits import MAX_IMPORTED_RESULTS
from nowlab.tag_names import tag_key
from nowlab.times import CLOCK_SLACK, OLDEST
from nowlab_models.core.arrays import Floats, Ints
from nowlab_storage.clock import now

ABSURD_TIME = "time before 1971 or in the future"


@dataclass(frozen=True)
class FileData:
    """What a file holds for one sensor."""

    table: Table
    columns: dict[str, int]  # input name -> its column
    rows: Ints  # those that are samples
    results: Sequence[FileResult]
    skipped: Counter[str]

    def values(self, rows: Ints) -> Floats:
        return self.table.values[rows[:, None], list(self.columns.values())]


def read_plant_file(path: Path, options: ReadOptions, expected: Sequence[str] = ()) -> Table:
    try:
        return read_table(path, options, expected)
    except FileError as error:
        raise InvalidError(str(error), error.option) from error


def select_data(table: Table, inputs: Sequence[str], target: str | None) -> FileData:
    """What a file holds for one sensor."""
    load, results = select_for_targets(table, inputs, [target] if target else [])
    return replace(load, results=results.get(target or "", []))


def select_for_targets(
    table: Table, inputs: Sequence[str], targets: Sequence[str]
) -> tuple[FileData, dict[str, list[FileResult]]]:
    """The samples, and apart from them the lab results of each target that has a column."""
    columns = _columns(table, inputs)
    labs = {
        target: lab_results(table, at, beside_process=bool(columns))
        for target, at in _columns(table, targets).items()
    }
    if not columns and not labs:
        raise InvalidError(
            f"No column is named as an input or the target. The file has numbers in "
            f"{_some(table.columns)}; the sensor expects {_some([*inputs, *targets])}."
        )
    latest, skipped, results = now() + CLOCK_SLACK, Counter(table.skipped), {}
    for target, lab in labs.items():
        results[target] = [result for result in lab.results if OLDEST <= result.drawn <= latest]
        skipped[ABSURD_TIME] += len(lab.results) - len(results[target])
        skipped["held lab value"] += lab.held
        skipped["lab result that is not a number"] += lab.unreadable
    if sum(map(len, results.values())) > MAX_IMPORTED_RESULTS:
        raise TooLargeError(f"A file may hold {MAX_IMPORTED_RESULTS} lab results. Split it.")

    filled = np.zeros(len(table.times), bool)
    for at in columns.values():
        filled |= np.isfinite(table.values[:, at])
    timely = (table.times >= OLDEST) & (table.times <= latest)
    skipped[ABSURD_TIME] += int((filled & ~timely).sum())
    if columns:
        labeled = np.isin(table.times, [one.drawn for lab in labs.values() for one in lab.results])
        skipped["every input blank"] += int((~filled & ~labeled).sum())
    rows = np.flatnonzero(filled & timely)
    if skipped[ABSURD_TIME] and not len(rows) and not any(results.values()):
        raise InvalidError("Every time is before 1971 or in the future.", "time_column")
    return FileData(table, columns, rows, [], +skipped), results


def _columns(table: Table, names: Sequence[str]) -> dict[str, int]:
    found = {tag_key(column): at for at, column in reversed(list(enumerate(table.columns)))}
    return {name: found[tag_key(name)] for name in names if tag_key(name) in found}


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (" and more" if len(names) > 12 else "") or "no column"
