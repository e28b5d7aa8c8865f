"""Mixes each input as the tank mixes the product: dx/dt = inflow / volume * (reading - x).

What flowed in while a tag had no good reading is not guessed. The contents are the mean of the
rest, and the share that is known says how far to trust them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import exp, expm1, inf
from typing import NamedTuple

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.core.compiled import compiled
from nowlab_models.data import Rows, SensorSpec, Tank
from nowlab_models.derived.derivation import STOPPED_READING, marked_stops
from nowlab_models.ensemble.input_checks import STALE_PERIODS
from nowlab_models.preprocessing.alignment import TOLERANCE_PERIODS
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.profile import running_rows
from nowlab_models.preprocessing.shutdowns import NEAR_ZERO, ZERO
from nowlab_models.preprocessing.valid_range import mask_invalid

HOUR = 3600.0
# The rows of `Contents.table`. A sum is of readings, each times its share of the tank.
SUM, KNOWN, LAST_GOOD, AGE, LAST_READ, STILL = range(6)
LOW, HIGH, HOLD, FROZEN_AFTER, LOW_STOP, HIGH_STOP, SPIKE = range(7)  # the columns of the rules


@dataclass(frozen=True)
class Contents:
    """What is in the tank after the sample at `time`."""

    time: float
    table: Floats  # (6, tags)

    @classmethod
    def unknown(cls, tags: int) -> "Contents":
        """Returns contents of which nothing is known, from before all samples."""
        return cls(-inf, np.tile([[0.0], [0.0], [np.nan], [inf], [np.nan], [0.0]], tags))


class Mixture(NamedTuple):
    """The contents at each of n rows."""

    means: Floats  # (n, tags)
    known: Floats  # (n, tags) the share of the tank that each mean rests on
    last: Contents


class TankRules(NamedTuple):
    """What the compiled loop is given of a tank."""

    rules: Floats  # (tags, 7)
    operands: Ints  # (pairs, 2) a calculated input, and a tag that it reads
    inflow: int
    volume: int
    usual_rate: float  # the share that is replaced in a second


@dataclass(frozen=True)
class Mixer:
    """Averages each input over a tank's contents, by the tank's inflow and volume.

    Its preprocessor, of the measured inputs, says which readings count as good.
    """

    preprocessor: Preprocessor

    @property
    def spec(self) -> SensorSpec:
        return self.preprocessor.spec

    @cached_property
    def tank(self) -> Tank:
        """Returns the tank's settings from the sensor's spec."""
        assert self.spec.sample_point.tank is not None
        return self.spec.sample_point.tank

    @cached_property
    def columns(self) -> tuple[int, int]:
        """Returns the columns of the inflow and the volume."""
        return self.spec.column(self.tank.inflow), self.spec.column(self.tank.volume)

    @cached_property
    def may_stand(self) -> bool:
        """Says whether the inflow may normally stop, since it was at times near zero in training.

        If it never was, a zero reading may be a dead meter.
        """
        profile, inflow = self.preprocessor.profile, self.columns[0]
        return bool(profile.seen_low[inflow] <= NEAR_ZERO * profile.seen_high[inflow])

    @cached_property
    def mixed_spec(self) -> SensorSpec:
        """Returns the spec of the inner model, whose inputs are means over the tank's contents."""
        spec = self.spec
        running = spec.running and marked_stops(spec.inputs[0].name)
        sample_point = replace(spec.sample_point, tank=None, mixed=True)
        inputs = spec.inputs[: len(spec.inputs) - self.tank.watched]
        return replace(spec, inputs=inputs, running=running, sample_point=sample_point)

    @cached_property
    def residence_time(self) -> float:
        """Returns the tank's usual residence time in seconds: usual volume over usual inflow."""
        inflow, volume = self.preprocessor.profile.centre[list(self.columns)].tolist()
        if inflow <= 0:  # it is filled less than half of the time
            inflow = float(self.preprocessor.profile.seen_high[self.columns[0]]) / 4
        return HOUR * volume / inflow if min(inflow, volume) > 0 else HOUR

    @cached_property
    def rules(self) -> Floats:
        """Returns each tag's limits (tags, 7) for a good reading, in the columns LOW to SPIKE.

        They are the valid low and high, the seconds for which a good reading is carried on, the
        seconds without change that mean a freeze, two readings at which the tag may rest, and the
        size of a spike.
        """
        profile, period = self.preprocessor.profile, self.preprocessor.grid.period
        hold = np.clip(profile.hold, TOLERANCE_PERIODS * period, STALE_PERIODS * period)
        ends, (inflow, volume) = (profile.valid_low, profile.valid_high), self.columns
        rules = np.column_stack([*ends, hold, profile.still, *profile.stops, profile.spike])
        # A formula's tags have had their range checked, and one of two pumps may rest.
        watched = rules[len(self.mixed_spec.inputs) :]
        watched[:, [LOW, HIGH, LOW_STOP, SPIKE]] = -inf, inf, 0.0, inf
        rules[self.columns, LOW] = -ZERO * profile.seen_high[list(self.columns)]
        rules[self.columns, LOW_STOP] = 0.0
        rules[inflow, LOW] = rules[inflow, LOW] if self.may_stand else 1e-300
        rules[volume, SPIKE] = profile.step[volume] or inf  # a level cannot jump
        return rules

    @cached_property
    def _operands(self) -> Ints:
        """Returns pairs of columns (pairs, 2): a calculated input, and a tag that it reads."""
        names = {tag.name: column for column, tag in enumerate(self.spec.inputs)}
        pairs = [(names[one], names[other]) for one, other in self.tank.operands if other in names]
        return np.array(pairs, np.int64).reshape(-1, 2)

    def mix(self, rows: Rows, start: Contents) -> Mixture:
        """Mixes the rows into the contents `start`, and returns the tank's contents at each row.

        The rows must be those that directly follow `start`.
        """
        values = np.ascontiguousarray(rows.values, float).reshape(len(rows), len(self.rules))
        steps, table = np.diff(rows.times, prepend=start.time), start.table.copy()
        means, known = np.empty((2, *values.shape))
        running = running_rows(self.spec, values)
        tank = TankRules(self.rules, self._operands, *self.columns, 1 / self.residence_time)
        _mix(steps, values, running, tank, table, means, known)
        return Mixture(means, known, Contents(float(rows.times.max(initial=start.time)), table))

    def rows(self, rows: Rows, mixture: Mixture, least_known: float) -> Rows:
        """Returns the rows for the inner model: each input's mean over the tank's contents.

        A mean is NaN unless it rests on more than the share `least_known` of the tank. The
        throughput is not mixed, and a stopped plant's row has STOPPED_READING in its first column.
        """
        values = np.where(mixture.known > least_known, mixture.means, np.nan)
        values = values[:, : len(self.mixed_spec.inputs)]
        if len(rows) and (flow := self.spec.flow_column) is not None:
            values[:, flow] = rows.values[:, flow]
        if len(rows) and self.spec.running:
            stopped = ~running_rows(self.spec, rows.values)
            values[stopped, 0] = STOPPED_READING
        return Rows(rows.times, values)

    def turnovers(self, rows: Rows) -> float:
        """Returns a low estimate of how many times the inflow in these rows refills the tank."""
        low, high = self.rules[self.columns, LOW : HIGH + 1].T
        inflow, volume = mask_invalid(rows.values[1:, self.columns], low, high).T
        steps = np.minimum(np.diff(rows.times), self.rules[self.columns[0], HOLD])
        counted = (inflow > 0) & (volume > 0) & running_rows(self.spec, rows.values[1:])
        # One wild reading must not pass for a flush.
        return float(np.minimum((steps * inflow)[counted] / volume[counted] / HOUR, 1.0).sum())


