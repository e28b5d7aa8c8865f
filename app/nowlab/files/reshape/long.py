"""Files with one row for each reading: tag, time, value and perhaps quality."""

from collections.abc import Set
from dataclasses import replace

import numpy as np

from nowlab.files.formats import limits
from nowlab.files.layout.roles import FileLayout
from nowlab.files.reshape.align import align
from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.reshape.parsing import ParsedColumns
from nowlab.files.reshape.quality import apply_flags
from nowlab.files.reshape.row_times import RowTimes
from nowlab.files.reshape.series import RowLabels, TimeSeries
from nowlab.files.table import FileError, ReadOptions, Table
from nowlab.files.values.categorical import Categorical
from nowlab.files.values.numbers import BLANK, BOOLEAN
from nowlab.tag_names import tag_key
from nowlab_models.core.arrays import Ints

_LOGGING_STOPPED = ("$RT_OFF$", "$RT_DIS$", "$RT_ERR$")  # WinCC's marks, written as tags


def read_long(
    layout: FileLayout,
    parsed: ParsedColumns,
    options: ReadOptions,
    expected: Set[str],
    notes: ReadNotes,
) -> Table:
    ((time_source, (column,)),) = ((group.time_source, group.columns) for group in layout.groups)
    if time_source is None:
        raise FileError(
            "Each row names a tag, but no column holds dates. Set time_column.", "time_column"
        )
    tags = _tags(layout, parsed)
    readings = parsed.readings(column, options)
    numeric = readings.measured | (readings.kinds == BOOLEAN)
    apply_flags(readings, column, layout, parsed, options, notes)
    row_times = RowTimes(layout, parsed, options, notes)
    times = row_times.times(time_source, tags.codes)
    timed = np.flatnonzero(row_times.timed_rows(times, readings.kinds != BLANK))
    labels = RowLabels.of(layout, parsed, row_times.arrivals())
    series, units, stops = [], {}, [np.empty(0, np.int64)]
    for name, rows in _rows_by_tag(tags, timed).items():
        if not name or (name.startswith("$RT_") and name.endswith("$")):
            notes.skipped["a logger's own mark" if name else "no tag name"] += len(rows)
            stops += [times[rows]] if name in _LOGGING_STOPPED else []
        elif tag_key(name) in expected or numeric[rows].any():
            series.append(TimeSeries.of(times, rows, {name: readings}, labels))
            units[name] = _unit(name, rows, layout, parsed, notes)
        else:
            notes.skipped["a tag without numbers"] += len(rows)
    if not series:
        raise FileError("No tag has a number.")
    notes.understood.append(f"Each row is one reading, in {layout.titles[column]!r}, of a tag.")
    table = align(series, expected, notes, np.sort(np.concatenate(stops)))
    return replace(table, units={name: units[name] for name in table.columns if units[name]})


def _tags(layout: FileLayout, parsed: ParsedColumns) -> Categorical:
    """Each row's tag, in its first spelling, prefixed by its sample point if there are several."""
    assert layout.tag is not None
    tags = parsed.words[layout.tag]
    codes, labels = tags.codes, tags.labels
    if (
        layout.sample_point is not None
        and len((sample_points := parsed.words[layout.sample_point]).labels) > 2
    ):
        pairs = sample_points.codes.astype(np.int64) * len(labels) + codes
        distinct, positions = np.unique(pairs, return_inverse=True)
        codes = positions.astype(np.int32)
        split = (divmod(pair, len(labels)) for pair in distinct.tolist())
        labels = [
            tags.labels[t] and f"{sample_points.labels[p]} {tags.labels[t]}".strip()
            for p, t in split
        ]
    first: dict[str, int] = {}
    merged = [first.setdefault(tag_key(label), code) for code, label in enumerate(labels)]
    limits.check(len(first) - 1, limits.COLUMNS, "tags")
    return Categorical(np.array(merged, np.int32)[codes], labels)


def _rows_by_tag(tags: Categorical, rows: Ints) -> dict[str, Ints]:
    rows = rows[np.argsort(tags.codes[rows], kind="stable")]
    groups = np.split(rows, np.flatnonzero(np.diff(tags.codes[rows])) + 1)
    return {tags.labels[tags.codes[group[0]]]: group for group in groups if group.size}


def _unit(
    name: str, rows: Ints, layout: FileLayout, parsed: ParsedColumns, notes: ReadNotes
) -> str:
    if layout.unit is None:
        return ""
    words = parsed.words[layout.unit]
    units = [words.labels[code] for code in np.unique(words.codes[rows]) if code]
    if len(units) > 1:
        notes.understood.append(f"{name!r} mixes units, not converted: {', '.join(units[:10])}.")
    return units[0] if len(units) == 1 else ""
