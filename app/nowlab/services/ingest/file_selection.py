"""Picks the samples and the lab results out of a plant file.

The file reader is imported only when it is used, since serving must not need Polars.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import CLOCK_SLACK, OLDEST
from nowlab.errors import InvalidError, TooLargeError
from nowlab.files.spectra import named_as
from nowlab.files.table import (
    DAY,
    EXPORTED_RESULTS,
    NO_TIME,
    UNCLEAR_TIME,
    FileError,
    FileOrFrame,
    FileResult,
    ReadOptions,
    Table,
    WantedCategories,
)
from nowlab.limits import MAX_COMPOSITE_DAYS, MAX_IMPORTED_RESULTS
from nowlab.messages.labels import ExclusionRequest
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.tags import AssetTag
from nowlab.runtime.cpu_features import require_polars
from nowlab_models.core.arrays import Floats, Ints
from nowlab_storage.clock import now, to_iso

ABSURD_TIME = "time before 1971 or in the future"
UNKNOWN_BATCH = "undated lab result of a batch with no samples"

_TOO_MANY = f"A file may hold {MAX_IMPORTED_RESULTS} lab results. Split it."

BatchEnd = Callable[[str], int | None]  # the time of a batch's last sample


@dataclass(frozen=True)
class UpstreamSensor:
    """Describes a sensor that feeds another, so that a backtest can make it."""

    name: str
    settings: SensorSettings
    exclusions: Sequence[ExclusionRequest] = ()


@dataclass(frozen=True)
class FileData:
    """The samples and lab results that a file has for one sensor."""

    table: Table
    columns: dict[str, int]  # tag name -> its column
    rows: Ints  # those that are samples
    results: Sequence[FileResult]
    skipped: Counter[str]
    remarks: tuple[str, ...] = ()  # on the choice of inputs
    no_inputs: frozenset[str] = frozenset()  # columns that only a formula or the like reads
    upstream: Sequence[UpstreamSensor] = ()  # each after those that feed it
    lab_roles: Mapping[str, str] = field(default_factory=dict)  # of a separate lab file's columns
    lab_columns: tuple[str, ...] = ()  # the targets that the table has a column for

    @property
    def inputs(self) -> list[str]:
        """Returns the names of the columns that are inputs, without those read only by formulas."""
        return [name for name in self.columns if name not in self.no_inputs]

    @property
    def lab(self) -> list[FileResult]:
        """Returns the sensor's own lab results, without an analyser's or another sensor's."""
        return [result for result in self.results if not (result.source or result.sensor)]

    @property
    def upstream_tags(self) -> list[AssetTag]:
        """Returns the asset tags that the upstream sensors read."""
        return [tag for one in self.upstream for tag in one.settings.measured_tags]

    @property
    def texts(self) -> dict[float, str]:
        """Returns the text of each category code that occurs in the selected columns."""
        own = (
            self.table.categories.get(self.table.columns[at], {}) for at in self.columns.values()
        )
        return {code: text for texts in own for code, text in texts.items()}

    def values(self, rows: Ints) -> Floats:
        """Returns the readings at these table rows, with a column for each selected tag."""
        return self.table.values[rows[:, None], list(self.columns.values())]


def read_plant_file(
    path: FileOrFrame,
    options: ReadOptions,
    expected: Sequence[str] = (),
    categories: WantedCategories | None = None,
    spectra: Mapping[str, Sequence[str]] | None = None,
) -> Table:
    """Reads a file or frame into a table, which may be undated. Use `select_data` on it."""
    require_polars()
    from nowlab.files.reader import read_table

    with _file_errors_as_invalid():
        table = read_table(path, options, expected, by_batch=True, categories=categories)
        return named_as(table, spectra) if spectra else table


def without_composites(options: ReadOptions) -> ReadOptions:
    """Returns options that read no end times, since a batch's result is of the whole batch."""
    return options.model_copy(update={"end_column": "none"})


def options_for(path: FileOrFrame, options: ReadOptions) -> ReadOptions:
    """Returns the reading options, without any that name a column which this file lacks.

    A history file and its lab file share their options.
    """
    require_polars()
    from nowlab.files.reader import fitted_options

    with _file_errors_as_invalid():
        return fitted_options(path, options)


def require_samples(table: Table, columns: Iterable[str]) -> None:
    """Raises if any of these columns has no times, or has two values at one time."""
    with _file_errors_as_invalid():
        for column in filter(table.not_samples.__contains__, columns):
            raise table.not_samples[column]


@contextmanager
def _file_errors_as_invalid() -> Iterator[None]:
    """Re-raises a FileError from the block as an InvalidError that names the reading option."""
    try:
        yield
    except FileError as error:
        raise InvalidError(str(error), error.option) from error


def select_data(
    table: Table, inputs: Sequence[str], target: str | None, batch_end: BatchEnd | None = None
) -> FileData:
    """Picks one sensor's samples and lab results out of a table."""
    load, results = select_for_targets(table, inputs, [target] if target else [], batch_end)
    return replace(load, results=results.get(target or "", []))


