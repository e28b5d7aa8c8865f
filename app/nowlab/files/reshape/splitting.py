"""Divides a file's rows into series, so that no series mixes two things of one name.

A series is a tag's rows with the same values in the *split columns*. Those are the caller's, or
else the sampling point and each column that is found to tell a tag's readings apart.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace

import numpy as np

from nowlab.conversion.tag_names import tag_key
from nowlab.files import vocabulary as names
from nowlab.files.formats import limits
from nowlab.files.formats.grid import FIRST_ROWS
from nowlab.files.layout.roles import ColumnGroup, FileLayout
from nowlab.files.layout.selectors import NO_SPLIT
from nowlab.files.reshape.duplicates import clashes
from nowlab.files.reshape.evidence import Evidence, Weigher
from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.reshape.parsing import ParsedColumns, parse_words
from nowlab.files.reshape.row_times import RowTimes
from nowlab.files.reshape.series import RowLabels, TimeSeries
from nowlab.files.reshape.windows import read_windows
from nowlab.files.table import NO_TIME, FileError, ReadOptions
from nowlab.files.values.categorical import Categorical, Codes
from nowlab.files.values.numbers import BLANK, NumberCells
from nowlab_models.core.arrays import Bools, Ints

_APART = "\0"  # joins a row's tag and split values; no cell of a text file holds it
_NUMBER = re.compile(r"[-+.,0-9]*(e[-+]?[0-9]+)?")
_MOST_CODES = 20  # a column with more numbers in its first rows is a measurement


@dataclass(frozen=True, eq=False)
class _Part:
    tag: str  # "" in a wide file
    values: list[str]  # of the split columns
    series: TimeSeries


class Splitter:
    """Makes the series of a file, wide or long."""

    def __init__(
        self,
        layout: FileLayout,
        parsed: ParsedColumns,
        options: ReadOptions,
        expected: Set[str],
        notes: ReadNotes,
    ) -> None:
        self._layout, self._parsed, self._expected, self._notes = layout, parsed, expected, notes
        self._infer = not options.split_by
        self._words = dict(parsed.words)
        self._row_times = RowTimes(layout, parsed, options, notes)
        windows = read_windows(layout, self._row_times, bool(options.end_column), notes)
        self.labels = RowLabels.of(layout, parsed, options, self._row_times.arrivals(), windows)

    def series(
        self,
        group: ColumnGroup,
        columns: dict[str, NumberCells],
        tags: Categorical | None = None,
        categories: Mapping[str, NumberCells] | None = None,
    ) -> list[tuple[str, TimeSeries]]:
        """Each series with its tag. A long file gives its `tags`, and one column named "".

        A wide file's `categories` are split as the `columns` are, but have no say in how.
        """
        categories, labels = categories or {}, self._labels_for(group)
        count = len(self._parsed.lines)
        has_data = np.logical_or.reduce(
            [
                one.kinds != BLANK if tags else one.measured
                for one in (columns or categories).values()
            ]
        )
        keys = tags or Categorical(np.zeros(count, np.int32), [""])
        split, point = list(self._layout.split_by), self._layout.sample_point
        if self._infer and point is not None and len(self._values(point, self._parsed.chosen)) > 1:
            split.append(point)
        for column in split:
            keys = keys.joined(self._words[column].by_key(), _APART)
        rows = None
        while True:
            limits.check(len(keys.labels) - 1, limits.TAGS, "tags")
            # Each series passes the repeated hour of a clock change by itself.
            codes = np.where(self._parsed.chosen, keys.codes, np.int32(-1))
            times = self._times(group, codes)
            if rows is None:
                rows = np.flatnonzero(self._row_times.timed_rows(times, has_data))
            parts = []
            for key, own in keys.groups(rows).items():
                tag, *values = key.split(_APART)
                parts.append(_Part(tag, values, TimeSeries.of(times, own, columns, labels)))
            found = self._telling_column(parts, split) if self._infer and columns else None
            if found is None:
                spent = {self._layout.titles[at] for at in split}
                added = {name: one for name, one in categories.items() if name not in spent}
                whole = [
                    replace(one, series=replace(one.series, columns=columns | added))
                    for one in parts
                ]
                return self._named(whole, split)
            split.append(found)
            keys = keys.joined(self._words[found].by_key(), _APART)
            columns = {n: one for n, one in columns.items() if n != self._layout.titles[found]}

    def _labels_for(self, group: ColumnGroup) -> RowLabels:
        """Of tables side by side, only one has the windows."""
        window, groups = self._layout.window, self._layout.groups
        before = [
            one
            for one in groups
            if window and one.time_source and one.time_source.column < window.end.column
        ]
        return (
            self.labels if group == (before or groups)[-1] else replace(self.labels, windows=None)
        )

    def _times(self, group: ColumnGroup, codes: Codes) -> Ints:
        times, window = self._row_times.times(group.time_source, codes), self._layout.window
        if window and group.time_source == window.end:  # a spot sample has none
            return np.where(times == NO_TIME, self._row_times.instants(window.start, codes), times)
        return times

    def _telling_column(self, parts: list[_Part], split: list[int]) -> int | None:
        """The column that best tells apart the readings within these parts, if any does."""
        pairs = [
            np.concatenate(
                [clashes(one.series, name, True, as_results=True) for name in one.series.columns],
                axis=1,
            )
            for one in parts
        ]
        clashing = any(own.size for own in pairs)
        single = all(len(one.series.columns) == 1 for one in parts) and self.labels.batches is None
        verdicts: dict[int, tuple[Evidence, bool, int]] = {}
        for column in self._candidates(parts, split, clashing) if clashing or single else ():
            words = self._words[column].by_key()
            is_tag = any(self._layout.titles[column] in one.series.columns for one in parts)
            is_text = not (is_tag or all(map(_NUMBER.fullmatch, words.labels)))
            weigher = Weigher(words.codes, is_text, column == self._layout.sample_id, single)
            for one, own in zip(parts, pairs, strict=True):
                wanted = not (self._expected and one.tag) or tag_key(one.tag) in self._expected
                weigher.add(one.series, own, wanted)
            verdicts[column] = weigher.evidence, is_text, weigher.told
        if not verdicts:
            return None
        best = max(verdicts, key=verdicts.__getitem__)
        evidence = verdicts[best][0]
        if evidence == Evidence.SOME_CLASHES:
            raise self._doubt(best, "Some readings of one tag and time differ", self._parsed.chosen)
        if evidence == Evidence.TURNS:
            self._notes.warn(str(self._doubt(best, "A tag's rows alternate", self._parsed.chosen)))
        return best if evidence == Evidence.AS_A_RULE else None

    def _candidates(self, parts: list[_Part], split: list[int], clashing: bool) -> list[int]:
        """The columns that could split the rows. Columns of numbers count only for a clash."""
        layout, body = self._layout, self._layout.body
        found = []
        for at in layout.spare_columns:
            title, numbers = layout.titles[at], body.numbers(at)
            tags = [one.series.columns for one in parts if title in one.series.columns]
            if tags:  # it may start after the first rows
                numbers = tags[0][title].values[tags[0][title].measured]
            if numbers.size:
                fits = (
                    clashing
                    and not (numbers % 1).any()
                    and len(set(numbers[:FIRST_ROWS])) <= _MOST_CODES
                )
            else:  # a column of ids is costly to read
                fits = clashing or len(set(body.cells[:, at])) < FIRST_ROWS / 2
            other = any(title in kind for kind in (names.REMARK, names.REPETITION, names.QUALITY))
            wanted = tag_key(title) in self._expected or any(len(own) == 1 for own in tags)
            other |= at == layout.source and bool(self.labels.sources and self.labels.sources.title)
            if fits and not (other or wanted or at in split):
                found.append(at)
        self._words |= parse_words(layout, [at for at in found if at not in self._words])
        return found

    def _named(self, parts: list[_Part], split: list[int]) -> list[tuple[str, TimeSeries]]:
        """Put the split values before each name that needs them, or is expected with them."""
        owners: dict[str, list[_Part]] = defaultdict(list)
        for part in parts:
            for title, cells in part.series.columns.items():
                if part.tag or len(parts) == 1 or (cells.kinds[part.series.rows] != BLANK).any():
                    owners[part.tag or title].append(part)
        columns: dict[_Part, dict[str, NumberCells]] = defaultdict(dict)
        for bare, own in owners.items():
            is_expected = tag_key(bare) in self._expected
            if len(own) > 1 and is_expected:
                values = zip(*(part.values for part in own), strict=True)
                column = next(at for at, v in zip(split, values, strict=True) if len(set(v)) > 1)
                rows = np.concatenate([part.series.rows for part in own])
                raise self._doubt(column, f"The rows of {bare!r} differ", rows)
            for part in own:
                full = " ".join(filter(None, [*part.values, bare]))
                by_point = self._layout.sample_point in split and not is_expected
                needed = len(own) > 1 or by_point or tag_key(full) in self._expected
                columns[part][full if needed else bare] = part.series.columns[
                    "" if part.tag else bare
                ]
        if any(len(own) > 1 for own in owners.values()):
            titles = " and ".join(repr(self._layout.titles[at]) for at in split)
            self._notes.warn(f"Each value of {titles} gets its own tags. To read one, set where.")
        return [(part.tag, replace(part.series, columns=own)) for part, own in columns.items()]

    def _values(self, column: int, rows: Ints | Bools) -> list[str]:
        words = self._words[column].by_key()
        return [words.labels[code] for code in np.unique(words.codes[rows]) if code]

    def _doubt(self, column: int, problem: str, rows: Ints | Bools) -> FileError:
        title, values = self._layout.titles[column], self._values(column, rows)[:10]
        return FileError(
            f"{problem} in {title!r}, which has {', '.join(values)}. Set where to the rows to "
            f"read, such as {title}={values[0]}. Or set split_by, to {title} for tags named as in "
            f"'{values[0]} TAG', or to {NO_SPLIT} if the rows are all of one thing.",
            "where",
        )
