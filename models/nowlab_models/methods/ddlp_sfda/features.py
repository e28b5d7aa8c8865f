"""What the fault classifier sees of a sample: each tag's value, recent mean and recent spread.

The recent rows are those of the same batch, back to the last gap or abrupt step. Without the
cut at a step, the end of a fault would look like a new one for as long as it stays in view.
"""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.core.compiled import compiled
from nowlab_models.data import Rows, SensorSpec
from nowlab_models.methods.ddlp_sfda.maths import VALUE_FLOOR
from nowlab_models.preprocessing.alignment import TOLERANCE_PERIODS, usual_period
from nowlab_models.preprocessing.valid_range import fit_tag_range, mask_invalid

MEAN_SHARE = 0.3  # of the recent rows, over which the mean is taken
FLOORS = (VALUE_FLOOR, VALUE_FLOOR, 0.06)  # a spread from a few rows is a rough number
INTERLEAVED_BATCHES = 8
VALID_MARGIN = 300.0  # this many usual ranges away, a number is an error code, not a fault
STEP_NOISES = 10.0  # a step is this many usual changes of a tag,
STEP_CONTRAST = 3.0  # and this many times the other changes around it


@dataclass(frozen=True)
class Features:
    table: Floats  # (n, views, tags), NaN where a tag has no reading
    usable: Bools  # (n, views): enough recent rows for this view
    previous: Ints  # (n,) the row that each one continues without a break, or -1


@dataclass(frozen=True)
class FeatureExtractor:
    """Computes three views of each tag at a sample: value, recent mean and recent spread."""

    recent: int  # periods in view; 1 is the values alone
    period: float
    low: Floats  # readings beyond these count as missing
    high: Floats
    noise: Floats  # each tag's usual change from one row to the next
    batched: bool

    @property
    def window(self) -> int:
        """Returns how many rows of history a sample needs, with room for interleaved batches."""
        return self.recent * (INTERLEAVED_BATCHES if self.batched else 1)

    @property
    def floors(self) -> tuple[float, ...]:
        """Returns the minimum within-class variance of each view in use: value, mean, spread.

        If `recent` is 1, only the value is in use.
        """
        return FLOORS if self.recent > 1 else FLOORS[:1]

    def adjacent(self, rows: Rows) -> Ints:
        """Returns the index of each row's previous row in its batch, or -1 after a time gap."""
        earlier = earlier_in_batch(rows)
        gaps = rows.times - rows.times[earlier] > TOLERANCE_PERIODS * self.period
        return np.where(gaps, -1, earlier)

    def read(self, rows: Rows, at: Ints) -> Features:
        """Returns each tag's value, recent mean and recent spread, for the rows at indices `at`.

        Readings out of range count as missing. Recent rows go back to the last gap or abrupt step.
        """
        values = mask_invalid(rows.values, self.low, self.high)
        table = np.full((len(at), 3, values.shape[1]), np.nan)
        usable, previous = np.ones((len(at), 3), dtype=bool), np.full(len(at), -1)
        earlier = earlier_in_batch(rows)
        for index, row in enumerate(at.tolist()):
            chain = _chain(rows.times, earlier, row, self.recent, self.window, self.period)
            chain = chain[: _rows_since_step(values, chain, self.noise)]
            short = max(round(MEAN_SHARE * self.recent), 1)
            _summarise(values, chain, short, self.noise, table[index])
            usable[index, 1:] = len(chain) >= short, len(chain) >= 0.6 * self.recent
            previous[index] = chain[1] if len(chain) > 1 else -1
        views = len(self.floors)
        return Features(table[:, :views], usable[:, :views], previous)


def fit_extractor(spec: SensorSpec, rows: Rows, recent: int) -> FeatureExtractor:
    """Returns an extractor with the valid ranges, period and each tag's noise fitted to the rows.

    If no tag is autocorrelated, `recent` is set to 1, so that only current values are used.
    """
    ranges = [fit_tag_range(t, rows.values[:, j], VALID_MARGIN) for j, t in enumerate(spec.inputs)]
    low, high = np.array([(one.valid_low, one.valid_high) for one in ranges]).T
    values = mask_invalid(rows.values, low, high)
    earlier = earlier_in_batch(rows)
    later = np.flatnonzero(earlier >= 0)
    intervals = rows.times[later] - rows.times[earlier[later]]
    period = usual_period(np.cumsum(np.r_[0, intervals]))
    changes = np.abs(values[later] - values[earlier[later]])
    if not _has_memory(values, changes):
        recent = 1
    noise = np.array([_usual_change(column) for column in changes.T])
    return FeatureExtractor(recent, period, low, high, noise, rows.batches is not None)


