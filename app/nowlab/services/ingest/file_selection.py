"""Picks the samples and the lab results out of a plant file.

The file reader is imported only when it is used, since serving must not need Polars.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nowlab.errors import InvalidError, TooLargeError
from nowlab.files.table import NO_TIME, FileError, FileResult, ReadOptions, Table
from nowlab.limits import MAX_IMPORTED_RESULTS
from nowlab.processor import require_polars
from nowlab.tag_names import tag_key
from nowlab.times import CLOCK_SLACK, OLDEST
from nowlab_models.core.arrays import Floats, Ints
from nowlab_storage.clock import now

ABSURD_TIME = "time before 1971 or in the future"
UNKNOWN_BATCH = "undated lab result of a batch with no samples"

_TOO_MANY = f"A file may hold {MAX_IMPORTED_RESULTS} lab results. Split it."

BatchEnd = Callable[[str], int | None]  # the time of a batch's last sample


@dataclass(frozen=True)
class FileData:
    """What a file holds for one sensor."""

    table: Table
    columns: dict[str, int]  # input name -> its column
    rows: Ints  # those that are samples
    results: Sequence[FileResult]
    skipped: Counter[str]
    copies: tuple[str, ...] = ()  # a sentence for each input that repeats the lab's results

    def values(self, rows: Ints) -> Floats:
        return self.table.values[rows[:, None], list(self.columns.values())]


def read_plant_file(path: Path, options: ReadOptions, expected: Sequence[str] = ()) -> Table:
    """The table may be undated, and may hold columns that cannot be samples. Select from it."""
    require_polars()
    from nowlab.files.reader import read_table

    with _as_refusal():
        return read_table(path, options, expected, by_batch=True)


def options_for(path: Path, options: ReadOptions) -> ReadOptions:
    """One file's share of the options that a history and its lab file have in common."""
    require_polars()
    from nowlab.files.reader import fitted_options

    with _as_refusal():
        return fitted_options(path, options)


def require_samples(table: Table, columns: Iterable[str]) -> None:
    """Refuse columns that have no times, or two values at one time."""
    with _as_refusal():
        for column in filter(table.not_samples.__contains__, columns):
            raise table.not_samples[column]


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except FileError as error:
        raise InvalidError(str(error), error.option) from error


def select_data(
    table: Table, inputs: Sequence[str], target: str | None, batch_end: BatchEnd | None = None
) -> FileData:
    """What a file holds for one sensor."""
    load, results = select_for_targets(table, inputs, [target] if target else [], batch_end)
    return replace(load, results=results.get(target or "", []))


def select_for_targets(
    table: Table, inputs: Sequence[str], targets: Sequence[str], batch_end: BatchEnd | None = None
) -> tuple[FileData, dict[str, list[FileResult]]]:
    """The samples, and apart from them the lab results of each target that has a column."""
    from nowlab.files.results import lab_results

    columns = _columns(table, inputs)
    require_samples(table, [table.columns[at] for at in columns.values()])
    ends = None if columns or batch_end is None else _batch_ends(table, batch_end)
    if ends:
        note = "Each result is dated at the end of its batch."
        table = replace(table, understood=(*table.understood, note))
    labs = {
        target: lab_results(table, at, bool(columns), ends)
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
        undated = sum(result.drawn == NO_TIME for result in lab.results)
        skipped[UNKNOWN_BATCH] += undated
        skipped[ABSURD_TIME] += len(lab.results) - len(results[target]) - undated
        skipped["held lab value"] += lab.held
        skipped["lab result that is not a number"] += lab.unreadable
    if sum(map(len, results.values())) > MAX_IMPORTED_RESULTS:
        raise TooLargeError(_TOO_MANY)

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


def _batch_ends(table: Table, batch_end: BatchEnd) -> dict[str, int] | None:
    """For a lab file with batch ids and no dates. None if its rows have times otherwise."""
    if table.dated or table.batches is None:
        return None
    parts = [table, *table.own_clock.values()]
    batches = {batch for part in parts if part.batches is not None for batch in part.batches}
    if len(batches) > MAX_IMPORTED_RESULTS:
        raise TooLargeError(_TOO_MANY)
    ends = {batch: end for batch in batches if batch and (end := batch_end(batch)) is not None}
    if not ends and table.times.max() < OLDEST:  # nor did a period date them
        raise InvalidError(
            "No column holds dates, so each result is dated by its batch. But there are no "
            f"samples of {_some(sorted(batches))}. Import the samples first, with the same ids."
        )
    return ends or None


def _columns(table: Table, names: Sequence[str]) -> dict[str, int]:
    found = {tag_key(column): at for at, column in reversed(list(enumerate(table.columns)))}
    return {name: found[tag_key(name)] for name in names if tag_key(name) in found}


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (" and more" if len(names) > 12 else "") or "no column"
