"""Extracts lab results from a column of a table."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nowlab.files.reshape.align import usual_interval
from nowlab.files.table import NO_TIME, UNCLEAR_TIME, FileError, FileResult, Table
from nowlab.files.vocabulary import names_an_analyser, names_the_lab
from nowlab_models.core.arrays import Bools, Floats, Ints, Texts


@dataclass(frozen=True)
class LabColumn:
    """Holds the lab results of one column, and counts of the cells that gave none."""

    results: list[FileResult]
    held: int = 0  # cells that only repeated the result before them
    unreadable: int = 0  # cells of words, such as "Not detected", or of bad quality


def lab_results(
    table: Table, column: int, beside_process: bool, batch_ends: Mapping[str, int] | None = None
) -> LabColumn:
    """Returns the results in one column, in the order they were drawn.

    Set `beside_process` if the file also holds process tags. A historian may then have repeated
    each result until the next one, and such a column gives one result for each change.
    With `batch_ends`, each result is dated at its batch's end, and else has NO_TIME.
    A composite's end is as the file has it: it may be UNCLEAR_TIME, or lie before its start.
    """
    name = table.columns[column]
    source = table.own_clock.get(name, table)
    if batch_ends is not None and source.batches is not None:
        ends = [batch_ends.get(batch, NO_TIME) for batch in source.batches]
        source = replace(source, times=np.array(ends, np.int64))
    values = source.values[:, source.columns.index(name)].copy()
    signs = np.full(len(values), "", object)
    for row, (qualifier, limit) in source.censored.get(name, {}).items():
        values[row], signs[row] = limit, qualifier
    rows = np.flatnonzero(~np.isnan(values))
    if beside_process and not table.windows_certain and _samples_have_windows(table):
        source = replace(source, windows=None)
    analysers = np.full(len(values), "", object)
    if source.sources is not None:
        analysers[rows] = _analysers(source.sources[rows], table.guessed_source, name)
    changed = np.ones(len(rows), np.bool_)
    changed[1:] = (np.diff(values[rows]) != 0) | (signs[rows][1:] != signs[rows][:-1])
    held = 0
    one_series = source.windows is None and len(set(analysers[rows])) == 1
    by_batch = source.batches is not None and len(set(source.batches)) > 0.9 * len(values)
    if beside_process and one_series and not by_batch:  # one row a batch repeats nothing
        slower = usual_interval(source.times) > 1.5 * usual_interval(table.times)
        if _is_held(values[rows], rows, changed, slower):
            rows, held = rows[changed], int((~changed).sum())
    rows = rows[np.argsort(source.times[rows], kind="stable")]
    found = _results(source, rows, values, signs, analysers)
    if table.result_shift and batch_ends is None:
        found = [one if one.source else _shifted(one, table.result_shift) for one in found]
    results = sorted(found, key=lambda one: one.drawn)
    return LabColumn(results, held, source.bad_readings.get(name, 0))


def _analysers(cells: Texts, guessed: str | None, name: str) -> list[str]:
    """Returns each result's analyser, or "" for the lab.

    If the source column was `guessed`, a mix of analysers and unknown names is refused.
    """
    named = sorted(set(cells) - {""})
    others = {one for one in named if not names_the_lab(one)}
    analysers, has_lab = set(filter(names_an_analyser, others)), len(others) < len(named)
    if guessed and (analysers != others if has_lab else analysers):
        raise FileError(
            f"The results of {name!r} have a {guessed!r} of {', '.join(named[:10])}. If all but "
            f"the lab are analysers, set source_column to {guessed}. If all results are the "
            "lab's, set result_source to lab. To read only some, set where.",
            "source_column",
        )
    return [cell if cell in (analysers if guessed else others) else "" for cell in cells]


def _shifted(result: FileResult, shift: int) -> FileResult:
    """Returns a lab result with each of its known times moved by `shift` microseconds."""
    drawn, end, arrived = (
        time if time is None or time <= UNCLEAR_TIME else time + shift
        for time in (result.drawn, result.end, result.arrived)
    )
    return replace(result, drawn=drawn or 0, end=end, arrived=arrived)


def _samples_have_windows(table: Table) -> bool:
    """Tells whether most rows have a start and an end, as a historian's hourly means do."""
    clocks = [table.own_clock.get(name, table) for name in table.numeric_columns]
    windows = max(clocks, key=lambda one: len(one.times)).windows
    return windows is not None and bool(np.mean(windows[:, 1] != NO_TIME) > 0.5)


def _is_held(values: Floats, rows: Ints, changed: Bools, slower: bool) -> bool:
    """Tells whether the column repeats each result until the next (sample and hold).

    Nearly every held value lasts for several rows, while chance repeats leave many single rows.
    `slower` says that the column has timestamps of its own, sparser than the table's.
    """
    repeats = ~changed & (np.diff(rows, prepend=-2) == 1)
    runs = np.diff(np.flatnonzero(~repeats), append=len(rows))
    if slower and (len(runs) < 3 or np.median(runs) < 3):
        return False  # on a slow clock of its own, a few equal values are real results
    whole_runs = runs[1:-1] if len(runs) > 2 else runs.max(keepdims=True)  # the file cuts the ends
    if repeats.mean() >= 0.4 and np.mean(whole_runs == 1) < 0.2:
        return True
    # A column may be held in some stretches and interpolated in others. Its commonest value
    # says nothing: real results repeat for long at a detection limit.
    distinct, counts = np.unique(values, return_counts=True)
    others = repeats[values != distinct[counts.argmax()]]
    return bool(others.size and others.mean() >= 0.75)


def _results(
    table: Table, rows: Ints, values: Floats, signs: Texts, analysers: Texts
) -> list[FileResult]:
    """Builds a lab result from each of these rows. Replicates get ids that end in #2 and up."""
    results, seen = [], Counter[str]()
    for row, sample in zip(rows.tolist(), _sample_ids(table, rows), strict=True):
        start, end = (0, NO_TIME) if table.windows is None else table.windows[row].tolist()
        drawn, composite = (table.times.item(row), None) if end == NO_TIME else (start, end)
        batch = "" if table.batches is None else table.batches[row]
        arrived = NO_TIME if table.arrived is None else table.arrived.item(row)
        extras = (str(one) for one in (composite, analysers[row]) if one)
        identity = sample or "/".join([f"{drawn}/{batch}", *extras])
        seen[identity] += 1
        # The first keeps its id, so that it still matches when a later export adds a second.
        own = f"{identity}#{seen[identity]}" if seen[identity] > 1 else sample or None
        known = arrived if arrived != NO_TIME and arrived >= max(drawn, end) else None
        value, source = float(values[row]), analysers[row]
        results.append(FileResult(drawn, value, signs[row], batch, own, known, composite, source))
    return results


def _sample_ids(table: Table, rows: Ints) -> list[str]:
    """Returns the sample ids, or blanks if they recur at other times, as product names would."""
    if table.ids is not None:
        ids: list[str] = table.ids[rows].tolist()
        drawn = {pair for pair in zip(ids, table.times[rows].tolist(), strict=True) if pair[0]}
        if len(set(ids) - {""}) >= 0.9 * len(drawn):
            return ids
    return [""] * len(rows)
