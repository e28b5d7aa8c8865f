"""Divides a file's rows into time series, one for each tag and each value of a series column."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from nowlab.files import vocabulary as names
from nowlab.files.formats import limits
from nowlab.files.reshape.evidence import assign_series_role, question_about
from nowlab.files.reshape.row_times import RowTimes
from nowlab.files.reshape.series import TimeSeries
from nowlab.files.times.sources import TimeSource
from nowlab.files.times.zones import newest_first
from nowlab.files.values.categorical import Categorical
from nowlab.files.values.numbers import BLANK, NumberCells

_APART = "\0"  # joins a row's tag and series; no cell of a text file holds it


def split_rows(
    clock: RowTimes,
    source: TimeSource | None,
    columns: dict[str, NumberCells],
    labels: dict[str, Any],
) -> list[TimeSeries]:
    """Splits a table's rows into time series, by any column such as the sampling point."""
    file, layout, rows = clock.file, clock.file.layout, None
    unnamed = Categorical(np.zeros(len(file.lines), np.int32), [""])
    tags = next(iter(file.read_words(layout.columns("tag"))), unnamed)
    while True:
        alike: dict[tuple[int, ...], dict[str, NumberCells]] = defaultdict(dict)
        for name, cells in columns.items():
            if layout.roles[cells.column] == "value":
                alike[*layout.columns_of(cells.column, "series")][name] = cells
        found = []
        for split, own in alike.items():
            keys = tags
            for words in file.read_words(split):
                keys = keys.joined(words.by_key(), _APART)
            limits.check(len(keys.labels) - 1, limits.TAGS, "tags")
            # Each series passes the repeated hour of a clock change by itself.
            times = clock.times(source, np.where(file.chosen, keys.codes, np.int32(-1)))
            rows = clock.timed_rows(times, columns.values()) if rows is None else rows
            for key, some in keys.groups(rows).items():
                tag, *values = key.split(_APART)
                order = some[::-1] if newest_first(times[some]) else some  # as they happened
                order = order[np.argsort(times[order], kind="stable")]
                held = dict(zip(split, values, strict=True))
                found.append(TimeSeries(times[order], order, own, labels, tag, held))
        if file.options.split_by or not assign_series_role(file, found):
            return _series_tag_name(clock, found)


def _series_tag_name(clock: RowTimes, all_series: list[TimeSeries]) -> list[TimeSeries]:
    """Prefixes a tag's name with its series, as in "Top C4", where that is needed or expected."""
    file, layout = clock.file, clock.file.layout
    owners: dict[str, list[TimeSeries]] = defaultdict(list)
    for one in all_series:
        for name, cells in one.columns.items():
            if one.tag or not one.split or (cells.kinds[one.rows] != BLANK).any():
                owners[one.tag or name].append(one)
    columns: dict[TimeSeries, dict[str, NumberCells]] = defaultdict(dict)
    for bare, own in owners.items():
        telling = [at for at in own[0].split if len({one.split[at] for one in own}) > 1]
        if telling and file.is_wanted(bare):
            rows = np.concatenate([one.rows for one in own])
            raise question_about(file, telling[0], f"The rows of {bare!r} differ in", rows)
        for at in telling:
            file.warn(f"Each value of {layout.names[at]!r} has its own tags. For one, set where.")
        places = [at for at in own[0].split if layout.titles[at] in names.SAMPLE_POINT]
        by_place = set(places) - set(layout.given) and not file.is_wanted(bare)
        for one in own:
            full = " ".join(filter(None, [*one.split.values(), bare]))
            name = full if telling or by_place or file.is_wanted(full) else bare
            columns[one][name] = one.columns.get(bare) or next(iter(one.columns.values()))
    return [replace(one, columns=own) for one, own in columns.items()]
