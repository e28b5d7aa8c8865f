"""Turns rows of measured tags into rows of the plain numeric inputs that methods learn from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.data import (
    CalculatedTag,
    CategoryTag,
    History,
    IndicatorTag,
    Rows,
    ScoreTag,
    SensorSpec,
    Tag,
    operands,
)
from nowlab_models.derived.formulas import FormulaProgram, evaluate, numeric_operands
from nowlab_models.derived.sliding_rows import SlidingRows
from nowlab_models.preprocessing.input_reasons import bad_reading
from nowlab_models.preprocessing.memory_history import MappedHistory
from nowlab_models.preprocessing.valid_range import LARGEST_READING, mask_invalid
from nowlab_models.reasons import Code, Reason

# Methods know a stop by a limit on one input. So a stopped row reads this in the first one.
STOPPED_READING = -1000 * LARGEST_READING
COSTLY_STEPS = 10**6  # instructions times rows; fewer are not worth a window's memory


def is_derived(spec: SensorSpec) -> bool:
    """Says whether the sensor has a formula or a category, which must become numbers first."""
    return any(isinstance(tag, CalculatedTag | CategoryTag) for tag in (*spec.inputs, spec.running))


def marked_stops(first_input: str) -> Tag:
    """Returns a `running` condition that fails where `first_input` reads STOPPED_READING."""
    return Tag(first_input, STOPPED_READING / 10)


@dataclass(frozen=True)
class Level:
    """One value of a category."""

    category: str
    code: float
    text: str

    @property
    def name(self) -> str:
        return f"{self.category} = {self.text}"


@dataclass(frozen=True)
class Derivation:
    """Computes plain inputs from measured tags: formulas' values, and categories' indicators.

    Plain inputs are the numeric columns that the inner model learns from. A level is one value of a
    category. The first level is the reference, and each other gets an indicator, a column of 0 or
    1.
    """

    spec: SensorSpec
    levels: tuple[Level, ...] = ()
    valid: tuple[Tag, ...] = ()  # the ranges outside which formulas take a reading as bad

    @cached_property
    def columns(self) -> dict[str, int]:
        """Returns the column of each measured tag, by its name."""
        return {name: column for column, name in enumerate(self.spec.measured)}

    @cached_property
    def origins(self) -> dict[str, int]:
        """Maps each inner model input's name to the index of the sensor's input behind it."""
        return {plain.name: index for index, plain, _ in self._plain}

    @cached_property
    def plain_spec(self) -> SensorSpec:
        """Returns the spec of the inner model, which has only plain numeric inputs."""
        spec, inputs = self.spec, tuple(plain for _, plain, _ in self._plain)
        declared = {
            column: spec.declared[index]
            for column, (index, _, _) in enumerate(self._plain)
            if index in spec.declared
        }
        running = spec.running
        if isinstance(running, CalculatedTag):
            running = marked_stops(inputs[0].name)
        point = spec.sample_point
        if point.tank:
            tank = replace(point.tank, watched=len(self._watched), operands=self._operands)
            inputs, point = (*inputs, *self._watched), replace(point, tank=tank)
        return replace(spec, inputs=inputs, running=running, declared=declared, sample_point=point)

    def levels_of(self, category: str) -> list[Level]:
        return [level for level in self.levels if level.category == category]

    def history(self, history: History) -> History:
        """Returns a view of the history with formulas evaluated and categories as 0/1 columns."""
        return MappedHistory(history, self.rows)

    def rows(self, rows: Rows) -> Rows:
        """Turns rows of measured tags into the numeric rows that the inner model reads.

        Formulas are evaluated, and categories become columns of 0 or 1. A sensor with a tank gets
        the `_watched` columns at the end. Where the `running` formula is false, the first column
        reads STOPPED_READING.
        """
        values = np.empty((len(rows), len(self._plain) + len(self._watched)))
        if not len(rows):
            return Rows(rows.times, values, rows.batches)
        readings, numeric = self.readings(rows.values), np.zeros(len(rows), bool)
        calculated = iter(self._program.run(readings))
        for column, (index, _, level) in enumerate(self._plain):
            tag = self.spec.inputs[index]
            if level is not None:
                values[:, column] = self._indicator(level, readings[tag.name])
                continue
            if isinstance(tag, CalculatedTag):
                values[:, column] = next(calculated)
            else:
                values[:, column] = rows.values[:, self.columns[tag.name]]
            numeric |= ~np.isnan(values[:, column])
        for column, tag in enumerate(self._watched, len(self._plain)):
            if isinstance(tag, IndicatorTag):
                known = [one.code for one in self.levels_of(tag.category)]
                codes = readings[tag.category]
                values[:, column] = np.where(np.isnan(codes), np.nan, ~np.isin(codes, known))
            else:
                values[:, column] = readings[tag.name]
        values[~numeric] = np.nan  # a grade alone is nothing to estimate from
        if isinstance(running := self.spec.running, CalculatedTag):
            values[values[:, 0] < STOPPED_READING / 10, 0] = np.nan
            values[evaluate(running.formula, readings) == 0, 0] = STOPPED_READING
        return Rows(rows.times, values, rows.batches)

    def window_rows(self, rows: Rows) -> Rows:
        """Turns the measured rows that one estimate reads into the inner model's numeric rows.

        Costly formulas reuse the last call's values, so the caller must not change the result.
        """
        costly = len(rows) * len(self._program) > COSTLY_STEPS
        return self._sliding.rows(rows) if costly else self.rows(rows)

    def readings(self, values: Floats) -> dict[str, Floats]:
        """Returns the columns of measured rows (n, tags) by name, with NaN for invalid readings."""
        found = {name: values[:, column] for name, column in self.columns.items()}
        for tag in self._ranges:
            found[tag.name] = mask_invalid(found[tag.name], np.array(tag.low), np.array(tag.high))
        return found

    def explained(self, reasons: tuple[Reason, ...], row: Floats) -> tuple[Reason, ...]:
        """Returns `reasons`, plus one if the formula for "the plant is running" fails at `row`.

        If the formula is false, a NOT_RUNNING reason that names it replaces the inner model's. If
        the formula cannot be calculated, an added reason names the tag that it lacks.
        """
        running = self.spec.running
        if not isinstance(running, CalculatedTag):
            return reasons
        readings = self.readings(row[None])
        [runs] = evaluate(running.formula, readings)
        if runs == 0:
            stopped = Code.NOT_RUNNING.reason(f"The plant is stopped: {running.name} is not true.")
            return (stopped, *(one for one in reasons if one.code != Code.NOT_RUNNING))
        if np.isnan(runs):
            names = operands(running.formula)
            name = next((one for one in names if np.isnan(readings[one][0])), names[0])
            remedy = "it is not known whether the plant runs"
            return (*reasons, bad_reading(name, row[self.columns[name]], remedy))
        return reasons

    @cached_property
    def _plain(self) -> list[tuple[int, Tag, Level | None]]:
        """Lists the inner model's inputs as (index of the sensor's input, tag, level or None).

        A category gives one indicator for each level but its first. Only an indicator has a level.
        """
        found: list[tuple[int, Tag, Level | None]] = []
        for index, tag in enumerate(self.spec.inputs):
            if isinstance(tag, CategoryTag):
                found += [
                    (index, IndicatorTag(one.name, category=tag.name), one)
                    for one in self.levels_of(tag.name)[1:]
                ]
            else:
                plain = tag if isinstance(tag, ScoreTag) else Tag(tag.name, tag.low, tag.high)
                found.append((index, plain, None))
        return found

    @cached_property
    def _program(self) -> FormulaProgram:
        """Returns the formulas of all calculated inputs, compiled into one program."""
        inputs = self.spec.inputs
        return FormulaProgram([tag.formula for tag in inputs if isinstance(tag, CalculatedTag)])

    @cached_property
    def _sliding(self) -> SlidingRows:
        """Returns the cache that lets `window_rows` reuse the rows derived in its last call."""
        # Of a copy, since a cycle would keep the window until a garbage collection.
        return SlidingRows(replace(self).rows)

    @cached_property
    def _operands(self) -> tuple[tuple[str, str], ...]:
        """Returns (calculated input, tag) names, for each tag that a formula reads as a number."""
        formulas = [tag for tag in self.spec.inputs if isinstance(tag, CalculatedTag)]
        return tuple((tag.name, one) for tag in formulas for one in numeric_operands(tag.formula))

    @cached_property
    def _watched(self) -> list[Tag]:
        """Returns the extra columns that are passed to a tank model, or [] with no tank.

        The tank mixes them, but the inner model does not read them. They are the tags that only
        formulas read, so that a frozen one is noticed, and for each category a column that is 1
        while its level is unknown.
        """
        if not self.spec.sample_point.tank:
            return []
        inputs = {tag.name: tag for tag in self.spec.inputs}
        read = dict.fromkeys(name for _, name in self._operands if name not in inputs)
        category_names = (name for name, tag in inputs.items() if isinstance(tag, CategoryTag))
        return [
            *map(Tag, read),
            *(IndicatorTag(f"{name}\t", category=name) for name in category_names),
        ]

    @cached_property
    def _ranges(self) -> list[Tag]:
        """Returns the tags whose readings must lie in a valid range, each with that as its limits.

        These are the measured inputs that have declared limits, and then the tags in `valid`.
        """
        limited = [tag for tag in self.spec.inputs if type(tag) is Tag and tag != Tag(tag.name)]
        return [*limited, *self.valid]

    def _indicator(self, level: Level, codes: Floats) -> Floats:
        """Returns 1 where a category's `codes` equal this level, and 0 at its other levels.

        An unknown code gets 1 / the number of levels, and a missing reading stays NaN.
        """
        known = [one.code for one in self.levels_of(level.category)]
        found = np.where(np.isin(codes, known), codes == level.code, 1 / len(known))
        return np.where(np.isnan(codes), np.nan, found)
