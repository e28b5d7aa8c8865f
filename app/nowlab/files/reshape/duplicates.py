"""Different values that one tag has at one time."""

from dataclasses import replace

import numpy as np

from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.reshape.series import TimeSeries
from nowlab.files.table import FileError, Table
from nowlab.files.values.numbers import BLANK, BOOLEAN, NumberCells
from nowlab_models.core.arrays import Ints

_ADVICE = (
    "If another column tells them apart, set where or split_by. If the clocks went back then, set "
    "timezone. Else set duplicates to first or last, whichever is to be kept."
)


def clashes(series: TimeSeries, name: str, by_batch: bool, as_results: bool = False) -> Ints:
    """(2, n): the rows of successive readings that have one time but differ.

    With `by_batch`, readings of different batches do not clash. Nor do, `as_results`, those of
    different sources, or a composite and a spot sample.
    """
    earlier, later = pairs = _repeats(series, name, by_batch, as_results)
    cells = series.columns[name]
    return pairs[
        :,
        (cells.values[earlier] != cells.values[later])
        | (cells.kinds[earlier] != cells.kinds[later]),
    ]


def _repeats(series: TimeSeries, name: str, by_batch: bool, as_results: bool = False) -> Ints:
    """(2, n): the rows of successive readings that have one time."""
    at = series.sharing_a_time
    cells = series.columns[name][series.rows[at]]
    at = at[cells.measured | (cells.kinds == BOOLEAN)]
    keys = series.labels.samplings(series.rows[at]) if as_results else []
    if by_batch and series.labels.batches is not None:
        keys.append(np.unique(series.labels.batches[series.rows[at]], return_inverse=True)[1])
    keys.append(series.times[at])
    order = np.lexsort(keys)
    same = np.logical_and.reduce([key[order][1:] == key[order][:-1] for key in keys])
    rows = series.rows[at[order]]
    return np.stack([rows[:-1][same], rows[1:][same]])


def settle(
    all_series: list[TimeSeries], by_batch: bool, lines: Ints, keep: str | None, notes: ReadNotes
) -> tuple[list[TimeSeries], dict[str, Table]]:
    """The series with one reading a time, and apart the whole of each column that lost some.

    `keep` is the `duplicates` option. Without it nothing is dropped, and the notes say which
    columns cannot be samples.
    """
    settled, whole, examples, count = [], {}, [], 0
    for series in all_series:
        for name, cells in series.columns.items():
            pairs = clashes(series, name, by_batch)
            if not pairs.size:
                continue
            one, other = sorted(pairs[:, 0])
            example = (
                f"Lines {lines[one]} and {lines[other]} give {name!r} two values at one time: "
                f"{cells.values[one]:.12g} and {cells.values[other]:.12g}."
            )
            if alike := clashes(series, name, by_batch, as_results=True).shape[1]:
                count += alike
                examples.append(example)
            if keep is None:
                notes.not_samples[name] = _refusal(example, notes.zone_question)
            else:
                whole[name] = replace(series, columns={name: cells}).table()
                series = _without(
                    series, name, _repeats(series, name, by_batch)[int(keep == "first")]
                )
        settled.append(series)
    if examples:
        stays = f"An input keeps the {keep}. " if keep else ""
        notes.warn(f"{examples[0]} Such pairs in all: {count}. {stays}Lab results are all kept.")
    return settled, whole


def _refusal(example: str, zone_question: str | None) -> FileError:
    if zone_question:
        return FileError(f"{example} {zone_question}", "timezone")
    return FileError(f"{example} {_ADVICE}", "duplicates")


def _without(series: TimeSeries, name: str, rows: Ints) -> TimeSeries:
    if len(series.columns) == 1:  # a blank would end a hold
        return series.only(name, np.flatnonzero(~np.isin(series.rows, rows)))
    cells = series.columns[name]
    kinds = cells.kinds.copy()
    kinds[rows] = BLANK
    return replace(series, columns=series.columns | {name: NumberCells(cells.values, kinds)})
