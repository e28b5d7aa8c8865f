"""Reads columns of words, such as a product grade, as category tags."""

from dataclasses import replace

import numpy as np

from nowlab.conversion.readings import TextCodes, category_reading, is_code
from nowlab.conversion.tag_names import tag_key
from nowlab.files import vocabulary as names
from nowlab.files.formats import limits
from nowlab.files.reshape.parsing import ParsedFile
from nowlab.files.reshape.quality import apply_flags
from nowlab.files.reshape.series import TimeSeries
from nowlab.files.table import Table
from nowlab.files.values.categorical import Categorical
from nowlab.files.values.missing_codes import mark_missing
from nowlab.files.values.numbers import BLANK, NUMBER, WORD, NumberCells
from nowlab_models.core.arrays import Bools, Floats, Ints

FEW_VALUES = 24  # as many as a model knows
_NOTHING = ("", "nan", "null")  # and dashes


def looks_like_category(name: str, words: Categorical, rows: Ints | Bools) -> bool:
    """Tells whether these rows hold a few words that recur. A grade may have numbers among them."""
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
    def __init__(self, file: ParsedFile) -> None:
        self._file, self._texts = file, TextCodes()

    def is_named(self, column: int) -> bool:
        """Tells whether the caller asks for a wide file's column as a category."""
        layout, words = self._file.layout, self._file.words
        given = layout.given.get(column) and not layout.body.numbers(column).size
        is_words = column in words and layout.keys[column] not in layout.expected
        return bool(given and is_words) or self._is_asked_for(layout.keys[column], is_words)

    def _is_asked_for(self, key: str, is_words: bool) -> bool:
        """Tells whether the caller names this category, also with a series' name before it."""
        named = self._file.wanted.named
        return key in named or (is_words and any(name.endswith(f" {key}") for name in named))

    def columns(self, columns: list[int]) -> dict[int, NumberCells]:
        """Returns those of a wide file's columns that are categories."""
        file, layout, found = self._file, self._file.layout, {}
        named = set(filter(self.is_named, columns))
        for at in columns:
            title = layout.titles[at]
            is_grade = title in names.GRADE and file.numbers[at].has_words
            worded = (at in file.words or is_grade) and layout.roles[at] in ("unused", "value")
            if at in named or (title and worded and file.wanted.may_be(layout.keys[at])):
                (words,) = file.read_words([at])
                if at in named or looks_like_category(title, words, file.chosen):
                    found[at], layout.roles[at] = self._cells(words, at), "value"
        return found

    def tags(self, all_series: list[TimeSeries]) -> dict[TimeSeries, NumberCells]:
        """Returns those of a long file's tags that are categories, with their cells."""
        file, layout, (value,) = self._file, self._file.layout, self._file.layout.columns("value")
        # Some historians keep text in a column of its own, and leave the number blank.
        apart = [at for at in layout.columns("unused") if layout.titles[at] in names.TEXT_VALUE][:1]
        named, chosen = {}, np.zeros(len(file.lines), np.bool_)
        for one in all_series:
            (cells,) = one.columns.values()
            own, key = cells[one.rows], tag_key(one.tag)
            textual = (own.kinds == WORD).any() or (apart and (own.kinds == BLANK).any())
            is_words = not own.measured.any()
            likely = file.wanted.may_be(key) and textual and (is_words or key in names.GRADE)
            if (asked := self._is_asked_for(key, is_words)) or likely:
                named[one], chosen[one.rows] = asked, True
        if not named:
            return {}
        words, *others = file.read_words([value, *apart], chosen)
        for other in others:
            codes = np.where(cells.kinds == BLANK, other.codes + len(words.labels), words.codes)
            words = Categorical(codes.astype(np.int32), words.labels + other.labels)
        apply_flags(file, coded := self._cells(words, value))
        likely_ones = (one for one in named if looks_like_category(one.tag, words, one.rows))
        return dict.fromkeys([*filter(named.get, named), *likely_ones], coded)

    def _cells(self, words: Categorical, column: int) -> NumberCells:
        """Encodes words as category codes. A state such as "I/O Timeout" becomes a bad reading."""
        values = np.array([self._texts.reading(label) for label in words.labels])
        blank = [tag_key(label).strip("-\u2013\u2014") in _NOTHING for label in words.labels]
        kinds = np.select([np.array(blank), np.isnan(values)], [BLANK, WORD], NUMBER)
        cells = NumberCells(values[words.codes], kinds.astype(np.int8)[words.codes])
        mark_missing(cells, self._file.options.missing_values)
        return replace(cells, column=column, is_category=True)

    def added_to(self, table: Table | None, series: list[TimeSeries], stops: Ints) -> Table:
        """Adds the categories to the table as columns, or makes a table if there is none."""
        if table is None:
            times = np.unique(np.concatenate([one.times for one in series]))
            table = Table(times, (), np.empty((len(times), 0)))
        if not series:
            return table
        width = len(table.columns) + len(series)
        limits.check(len(table.times) * width, limits.CELLS, "cells once tags are columns")
        own = {
            name: _without_blanks_if_on_change(one, name).table()
            for one in series
            for name in one.columns
        }
        held = [_at_times(one, table.times, stops) for one in own.values()]
        self._file.understood += [f"{name!r} holds the values of a category." for name in own]
        return replace(
            table,
            columns=(*table.columns, *own),
            values=np.column_stack([table.values, *held]),
            categories={name: self._texts_by_code(one) for name, one in own.items()},
            bad_readings={n: c for t in (table, *own.values()) for n, c in t.bad_readings.items()},
            own_clock={**table.own_clock, **own},
        )

    def _texts_by_code(self, own: Table) -> dict[float, str]:
        return {code: self._texts[code] for code in np.unique(own.values).tolist() if is_code(code)}


def _without_blanks_if_on_change(series: TimeSeries, name: str) -> TimeSeries:
    """Drops a category's blank rows if it is logged only on change. Else they stay as gaps."""
    filled = series.columns[name].kinds[series.rows] != BLANK
    repeated = (filled[:-1] & filled[1:]).sum()
    return series if 2 * repeated > filled.sum() else series.only(name, (BLANK,))


def _at_times(own: Table, times: Ints, stops: Ints) -> Floats:
    """Returns the category's latest value at each time, or NaN after a logging stop in `stops`."""
    if np.array_equal(own.times, times):
        return own.values[:, 0]
    latest = own.times.searchsorted(times, "right")
    held: Floats = np.append(np.nan, own.values[:, 0])[latest]
    held[stops.searchsorted(np.append(0, own.times)[latest]) != stops.searchsorted(times)] = np.nan
    return held
