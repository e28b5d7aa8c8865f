"""Turns rows with every channel of a spectrum into rows with its few scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import History, Rows, ScoreTag, SensorSpec, Tag
from nowlab_models.preprocessing.memory_history import take_rows
from nowlab_models.spectra.basis import Projection, ScanBasis
from nowlab_models.spectra.paged_history import PAGE_ROWS, PagedHistory

PROBES = 8  # channels that are enough to tell whether a row has a scan, or a new one


@dataclass(frozen=True)
class Reduction:
    """Replaces each spectrum's channels by its scores on a few principal axes.

    A measured row has every channel. A plain row, which the inner model reads, has the scores and
    the ordinary tags. A spectrum that has no basis yet has one score, which is never read.
    """

    spec: SensorSpec
    bases: Mapping[str, ScanBasis]  # by the spectrum's name

    @cached_property
    def channels(self) -> dict[str, slice]:
        """Returns by spectrum name the slice of columns that holds its channels in a raw row."""
        return {
            name: slice(first := self._columns[channels[0]], first + len(channels))
            for name, channels in self.spec.spectra.items()
        }

    @cached_property
    def scores(self) -> dict[str, list[str]]:
        """Returns the names of each spectrum's score columns, by the spectrum's name.

        A score's name has a tab in it, so it cannot clash with a tag's.
        """
        counts = {name: len(basis.spreads) for name, basis in self.bases.items()}
        return {
            name: [f"{name}\t{at + 1}" for at in range(counts.get(name, 1))]
            for name in self.channels
        }

    @cached_property
    def origins(self) -> dict[str, str]:
        """Returns a mapping from each score's name to its spectrum's name."""
        return {score: name for name, scores in self.scores.items() for score in scores}

    @cached_property
    def plain_spec(self) -> SensorSpec:
        """Returns the spec of the inner model, with scores in place of each spectrum."""
        spec, inputs, declared = self.spec, list[Tag](), {}
        for index, tag in enumerate(spec.inputs):
            shared = self.bases[tag.name].pretreatments if tag.name in self.bases else None
            scores: list[Tag] = [
                ScoreTag(name, spectrum=tag.name, pretreatments=shared)
                for name in self.scores.get(tag.name, ())
            ]
            for plain in scores or [tag]:
                if index in spec.declared:
                    declared[len(inputs)] = spec.declared[index]
                inputs.append(plain)
        dynamics = spec.dynamics and len(spec.inputs) > len(self.channels)
        return replace(spec, inputs=tuple(inputs), declared=declared, dynamics=dynamics)

    @cached_property
    def is_delayed(self) -> bool:
        """Says whether any spectrum has a declared dead time or lag."""
        return any(self.spec.inputs[index].name in self.channels for index in self.spec.declared)

    def is_like(self, other: "Reduction") -> bool:
        """Says whether `other` has the same principal axes for the same spectra."""
        return self.bases.keys() == other.bases.keys() and all(
            np.array_equal(basis.axes, other.bases[name].axes) for name, basis in self.bases.items()
        )

    def history(self, history: History) -> History:
        """Returns a view of the history whose rows have scores in place of channels."""
        return PagedHistory(history, self.rows)

    def rows(self, rows: Rows) -> Rows:
        """Returns the rows with each spectrum's scores in place of its channels."""
        plain = self.without_scores(rows)
        for name, basis in self.bases.items():
            for first in range(0, len(rows), PAGE_ROWS):
                page = slice(first, first + PAGE_ROWS)
                found = basis.project(rows.values[page, self.channels[name]])
                plain.values[page, self.places[name]] = found.scores
        return plain

    def present_rows(
        self, rows: Rows, index: int, window: int
    ) -> tuple[Rows, dict[str, Projection]]:
        """Returns the last `window` rows up to `index`, with scores in place of their scans.

        It also returns the projections by spectrum name. To save time, only the scan at `index` and
        the last one before it are projected. The latter's scores fill all earlier rows too, which
        suits a model that uses no past scans.
        """
        rows = take_rows(rows, slice(max(index + 1 - window, 0), index + 1))
        plain, found = self.without_scores(rows), {}
        for name, basis in self.bases.items():
            scanned = np.flatnonzero(np.isfinite(self.probes(name, rows)[:-1]).any(axis=1))
            read = np.r_[scanned[-1:], len(rows) - 1]
            found[name] = basis.project(rows.values[read, self.channels[name]])
            plain.values[read, self.places[name]] = found[name].scores
            plain.values[: read[0], self.places[name]] = found[name].scores[0]
        return plain, found

    def probes(self, name: str, rows: Rows) -> Floats:
        """Returns the readings (n, PROBES) of a few evenly spaced channels of one spectrum."""
        if not len(rows):
            return np.empty((0, PROBES))
        own = self.channels[name]
        return rows.values[
            :, own.start + np.arange(1, 2 * PROBES, 2) * (own.stop - own.start) // (2 * PROBES)
        ]

    def marked(self, rows: Rows) -> Rows:
        """Returns the rows with score columns in place of channels: 1 if there is a scan, else NaN.

        Other tags keep their readings. It needs no basis and projects nothing, so it is a cheap way
        to see which samples have data.
        """
        plain = self.without_scores(rows)
        for name, places in self.places.items():
            plain.values[np.isfinite(self.probes(name, rows)).any(axis=1), places] = 1.0
        return plain

    def without_scores(self, rows: Rows) -> Rows:
        """Returns the rows with each spectrum's channels replaced by score columns of NaN."""
        values, (places, columns) = np.full((len(rows), self._width), np.nan), self._ordinary
        if len(rows):
            values[:, places] = rows.values[:, columns]
        return Rows(rows.times, values, rows.batches)

    @cached_property
    def places(self) -> dict[str, slice]:
        """Returns by spectrum name the slice of columns that holds its scores in a reduced row.

        A reduced ("plain") row has principal-component scores in place of each spectrum's channels.
        """
        names = self.plain_spec.measured
        return {
            name: slice(first := names.index(scores[0]), first + len(scores))
            for name, scores in self.scores.items()
        }

    @cached_property
    def _columns(self) -> dict[str, int]:
        """Returns each measured tag's column index, by name."""
        return {name: column for column, name in enumerate(self.spec.measured)}

    @cached_property
    def _width(self) -> int:
        """Returns the number of columns once spectra are reduced: other tags plus scores."""
        return len(self.plain_spec.measured)

    @cached_property
    def _ordinary(self) -> Ints:
        """Returns the non-spectrum tags' column indices (2, tags), after and before reduction."""
        names = enumerate(self.plain_spec.measured)
        pairs = [(at, self._columns[name]) for at, name in names if name not in self.origins]
        return np.array(pairs, np.int64).reshape(-1, 2).T