@compiled
def _mix(
    steps: Floats,
    values: Floats,
    running: Bools,
    tank: TankRules,
    table: Floats,
    means: Floats,
    known: Floats,
) -> None:
    """Simulates the tank row by row, and updates each tag's running state in `table`.

    It fills `means` (n, tags) with each tag's mean over the contents, and `known` with the share of
    the tank that flowed in while that tag, the inflow and the volume had fresh readings. `steps`
    (n,) are the seconds since the row before.
    """
    rules, inflow, volume = tank.rules, tank.inflow, tank.volume
    for row in range(len(steps)):
        step, before = steps[row], table[LAST_GOOD, volume]
        _read(step, values[row], running[row], tank, table)
        flow, filled = max(table[LAST_GOOD, inflow], 0.0) / HOUR, table[LAST_GOOD, volume]
        rate = flow / max(filled, 1e-300) if running[row] else 0.0
        metered = table[AGE, inflow] <= rules[inflow, HOLD]
        metered &= table[AGE, volume] <= rules[volume, HOLD]
        seen = step <= rules[inflow, HOLD] and (metered or not running[row])
        # Unseen, as in a gap, the tank may have been filled as usual.
        kept = exp(-step * (rate if seen else max(rate, tank.usual_rate)))
        if filled - before > flow * step + rules[volume, SPIKE]:
            kept *= max(before, 0.0) / filled  # more is there than flowed in, so a meter was wrong
        if not (filled > 0 and kept >= 0):
            kept, seen = 0.0, False
        for tag in range(values.shape[1]):
            table[SUM, tag] *= kept
            table[KNOWN, tag] *= kept
            if seen and table[AGE, tag] <= rules[tag, HOLD]:
                added = -expm1(-rate * step)
                table[SUM, tag] += added * table[LAST_GOOD, tag]
                table[KNOWN, tag] += added
            known[row, tag] = table[KNOWN, tag]
            means[row, tag] = table[SUM, tag] / max(table[KNOWN, tag], 1e-300)


@compiled
def _read(step: float, readings: Floats, running: bool, tank: TankRules, table: Floats) -> None:
    """Updates each tag's last good reading, its age and its unchanged time in `table`, from a row.

    The row comes `step` seconds after the one before. A reading of a running plant that is in range
    and no spike becomes the tag's last good one, of age 0. A frozen tag gets an infinite age, and
    so does each calculated input that reads the tag.
    """
    for tag, reading in enumerate(readings):
        rule, last = tank.rules[tag], table[LAST_READ, tag]
        resting = reading == rule[LOW_STOP] or reading == rule[HIGH_STOP] or not running
        still = reading == last and not resting
        table[STILL, tag] = table[STILL, tag] + min(step, rule[HOLD]) if still else 0.0
        table[LAST_READ, tag] = reading
        table[AGE, tag] += step
        jump = min(abs(reading - last), abs(reading - table[LAST_GOOD, tag]))
        spike = jump > rule[SPIKE] and table[AGE, tag] <= rule[HOLD]
        if running and rule[LOW] <= reading <= rule[HIGH] and not spike:
            table[LAST_GOOD, tag], table[AGE, tag] = reading, 0.0
        if table[STILL, tag] >= rule[FROZEN_AFTER]:
            table[AGE, tag] = inf
    for calculated, tag in tank.operands:
        if table[STILL, tag] >= tank.rules[tag, FROZEN_AFTER]:
            table[AGE, calculated] = inf
