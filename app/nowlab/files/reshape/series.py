"""Time series of parsed columns, and their conversion to a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nowlab.files.layout.roles import FileLayout
from nowlab.files.reshape.parsing import ParsedColumns
from nowlab.files.table import FileError, ReadOptions, Sources, Table
from nowlab.files.times.zones import newest_first
from nowlab.files.values.numbers import BELOW, NUMBER, WORD, NumberCells
from nowlab.files.vocabulary import names_an_analyser, names_the_lab
from nowlab_models.core.arrays import Ints, Texts
from nowlab_models.data import Qualifier


@dataclass(frozen=True)
class RowLabels:
    """Each row's batch, sample id, arrival time, text cells, window, source and line."""

    batches: Texts | None = None
    ids: Texts | None = None
    arrived: Ints | None = None
    texts: Mapping[str, Texts] = field(default_factory=dict)
    windows: Ints | None = None
    sources: Sources | None = None
    lines: Ints | None = None

    @classmethod
    def of(
        cls,
        layout: FileLayout,
        parsed: ParsedColumns,
        options: ReadOptions,
        arrived: Ints | None,
        windows: Ints | None,
    ) -> "RowLabels":
        batches, ids, sample_points = (
            None if at is None else parsed.words[at].texts()
            for at in (layout.batch, layout.sample_id, layout.sample_point)
        )
        named = ((layout.sample_id, ids), (layout.sample_point, sample_points))
        texts = {layout.titles[at]: t for at, t in named if at is not None and t is not None}
        # Row numbers start again in the next export, where they would overwrite these results.
        exported = layout.result_state is not None
        if ids is not None and not exported and "1" in (ids[0], ids[-1], ids[min(1, len(ids) - 1)]):
            ids = None
        sources = _sources(layout, parsed, options)
        lines = parsed.lines if layout.grid.named else None
        return cls(batches, ids, arrived, texts, windows, sources, lines)

    def __getitem__(self, rows: Ints) -> "RowLabels":
        return RowLabels(
            None if self.batches is None else self.batches[rows],
            None if self.ids is None else self.ids[rows],
            None if self.arrived is None else self.arrived[rows],
            {name: cells[rows] for name, cells in self.texts.items()},
            None if self.windows is None else self.windows[rows],
            None if self.sources is None else self.sources[rows],
            None if self.lines is None else self.lines[rows],
        )

    def samplings(self, rows: Ints) -> list[Ints]:
        """Keys that differ between results of one time that are of different samples."""
        keys = [] if self.windows is None else [self.windows[rows, 1]]
        if self.sources is not None:
            keys.append(np.unique(self.sources.cells[rows], return_inverse=True)[1])
        return keys


def _sources(layout: FileLayout, parsed: ParsedColumns, options: ReadOptions) -> Sources | None:
    """None also for a column that names neither the lab nor an analyser, but perhaps a tank."""
    if options.result_source:
        if options.source_column:
            raise FileError("Set result_source or source_column, not both.", "result_source")
        whole = np.full(len(parsed.lines), options.result_source.strip(), object)
        return Sources("", whole, certain=True)
    if layout.source is None:
        return None
    words = parsed.words[layout.source].by_key()
    certain = bool(options.source_column) or layout.result_state is not None
    telling = (names_the_lab(label) or names_an_analyser(label) for label in words.labels)
    if certain or any(telling):
        return Sources(layout.titles[layout.source], words.texts(), certain)
    return None


@dataclass(frozen=True)
class TimeSeries:
    """Columns that share timestamps.

    `columns` and `labels` are in file order. `rows` selects from them, in time order.
    """

    times: Ints  # in order, one for each of `rows`
    rows: Ints
    columns: dict[str, NumberCells]
    labels: RowLabels

    @classmethod
    def of(
        cls, times: Ints, rows: Ints, columns: dict[str, NumberCells], labels: RowLabels
    ) -> "TimeSeries":
        if newest_first(times[rows]):  # so that equal times keep the order they happened in
            rows = rows[::-1]
        rows = rows[np.argsort(times[rows], kind="stable")]
        return cls(times[rows], rows, columns, labels)

    @cached_property
    def sharing_a_time(self) -> Ints:
        """The positions in `times` of those that occur more than once."""
        repeats = np.flatnonzero(np.diff(self.times) == 0)
        return np.union1d(repeats, repeats + 1)

    def only(self, name: str, keep: Ints) -> "TimeSeries":
        columns = {name: self.columns[name]}
        return replace(self, times=self.times[keep], rows=self.rows[keep], columns=columns)

    def table(self) -> Table:
        values = np.empty((len(self.rows), len(self.columns)), order="F")  # it is used by column
        censored, bad = {}, {}
        for at, (name, unordered) in enumerate(self.columns.items()):
            readings = unordered[self.rows].with_booleans_resolved()
            values[:, at] = np.where(readings.kinds == NUMBER, readings.values, np.nan)
            if limits := _limits(readings):
                censored[name] = limits
            if states := int((readings.kinds == WORD).sum()):
                bad[name] = states
        labels = self.labels[self.rows]
        return Table(
            self.times,
            tuple(self.columns),
            values,
            batches=labels.batches,
            censored=censored,
            texts=labels.texts,
            bad_readings=bad,
            ids=labels.ids,
            arrived=labels.arrived,
            windows=labels.windows,
            sources=labels.sources,
            lines=labels.lines,
        )


def _limits(readings: NumberCells) -> dict[int, tuple[Qualifier, float]]:
    return {
        row: ("<" if readings.kinds[row] == BELOW else ">", float(readings.values[row]))
        for row in np.flatnonzero(readings.measured & (readings.kinds != NUMBER)).tolist()
    }
