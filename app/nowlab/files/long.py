"""Files with one row for each reading: tag, time, value and perhaps quality."""

from collections.abc import Set
from dataclasses import replace

import numpy as np

from nowlab.files import limits
from nowlab.files.align import align
from nowlab.files.layout import Layout
from nowlab.files.numbers import BLANK, SWITCH
from nowlab.files.quality import apply_flags
from nowlab.files.scan import Report, Scan
from nowlab.files.table import FileError, ReadOptions, Table
from nowlab.files.timing import Timing
from nowlab.files.tracks import RowLabels, Track
from nowlab.files.words import Words
from nowlab.tag_names import tag_key
from nowlab_models.core.arrays import Ints

_LOGGING_STOPPED = ("$RT_OFF$", "$RT_DIS$", "$RT_ERR$")  # WinCC's marks, written as tags


def read_long(
    layout: Layout, scan: Scan, options: ReadOptions, expected: Set[str], report: Report
) -> Table:
    ((clock, (column,)),) = ((block.clock, block.columns) for block in layout.blocks)
    if clock is None:
        raise FileError(
            "Each row names a tag, but no column holds dates. Set time_column.", "time_column"
        )
    tags = _tags(layout, scan)
    readings = scan.readings(column, options)
    numeric = readings.measured | (readings.kinds == SWITCH)
    apply_flags(readings, column, layout, scan, options, report)
    timing = Timing(layout, scan, options, report)
    times = timing.times(clock, tags.codes)
    timed = np.flatnonzero(timing.timed_rows(times, readings.kinds != BLANK))
    labels = RowLabels.of(layout, scan, timing.arrivals())
    tracks, units, stops = [], {}, [np.empty(0, np.int64)]
    for name, rows in _rows_by_tag(tags, timed).items():
        if not name or (name.startswith("$RT_") and name.endswith("$")):
            report.skipped["a logger's own mark" if name else "no tag name"] += len(rows)
            stops += [times[rows]] if name in _LOGGING_STOPPED else []
        elif tag_key(name) in expected or numeric[rows].any():
            tracks.append(Track.of(times, rows, {name: readings}, labels))
            units[name] = _unit(name, rows, layout, scan, report)
        else:
            report.skipped["a tag without numbers"] += len(rows)
    if not tracks:
        raise FileError("No tag has a number.")
    report.understood.append(f"Each row is one reading, in {layout.titles[column]!r}, of a tag.")
    table = align(tracks, expected, report, np.sort(np.concatenate(stops)))
    return replace(table, units={name: units[name] for name in table.columns if units[name]})


def _tags(layout: Layout, scan: Scan) -> Words:
    """Each row's tag, in its first spelling. One test at two sampling points is two tags."""
    assert layout.tag is not None
    tags = scan.words[layout.tag]
    codes, labels = tags.codes, tags.labels
    if layout.place is not None and len((places := scan.words[layout.place]).labels) > 2:
        pairs = places.codes.astype(np.int64) * len(labels) + codes
        distinct, positions = np.unique(pairs, return_inverse=True)
        codes = positions.astype(np.int32)
        split = (divmod(pair, len(labels)) for pair in distinct.tolist())
        labels = [
            tags.labels[t] and f"{places.labels[p]} {tags.labels[t]}".strip() for p, t in split
        ]
    first: dict[str, int] = {}
    merged = [first.setdefault(tag_key(label), code) for code, label in enumerate(labels)]
    limits.check(len(first) - 1, limits.COLUMNS, "tags")
    return Words(np.array(merged, np.int32)[codes], labels)


def _rows_by_tag(tags: Words, rows: Ints) -> dict[str, Ints]:
    rows = rows[np.argsort(tags.codes[rows], kind="stable")]
    groups = np.split(rows, np.flatnonzero(np.diff(tags.codes[rows])) + 1)
    return {tags.labels[tags.codes[group[0]]]: group for group in groups if group.size}


def _unit(name: str, rows: Ints, layout: Layout, scan: Scan, report: Report) -> str:
    if layout.unit is None:
        return ""
    words = scan.words[layout.unit]
    units = [words.labels[code] for code in np.unique(words.codes[rows]) if code]
    if len(units) > 1:
        report.understood.append(f"{name!r} mixes units, not converted: {', '.join(units[:10])}.")
    return units[0] if len(units) == 1 else ""
