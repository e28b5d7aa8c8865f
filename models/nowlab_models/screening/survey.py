"""The history that the finders share. Each hides what it has explained from those after it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nowlab_models.contract import MIN_RESULTS
from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.data import CalculatedTag, CategoryTag, Exclusion, SensorSpec, Tag, operands
from nowlab_models.derived.formulas import evaluate
from nowlab_models.preprocessing.alignment import TOLERANCE_PERIODS, usual_period
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.valid_range import LARGEST_READING

THINNED_ROWS = 20_000  # enough for any statistic of a tag


@dataclass(frozen=True)
class DataSurvey:
    """A working copy of the history for screening. Each check hides the rows that it explains."""

    spec: SensorSpec
    times: Floats  # (n,)
    tags: list[Tag]  # the numeric ones
    readings: Floats  # (tags, n); NaN where there is none, or it is hidden
    hidden: Bools  # (tags, n)
    stopped: Bools  # (n,)
    categories: list[Floats]  # the codes (n,) of each category input
    labels: Labels  # in the order in which they were drawn
    exclusions: Sequence[Exclusion]

    @classmethod
    def of(
        cls,
        spec: SensorSpec,
        times: Floats,
        columns: Mapping[str, Floats],
        labels: Labels,
        exclusions: Sequence[Exclusion],
    ) -> "DataSurvey":
        """Builds a survey from a copy of the numeric columns, with stops and exclusions hidden."""
        inputs = {tag.name: tag for tag in spec.inputs}
        formulas = [t.formula for t in (*spec.inputs, spec.running) if isinstance(t, CalculatedTag)]
        names = dict.fromkeys([*inputs, *operands(("", *formulas))])
        every = [inputs.get(name, Tag(name)) for name in names if name in columns]
        # A tag that a formula only compares with text has codes.
        tags = [
            tag
            for tag in every
            if type(tag) is Tag and (tag.name in inputs or not _has_codes(columns[tag.name]))
        ]
        readings = np.empty((len(tags), len(times)))
        for own, tag in zip(readings, tags, strict=True):
            own[:] = columns[tag.name]
            own[np.abs(own) > LARGEST_READING] = np.nan
        survey = cls(
            spec,
            times,
            tags,
            readings,
            np.zeros(readings.shape, bool),
            np.zeros(len(times), bool),
            [columns[tag.name] for tag in every if isinstance(tag, CategoryTag)],
            labels[np.argsort(labels.drawn, kind="stable")],
            exclusions,
        )
        survey.stop(_declared_stops(spec.running, columns, len(times)))
        places, measured = {tag.name: at for at, tag in enumerate(tags)}, spec.measured
        for one in exclusions:
            rows = slice(times.searchsorted(one.start), times.searchsorted(one.end, "right"))
            if one.column is None:
                survey.hide(rows)
            elif not isinstance(one.column, slice) and measured[one.column] in places:
                survey.hide(rows, places[measured[one.column]])
        return survey

    @cached_property
    def period(self) -> float:
        """Returns the median time between samples, in seconds."""
        return usual_period(self.times)

    @cached_property
    def inputs(self) -> list[int]:
        """Returns the indices in `tags` of the sensor's inputs, without formula-only tags."""
        names = {tag.name for tag in self.spec.inputs}
        return [at for at, tag in enumerate(self.tags) if tag.name in names]

    @cached_property
    def handles(self) -> set[int]:
        """Returns the indices in `tags` of the handles: inputs moved to control the target."""
        names = {self.spec.inputs[at].name for at, one in self.spec.declared.items() if one.handle}
        return {at for at, tag in enumerate(self.tags) if tag.name in names}

    @cached_property
    def lab_rows(self) -> Ints:
        """Returns the row index of each lab result's sample, or -1 if it has no recent sample."""
        rows = self.times.searchsorted(self.labels.drawn, "right") - 1
        near = self.labels.drawn - self.times[rows] <= TOLERANCE_PERIODS * self.period
        return np.where(near, rows, -1)

    def hide(self, rows: slice | Bools, tag: int | None = None) -> None:
        """Sets these rows of one tag, or of all tags, to NaN and marks them as hidden."""
        cells = slice(None) if tag is None else tag, rows
        self.readings[cells], self.hidden[cells] = np.nan, True

    def stop(self, rows: Bools) -> None:
        """Marks these rows as a plant stop, and hides all readings in them."""
        self.stopped[rows] = True
        self.hide(rows)

    def series(self, tag: int) -> tuple[Ints, Floats]:
        """Returns the indices of the rows in which a tag has a reading, and those readings."""
        known = ~np.isnan(self.readings[tag])
        return np.flatnonzero(known), self.readings[tag][known]

    def thinned(self) -> Floats:
        """Returns at most THINNED_ROWS evenly spaced rows (n, tags) of readings."""
        return self.readings[:, :: len(self.times) // THINNED_ROWS + 1].T

    def sampled(self) -> Floats:
        """Returns the readings (n, tags) at lab samples, or evenly spaced rows if those are few."""
        rows = self.lab_rows[self.lab_rows >= 0]
        return self.readings[:, rows].T if len(rows) >= 2 * MIN_RESULTS else self.thinned()

    def names(self, tags: Sequence[int] | Ints) -> tuple[str, ...]:
        """Returns the names of the tags at these indices."""
        return tuple(self.tags[at].name for at in tags)

    def span(self, first: int, last: int) -> tuple[float, float]:
        """Returns the times of the rows `first` and `last`."""
        return float(self.times[first]), float(self.times[last])

    def length(self, first: int, last: int) -> float:
        """Returns the seconds that rows `first` to `last` cover, with one period for the last."""
        return float(self.times[last] - self.times[first]) + self.period


def _has_codes(column: Floats) -> bool:
    """Says whether a column has a category's codes, which are larger than any reading."""
    return bool((column > LARGEST_READING).any())


def _declared_stops(running: Tag | None, columns: Mapping[str, Floats], count: int) -> Bools:
    """Marks the rows in which the sensor's `running` condition says that the plant is stopped."""
    if running is None:
        return np.zeros(count, bool)
    if isinstance(running, CalculatedTag):
        return np.asarray(evaluate(running.formula, columns) == 0)
    return (columns[running.name] < running.low) | (columns[running.name] > running.high)
