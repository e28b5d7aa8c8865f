"""Files with one column for each tag, and one or several time columns."""

from collections.abc import Set
from dataclasses import replace

import numpy as np

from nowlab.conversion.tag_names import tag_key
from nowlab.files import vocabulary as names
from nowlab.files.layout.roles import ColumnGroup, FileLayout
from nowlab.files.reshape.align import align
from nowlab.files.reshape.categories import CategoryReader, looks_like_category
from nowlab.files.reshape.duplicates import settle
from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.reshape.parsing import ParsedColumns, parse_words
from nowlab.files.reshape.quality import apply_flags
from nowlab.files.reshape.series import TimeSeries
from nowlab.files.reshape.splitting import Splitter
from nowlab.files.table import FileError, ReadOptions, Table, WantedCategories
from nowlab.files.values.numbers import BLANK, BOOLEAN, WORD, NumberCells
from nowlab.files.values.units import to_one_unit
from nowlab_models.core.arrays import Texts


class WideReader:
    """Builds the table of a wide file from its parsed columns."""

    def __init__(
        self,
        layout: FileLayout,
        parsed: ParsedColumns,
        options: ReadOptions,
        expected: Set[str],
        wanted: WantedCategories,
        notes: ReadNotes,
    ) -> None:
        self._layout, self._parsed, self._options = layout, parsed, options
        self._expected, self._notes = expected, notes
        self._splitter = Splitter(layout, parsed, options, expected | wanted.named, notes)
        self._wanted, self._categories = wanted, CategoryReader(layout, parsed, options, notes)
        self._coded: dict[int, NumberCells] = {}  # the categories' cells, by their id
        self._read: dict[str, NumberCells] = {}  # by key
        self._texts: dict[str, Texts] = {}
        self._units: dict[int, str] = {}  # by the id of a column's cells, which splitting renames

    def table(self) -> Table:
        numeric, coded = [], []
        for series in (one for group in self._layout.groups for one in self._series(group)):
            own = {name: one for name, one in series.columns.items() if id(one) not in self._coded}
            numeric += [replace(series, columns=own)] if own else []
            coded += [
                replace(series, columns={name: one})
                for name, one in series.columns.items()
                if name not in own
            ]
        titles = (name for one in coded for name in one.columns)
        if not numeric and not any(t in names.GRADE or self._is_named(t) for t in titles):
            raise FileError("No column holds numbers.")
        return self._categories.added_to(self._of_numbers(numeric) if numeric else None, coded)

    def _of_numbers(self, all_series: list[TimeSeries]) -> Table:
        one_clock = all(_same_times(series, all_series[0]) for series in all_series)
        if one_clock:
            columns = {
                name: cells for series in all_series for name, cells in series.columns.items()
            }
            labels = self._splitter.labels
            labels = replace(labels, texts={**labels.texts, **self._texts})
            all_series = [replace(all_series[0], columns=columns, labels=labels)]
        else:
            all_series = [_without_blanks(one, name) for one in all_series for name in one.columns]
        units = {
            name: self._units[id(cells)]
            for one in all_series
            for name, cells in one.columns.items()
        }
        all_series, whole = settle(
            all_series, one_clock, self._parsed.lines, self._options.duplicates, self._notes
        )
        table = (
            all_series[0].table() if one_clock else align(all_series, self._expected, self._notes)
        )
        return replace(
            table,
            units={name: unit for name, unit in units.items() if unit},
            own_clock={**table.own_clock, **whole},
        )

    def _series(self, group: ColumnGroup) -> list[TimeSeries]:
        columns: dict[str, NumberCells] = {}
        coded: dict[str, NumberCells] = {}
        for column in group.columns:
            try:
                if (cells := self._category(column)) is not None:
                    coded[self._layout.titles[column]] = self._coded[id(cells)] = cells
                else:
                    columns |= self._numbers(column)
            except FileError as error:
                self._leave_out_or_raise(error, [column])
        try:
            found = self._splitter.series(group, columns, None, coded) if columns or coded else []
        except FileError as error:
            self._leave_out_or_raise(error, group.columns)
            return []
        return [one for _, one in found]

    def _is_named(self, title: str) -> bool:
        """Also if it is asked for by the name that it gets when the rows are split."""
        key = tag_key(title)
        if key in self._wanted.named or key in self._expected:
            return key in self._wanted.named
        worded = self._layout.body.mostly(self._layout.body.is_word)
        titled = (worded[at] for at, one in enumerate(self._layout.titles) if one == title)
        return any(name.endswith(f" {key}") for name in self._wanted.named) and any(titled)

    def _category(self, column: int) -> NumberCells | None:
        title, words = self._layout.titles[column], self._parsed.words.get(column)
        named = bool(self._wanted.named) and self._is_named(title)
        if not (named or (title and self._wanted.may_be(tag_key(title)))):
            return None
        numbers = self._parsed.numbers[column]
        if not named and not (numbers.has_words and (words or title in names.GRADE)):
            return None
        words = words or parse_words(self._layout, [column])[column]
        if not (named or looks_like_category(title, words, self._parsed.chosen)):
            return None
        cells = self._categories.cells(words, column)
        if (namesake := self._read.setdefault(tag_key(title), cells)) is cells:
            return cells
        if named and not np.array_equal(namesake.values, cells.values, equal_nan=True):
            raise FileError(f"Two columns are called {title!r}, and they differ. Rename one.")
        return None

    def _leave_out_or_raise(self, error: FileError, columns: list[int]) -> None:
        """Leave out unreadable columns if the caller expects only other ones. Else raise."""
        titles = self._layout.titles
        wanted = {at for at in self._layout.value_columns if tag_key(titles[at]) in self._expected}
        if not wanted or wanted & set(columns):
            raise error
        for column in columns:
            self._notes.leave_out(titles[column], str(error))

    def _numbers(self, column: int) -> dict[str, NumberCells]:
        """`{name: cells}` for a tag. Empty for text, a row counter or an exact duplicate."""
        title = self._layout.titles[column]
        name = title or f"column {column + 1}"
        readings = self._parsed.readings(column, self._options)
        if tag_key(name) not in self._expected:
            if not self._holds_numbers(column, readings):
                if column in self._parsed.words:
                    self._texts[name] = self._parsed.words[column].texts()
                    self._notes.understood.append(f"{name!r} holds words, not numbers.")
                return {}
            if _counts_rows(title, readings):
                self._notes.understood.append(f"{name!r} only counts the rows.")
                return {}
        apply_flags(readings, column, self._layout, self._parsed, self._options, self._notes)
        rows, declared = np.flatnonzero(self._parsed.chosen), self._layout.header.units[column]
        unit = to_one_unit(name, readings, rows, declared, self._notes.warn)
        if (namesake := self._read.get(tag_key(name))) is not None:
            if np.array_equal(namesake.values, readings.values, equal_nan=True):
                return {}
            if tag_key(name) in self._expected:
                raise FileError(f"Two columns are called {name!r}, and they differ. Rename one.")
            name = f"{name} (column {column + 1})"
        self._read[tag_key(name)] = readings
        self._units[id(readings)] = unit
        return {name: readings}

    def _holds_numbers(self, column: int, readings: NumberCells) -> bool:
        """Whether a column that mixes numbers and text is a tag.

        A tag that is mostly down repeats a few states, while remarks and ids hardly repeat.
        """
        count = int(readings.measured.sum())
        if self._layout.titles[column] in names.REMARK:
            return False
        if not count:
            return bool((readings.kinds == BOOLEAN).any() and not (readings.kinds == WORD).any())
        words = self._parsed.words.get(column)
        return words is None or count >= len(np.unique(words.codes[readings.kinds == WORD]))


def _counts_rows(title: str, readings: NumberCells) -> bool:
    """Whether a column is only a row number or the elapsed time."""
    elapsed = names.TIME.rank(title) == 0  # time since the start, in some unit
    if not (elapsed or title in ("", "#") or title in names.COUNTER):
        return False
    steps = np.diff(readings.values[readings.measured])
    return bool(steps.size and np.mean(steps > 0 if elapsed else np.abs(steps) == 1) >= 0.9)


def _same_times(one: TimeSeries, other: TimeSeries) -> bool:
    return np.array_equal(one.rows, other.rows) and np.array_equal(one.times, other.times)


def _without_blanks(series: TimeSeries, name: str) -> TimeSeries:
    return series.only(name, np.flatnonzero(series.columns[name].kinds[series.rows] != BLANK))
