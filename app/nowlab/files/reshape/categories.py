"""Columns of words, such as a grade, as readings of category tags."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nowlab.conversion.readings import TextCodes, category_reading, is_code
from nowlab.conversion.tag_names import tag_key
from nowlab.files import vocabulary as names
from nowlab.files.formats import limits
from nowlab.files.layout.roles import FileLayout
from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.reshape.parsing import ParsedColumns
from nowlab.files.reshape.quality import apply_flags
from nowlab.files.reshape.series import TimeSeries
from nowlab.files.table import ReadOptions, Table
from nowlab.files.values.categorical import Categorical
from nowlab.files.values.missing_codes import mark_missing
from nowlab.files.values.numbers import BLANK, NUMBER, WORD, NumberCells
from nowlab_models.core.arrays import Bools, Floats, Ints

FEW_VALUES = 24  # as many as a model knows
_NOTHING = ("", "nan", "null")  # and dashes


def looks_like_category(name: str, words: Categorical, rows: Ints | Bools) -> bool:
    """Whether these rows hold a few words that recur. A grade may have numbers among them."""
    codes = words.codes[rows]
    used = np.unique(codes[codes > 0])
    if len(used) > 10 * FEW_VALUES or any(name in kind for kind in names.NO_CATEGORY):
        return False
    readings = {words.labels[at]: category_reading(words.labels[at]) for at in used}
    values = {one for one in readings.values() if not np.isnan(one)}
    texts = [label for label, one in readings.items() if is_code(one)]
    if not texts or len(values) > FEW_VALUES or all(text in names.QUALITY_WORD for text in texts):
        return False
    if name in names.GRADE:
        return all(one.is_integer() for one in values)  # else it is an ore's grade
    return all(map(is_code, values)) and 2 <= len(values) <= (codes > 0).sum() / 2


class CategoryReader:
    """Reads words as codes, and adds such columns to the table of a file's numbers."""

    def __init__(
        self, layout: FileLayout, parsed: ParsedColumns, options: ReadOptions, notes: ReadNotes
    ) -> None:
        self._layout, self._parsed, self._options, self._notes = layout, parsed, options, notes
        self._texts = TextCodes()

    def cells(self, words: Categorical, column: int) -> NumberCells:
        """A historian's state or a bad quality makes a bad reading, as it does of a number."""
        values = np.array([self._texts.reading(label) for label in words.labels])
        blank = [tag_key(label).strip("-\u2013\u2014") in _NOTHING for label in words.labels]
        kinds = np.select([np.array(blank), np.isnan(values)], [BLANK, WORD], NUMBER)
        cells = NumberCells(values[words.codes], kinds.astype(np.int8)[words.codes])
        if self._options.missing_values:
            mark_missing(cells, self._options.missing_values)
        apply_flags(cells, column, self._layout, self._parsed, self._options, self._notes)
        return cells

    def added_to(
        self, table: Table | None, series: Sequence[TimeSeries], stops: Ints | None = None
    ) -> Table:
        """Each series has one column. They make no rows, unless there is no other `table`."""
        if table is None:
            times = np.unique(np.concatenate([one.times for one in series]))
            table = Table(times, (), np.empty((len(times), 0)))
        if not series:
            return table
        width = len(table.columns) + len(series)
        limits.check(len(table.times) * width, limits.CELLS, "cells once tags are columns")
        own = {name: _as_logged(one, name).table() for one in series for name in one.columns}
        held = [_at_times(one, table.times, stops) for one in own.values()]
        self._notes.understood += [f"{name!r} holds the values of a category." for name in own]
        return replace(
            table,
            columns=(*table.columns, *own),
            values=np.column_stack([table.values, *held]),
            categories={name: self._texts_of(one) for name, one in own.items()},
            bad_readings={
                name: count
                for one in (table, *own.values())
                for name, count in one.bad_readings.items()
            },
            own_clock={**table.own_clock, **own},
        )

    def _texts_of(self, own: Table) -> dict[float, str]:
        return {code: self._texts[code] for code in np.unique(own.values).tolist() if is_code(code)}


def _as_logged(series: TimeSeries, name: str) -> TimeSeries:
    """Without its blanks, if it is logged only now and then. Else they are gaps in it."""
    filled = series.columns[name].kinds[series.rows] != BLANK
    repeated = (filled[:-1] & filled[1:]).sum()
    return series if 2 * repeated > filled.sum() else series.only(name, np.flatnonzero(filled))


def _at_times(own: Table, times: Ints, stops: Ints | None) -> Floats:
    """Each value stands until the next, however long that takes, or until logging stops."""
    if np.array_equal(own.times, times):
        return own.values[:, 0]
    latest = own.times.searchsorted(times, "right")
    held: Floats = np.append(np.nan, own.values[:, 0])[latest]
    if stops is not None:
        held[stops.searchsorted(np.append(0, own.times)[latest]) != stops.searchsorted(times)] = (
            np.nan
        )
    return held
