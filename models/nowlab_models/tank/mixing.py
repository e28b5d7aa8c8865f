"""Mixes each input as the tank mixes the product: dx/dt = inflow / volume * (reading - x).

What flowed in while a tag had no good reading is not guessed. The contents are the mean of the
rest, and the share that is known says how far to trust them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import expm1, inf, isnan
from typing import NamedTuple

import numpy as np

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.compiled import compiled
from nowlab_models.data import Rows, SensorSpec
from nowlab_models.derived.derivation import STOPPED_READING, marked_stops
from nowlab_models.ensemble.input_checks import STALE_PERIODS
from nowlab_models.preprocessing.alignment import TOLERANCE_PERIODS
from nowlab_models.preprocessing.preprocessor import Preprocessor
from nowlab_models.preprocessing.profile import running_rows
from nowlab_models.preprocessing.valid_range import mask_invalid

HOUR = 3600.0
# The rows of `Contents.table`. A sum is of readings, each times its share of the tank.
SUM, KNOWN, LAST_GOOD, AGE, LAST_READ, STILL = range(6)


@dataclass(frozen=True)
class Contents:
    """What is in the tank after the sample at `time`."""

    time: float
    table: Floats  # (6, tags)

    @classmethod
    def unknown(cls, tags: int) -> "Contents":
        return cls(-inf, np.tile([[0.0], [0.0], [np.nan], [inf], [np.nan], [0.0]], tags))


class Mixture(NamedTuple):
    """The contents at each of n rows."""

    means: Floats  # (n, tags)
    known: Floats  # (n, tags) the share of the tank that each mean rests on
    last: Contents


@dataclass(frozen=True)
class Mixer:
    """Knows which readings are good, from a preprocessor of the inputs as they are measured."""

    preprocessor: Preprocessor

    @property
    def spec(self) -> SensorSpec:
        return self.preprocessor.spec

    @cached_property
    def columns(self) -> tuple[int, int]:
        """Returns those of the inflow and the volume."""
        tank = self.spec.sample_point.tank
        assert tank is not None
        return self.spec.column(tank.inflow), self.spec.column(tank.volume)

    @cached_property
    def mixed_spec(self) -> SensorSpec:
        """Returns the spec of the model behind the tank."""
        spec = self.spec
        running = spec.running and marked_stops(spec.inputs[0].name)
        sample_point = replace(spec.sample_point, tank=None, mixed=True)
        return replace(spec, running=running, sample_point=sample_point)

    @cached_property
    def residence_time(self) -> float:
        """Returns the usual one, in seconds."""
        inflow, volume = self.preprocessor.profile.centre[list(self.columns)].tolist()
        if inflow <= 0:  # it is filled less than half of the time
            inflow = float(self.preprocessor.profile.seen_high[self.columns[0]]) / 4
        return HOUR * volume / inflow if min(inflow, volume) > 0 else HOUR

    @cached_property
    def rules(self) -> Floats:
        """Returns each tag's (low, high, hold, still, low stop, high stop)."""
        profile, period = self.preprocessor.profile, self.preprocessor.grid.period
        hold = np.clip(profile.hold, TOLERANCE_PERIODS * period, STALE_PERIODS * period)
        rules = np.column_stack(
            [profile.valid_low, profile.valid_high, hold, profile.still, *profile.stops]
        )
        # However unusual, no flow and no volume are states of a tank, in which it may rest.
        rules[self.columns, 0], rules[self.columns, 4] = -inf, 0.0
        return rules

    def mix(self, rows: Rows, start: Contents) -> Mixture:
        """Lets these rows flow in. They must be those that follow the `start`."""
        values = np.ascontiguousarray(rows.values, float).reshape(len(rows), len(self.rules))
        steps, table = np.diff(rows.times, prepend=start.time), start.table.copy()
        means, known = np.empty((2, *values.shape))
        running = running_rows(self.spec, values)
        _mix(steps, values, running, self.rules, *self.columns, table, means, known)
        return Mixture(means, known, Contents(float(rows.times.max(initial=start.time)), table))

    def rows(self, rows: Rows, mixture: Mixture, least_known: float) -> Rows:
        """Returns the rows for the model behind the tank. Contents that are less known are NaN."""
        values = np.where(mixture.known > least_known, mixture.means, np.nan)
        if len(rows) and (flow := self.spec.flow_column) is not None:
            values[:, flow] = rows.values[:, flow]
        if len(rows) and self.spec.running:
            stopped = ~running_rows(self.spec, rows.values)
            values[stopped, 0] = STOPPED_READING
        return Rows(rows.times, values)

    def turnovers(self, rows: Rows) -> float:
        """Returns how many times these rows surely replace the tank's contents."""
        low, high = self.rules[self.columns, :2].T
        inflow, volume = mask_invalid(rows.values[1:, self.columns], low, high).T
        steps = np.minimum(np.diff(rows.times), self.rules[self.columns[0], 2])
        counted = (inflow > 0) & (volume > 0) & running_rows(self.spec, rows.values[1:])
        # One wild reading must not pass for a flush.
        return float(np.minimum((steps * inflow)[counted] / volume[counted] / HOUR, 1.0).sum())


@compiled
def _mix(
    steps: Floats,
    values: Floats,
    running: Bools,
    rules: Floats,
    inflow: int,
    volume: int,
    table: Floats,
    means: Floats,
    known: Floats,
) -> None:
    """Fills in `means` and `known`, and brings the `table` up to the last row."""
    for row in range(len(steps)):
        step = steps[row]
        _read(step, values[row], running[row], rules, table)
        flow, held = table[LAST_GOOD, inflow], table[LAST_GOOD, volume]
        rate = max(flow, 0.0) / max(held, 1e-300) / HOUR if running[row] else 0.0
        metered = table[AGE, inflow] <= rules[inflow, 2] and table[AGE, volume] <= rules[volume, 2]
        emptied = step == inf or held <= 0 or isnan(rate)
        kept = 0.0 if emptied else 1 + expm1(-rate * step)
        for tag in range(values.shape[1]):
            hold, added = rules[tag, 2], 0.0
            table[SUM, tag] *= kept
            table[KNOWN, tag] *= kept
            if metered and not emptied and table[AGE, tag] <= hold:
                added = -expm1(-rate * min(step, hold))  # a reading says nothing of a long gap
                table[SUM, tag] += added * table[LAST_GOOD, tag]
                table[KNOWN, tag] += added
            known[row, tag] = table[KNOWN, tag]
            means[row, tag] = table[SUM, tag] / max(table[KNOWN, tag], 1e-300)


@compiled
def _read(step: float, readings: Floats, running: bool, rules: Floats, table: Floats) -> None:
    """Takes each reading that is in range and not frozen as its tag's last good one."""
    for tag, reading in enumerate(readings):
        resting = reading == rules[tag, 4] or reading == rules[tag, 5] or not running
        still = reading == table[LAST_READ, tag] and not resting
        table[STILL, tag] = table[STILL, tag] + min(step, rules[tag, 2]) if still else 0.0
        table[LAST_READ, tag] = reading
        table[AGE, tag] += step
        if running and rules[tag, 0] <= reading <= rules[tag, 1]:
            if table[STILL, tag] < rules[tag, 3]:
                table[LAST_GOOD, tag], table[AGE, tag] = reading, 0.0
            else:
                table[AGE, tag] = inf