def select_for_targets(
    table: Table, inputs: Sequence[str], targets: Sequence[str], batch_end: BatchEnd | None = None
) -> tuple[FileData, dict[str, list[FileResult]]]:
    """Splits a table into the samples of `inputs`, and the lab results of each target.

    The results are returned separately, by target, so the FileData has none. Rows and results that
    cannot be used are counted in `FileData.skipped`. `batch_end` dates the results of a lab file
    that has batch ids and no dates.
    """
    from nowlab.files.results import lab_results

    columns, lab_columns = _column_indices(table, inputs), _lab_columns(table, targets)
    numeric = [at for at in columns.values() if table.columns[at] not in table.categories]
    if lab_columns and not numeric:  # a grade in a lab file makes no samples
        columns = {}
    require_samples(table, [table.columns[at] for at in columns.values()])
    ends = None if columns or batch_end is None else _batch_ends(table, batch_end)
    if ends:
        note = "Each result is dated at the end of its batch."
        table = replace(table, understood=(*table.understood, note))
    with _file_errors_as_invalid():
        labs = {
            target: lab_results(table, at, bool(columns), ends)
            for target, at in lab_columns.items()
        }
    if not columns and not labs:
        raise InvalidError(
            f"No column is named as an input or the target. The file has numbers in "
            f"{_list_some(table.columns)}; the sensor expects {_list_some([*inputs, *targets])}."
        )
    latest, skipped, results = now() + CLOCK_SLACK, Counter(table.skipped), {}
    for target, lab in labs.items():
        sound = [
            one for one in lab.results if one.drawn >= OLDEST and max(one.drawn, one.last) <= latest
        ]
        results[target] = [one for one in sound if not _composite_flaw(one)]
        skipped.update(filter(None, map(_composite_flaw, sound)))
        table = _with_notes(table, target, sound)
        undated = sum(result.drawn == NO_TIME for result in lab.results)
        skipped[UNKNOWN_BATCH] += undated
        skipped[ABSURD_TIME] += len(lab.results) - len(sound) - undated
        skipped["held lab value"] += lab.held
        skipped["lab result that is not a number"] += lab.unreadable
    if sum(map(len, results.values())) > MAX_IMPORTED_RESULTS:
        raise TooLargeError(_TOO_MANY)

    filled = np.zeros(len(table.times), bool)
    for at in numeric or columns.values():
        filled |= np.isfinite(table.values[:, at])
    timely = (table.times >= OLDEST) & (table.times <= latest)
    skipped[ABSURD_TIME] += int((filled & ~timely).sum())
    if columns:
        labeled = np.isin(table.times, [one.drawn for lab in labs.values() for one in lab.results])
        skipped["every input blank"] += int((~filled & ~labeled).sum())
    rows = np.flatnonzero(filled & timely)
    if skipped[ABSURD_TIME] and not len(rows) and not any(results.values()):
        raise InvalidError("Every time is before 1971 or in the future.", "time_column")
    return FileData(table, columns, rows, [], +skipped, lab_columns=tuple(labs)), results


def _lab_columns(table: Table, targets: Sequence[str]) -> dict[str, int]:
    """Returns the column index of each target that the table has.

    An export of results has a single unnamed column, which serves a single target and is refused
    for several.
    """
    if table.columns != (EXPORTED_RESULTS,):
        return _column_indices(table, targets)
    if len(targets) > 1:
        raise InvalidError("An export of results names no target. Import it into its sensor.")
    return dict.fromkeys(targets, 0)


def _composite_flaw(result: FileResult) -> str | None:
    """Returns why a composite result must be skipped, or None if it is sound or no composite."""
    if result.end is None:
        return None
    if result.end == UNCLEAR_TIME:
        return "composite whose end is unreadable, or needs its date"
    if not 0 < result.end - result.drawn <= MAX_COMPOSITE_DAYS * DAY:
        return f"composite that ends before its start, or over {MAX_COMPOSITE_DAYS} days after it"
    return "result of an analyser with an end" if result.source else None


def _with_notes(table: Table, target: str, results: Sequence[FileResult]) -> Table:
    """Adds notes to the table on results that are composites, an analyser's, or skipped."""
    counts = Counter(f"from the analyser {one.source}" for one in results if one.source)
    counts["composites"] = sum(one.end is not None and not _composite_flaw(one) for one in results)
    said = [f"{count} results of {target} are {kind}." for kind, count in (+counts).most_common(10)]
    if flawed := next(filter(_composite_flaw, results), None):
        said.append(
            f"The result of {to_iso(flawed.drawn)} is skipped: it is a {_composite_flaw(flawed)}. "
            "If the file has no composites, set end_column to none."
        )
    return replace(table, understood=(*table.understood, *said), warnings=(*table.warnings, *said))


def _batch_ends(table: Table, batch_end: BatchEnd) -> dict[str, int] | None:
    """Returns each batch's end time, for dating a lab file that has batch ids and no dates.

    Returns None for any other file. Raises if the results cannot be dated at all.
    """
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
            f"samples of {_list_some(sorted(batches))}. Import the samples first, with the "
            "same ids."
        )
    return ends or None


def _column_indices(table: Table, names: Sequence[str]) -> dict[str, int]:
    """Returns the index of the first column with each of these names, where there is one."""
    found = {tag_key(column): at for at, column in reversed(list(enumerate(table.columns)))}
    return {name: found[tag_key(name)] for name in names if tag_key(name) in found}


def _list_some(names: Sequence[str]) -> str:
    """Joins the first few names for a message."""
    return ", ".join(names[:12]) + (" and more" if len(names) > 12 else "") or "no column"
