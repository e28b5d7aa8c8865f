"""Finds and resolves different readings that one tag has at the same time."""

from dataclasses import replace

import numpy as np

from nowlab.files.reshape.parsing import ParsedFile
from nowlab.files.reshape.series import TimeSeries
from nowlab.files.table import FileError, Table
from nowlab.files.values.numbers import BLANK, BOOLEAN
from nowlab_models.core.arrays import Ints

_ADVICE = (
    "If another column tells them apart, set where or roles. If the clocks went back then, set "
    "timezone. Else set duplicates to first or last, whichever is to be kept."
)


def clashes(series: TimeSeries, name: str, by_batch: bool, as_results: bool = False) -> Ints:
    """Returns, as (2, n), the row pairs of successive readings that share a time but differ.

    With `by_batch`, readings of different batches do not clash. With `as_results`, nor do those
    of different sources, or a composite and a spot sample.
    """
    earlier, later = pairs = _repeats(series, name, by_batch, as_results)
    values, kinds = series.columns[name].values, series.columns[name].kinds
    return pairs[:, (values[earlier] != values[later]) | (kinds[earlier] != kinds[later])]


def _repeats(series: TimeSeries, name: str, by_batch: bool, as_results: bool = False) -> Ints:
    """Returns (2, n): the rows of successive readings that have one time."""
    at = series.sharing_a_time
    cells = series.columns[name][series.rows[at]]
    at = at[cells.measured | (cells.kinds == BOOLEAN)]
    fields = ["windows", "sources"] * as_results + ["batches"] * by_batch
    labels = (series.labels[one][series.rows[at]] for one in fields if one in series.labels)
    keys = [np.unique(one[:, 1] if one.ndim > 1 else one, return_inverse=True)[1] for one in labels]
    keys.append(series.times[at])
    order = np.lexsort(keys)
    same = np.logical_and.reduce([key[order][1:] == key[order][:-1] for key in keys])
    rows = series.rows[at[order]]
    return np.stack([rows[:-1][same], rows[1:][same]])


def resolve_duplicates(
    file: ParsedFile, all_series: list[TimeSeries], by_batch: bool
) -> tuple[list[TimeSeries], dict[str, Table]]:
    """Applies the `duplicates` option, and warns of differing readings that share a time.

    Returns the series, and by name the uncut table of each column that lost readings. Without the
    option nothing is dropped, and such a column is listed in `file.not_samples`.
    """
    keep, lines = file.options.duplicates, file.lines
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
                option = "timezone" if file.zone_question else "duplicates"
                advice = file.zone_question or _ADVICE
                file.not_samples[name] = FileError(f"{example} {advice}", option)
            else:
                whole[name] = series.only(name).table()
                dropped = _repeats(series, name, by_batch)[int(keep == "first")]
                series = _without_rows(series, name, dropped)
        settled.append(series)
    if examples:
        stays = f"An input keeps the {keep}. " if keep else ""
        file.warn(f"{examples[0]} Such pairs in all: {count}. {stays}Lab results are all kept.")
    return settled, whole


def _without_rows(series: TimeSeries, name: str, rows: Ints) -> TimeSeries:
    """Returns the series without the readings of the column `name` at these rows."""
    if len(series.columns) == 1:  # a blank would end a hold
        kept = ~np.isin(series.rows, rows)
        return replace(series, times=series.times[kept], rows=series.rows[kept])
    cells = series.columns[name]
    kinds = cells.kinds.copy()
    kinds[rows] = BLANK
    return replace(series, columns=series.columns | {name: replace(cells, kinds=kinds)})