def earlier_in_batch(rows: Rows) -> Ints:
    """Returns the index of each row's previous row in the same batch, or -1 for a first row."""
    earlier = np.arange(-1, len(rows) - 1)
    if rows.batches is not None:
        latest: dict[str, int] = {}
        for row, batch in enumerate(rows.batches.tolist()):
            earlier[row], latest[batch] = latest.get(batch, -1), row
    return earlier


def _usual_change(changes: Floats) -> float:
    """Returns a tag's typical absolute change between rows, or infinity if it never changes.

    It is 0.4 times the larger of the 90% quantile and the mean. A median would be 0 for a tag that
    seldom updates.
    """
    changes = changes[np.isfinite(changes)]
    if not changes.any():
        return np.inf
    return 0.4 * max(float(np.quantile(changes, 0.9)), float(changes.mean()))


def _has_memory(values: Floats, changes: Floats) -> bool:
    """Says whether any tag is autocorrelated from row to row, by more than 0.25.

    If no tag is, a recent mean and spread only mislead.
    """
    for column, change in zip(values.T, changes.T, strict=True):
        column, change = column[np.isfinite(column)], change[np.isfinite(change)]
        if len(change) > 1 and np.mean(change**2) < 1.5 * column.var():  # correlation over 0.25
            return True
    return False


@compiled
def _chain(times: Floats, earlier: Ints, row: int, recent: int, window: int, period: float) -> Ints:
    """Returns the indices of `row` and the rows before it in its batch, newest first.

    It stops at a break in time, after `recent` rows or periods, or `window` rows back. `earlier`
    gives each row's predecessor.
    """
    chain = np.full(recent, row)
    for count in range(1, recent):
        last = chain[count - 1]
        before = earlier[last]
        if before < 0 or row - before >= window:
            return chain[:count]
        gap = times[last] - times[before] > TOLERANCE_PERIODS * period
        if gap or times[row] - times[before] > (recent - 0.5) * period:
            return chain[:count]
        chain[count] = before
    return chain


@compiled
def _rows_since_step(values: Floats, chain: Ints, noise: Floats) -> int:
    """Returns how many of the rows in `chain` (newest first) follow the last abrupt step in a tag.

    A step is a change that is large against both the tag's `noise` and the chain's other changes.
    """
    if len(chain) < 2:
        return 1
    jumps = np.zeros(len(chain) - 1)
    for age in range(len(jumps)):
        for tag in range(len(noise)):
            jump = abs(values[chain[age], tag] - values[chain[age + 1], tag]) / noise[tag]
            if jump > jumps[age]:
                jumps[age] = jump
    # The upper quartile, so that an oscillation is not taken for a series of steps.
    limit = max(STEP_NOISES, STEP_CONTRAST * np.sort(jumps)[3 * (len(jumps) - 1) // 4])
    for age in range(len(jumps)):
        if jumps[age] > limit:
            return age + 1
    return len(chain)


@compiled
def _summarise(values: Floats, chain: Ints, short: int, noise: Floats, out: Floats) -> None:
    """Fills `out` (3, tags) with each tag's value, its recent mean, and the log of its spread.

    `chain` lists the recent rows, newest first. The mean is over the first `short` of them, and the
    spread over all. A mean or spread is left unset unless over half of its readings are present.
    """
    for tag in range(len(noise)):
        origin = out[0, tag] = values[chain[0], tag]
        count, total, squares = 0, 0.0, 0.0
        for age in range(len(chain)):
            reading = values[chain[age], tag]
            if np.isnan(reading):
                continue
            origin = reading if np.isnan(origin) else origin
            count += 1
            total += reading - origin
            squares += (reading - origin) ** 2
            if age < short and 2 * count > min(short, len(chain)):
                out[1, tag] = origin + total / count
        if 2 * count > len(chain):
            variance = max(squares - total**2 / count, 0.0) / max(count - 1, 1)
            out[2, tag] = np.log(np.sqrt(variance) / noise[tag] + 0.5)
