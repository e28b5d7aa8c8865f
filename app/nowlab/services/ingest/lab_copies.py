"""Finds the columns of a history that only repeat lab results, perhaps later or scaled.

Historians often log the lab's value as a tag. As an input it makes a backtest look perfect, while
live it has nothing that the sensor has not been told already.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np

from nowlab.conversion.times import format_duration
from nowlab.files.table import SECOND, FileResult, Table
from nowlab_models.core.arrays import Floats, Ints

PROBED_RESULTS = 50
TELLING_VALUES = 5  # fewer different values could agree by chance
AGREEING_SHARE = 0.7  # results are corrected, and their delays vary
SEARCHED_STEPS = 2000  # of a column, for each result
RESULTS_BEHIND = 5  # how far behind a copy in another unit is looked for
# Shares of the usual step between results. A copy that is held may also have been rounded.
TOLERANCE, HELD_TOLERANCE = 0.01, 0.1


@dataclass(frozen=True)
class Steps:
    """A series reduced to its changes: the times at which it took a new value, and those values."""

    times: Ints
    values: Floats
    repeats: float  # the share of its readings that were the same as the one before

    @staticmethod
    def of(times: Ints, values: Floats) -> "Steps":
        """Builds the steps of a series, dropping missing readings and repeats of the last value."""
        known = np.isfinite(values)
        changed = np.diff(values[known], prepend=np.nan) != 0
        repeats = 1 - changed.sum() / max(len(changed), 1)
        return Steps(times[known][changed], values[known][changed], float(repeats))

    def places(self, times: Ints) -> Ints:
        """Returns the index of the step in force at each time, or of the first step before any."""
        return np.maximum(self.times.searchsorted(times, "right") - 1, 0)


class LabProbe:
    """A selection of one target's lab results, to search for in a history's other columns."""

    def __init__(self, lab: Steps, times: Ints) -> None:
        """Picks up to PROBED_RESULTS lab results, evenly, from the span of the history's `times`.

        `telling` says whether the results vary enough for a match to be no accident.
        """
        inside = np.flatnonzero((lab.times >= times[0]) & (lab.times <= times[-1]))
        # With a result in most rows, a tag that is in proportion to them may be a real cause.
        self._sparse = 4 * len(inside) < len(times)
        spread = np.linspace(0, len(inside) - 1, min(len(inside), PROBED_RESULTS)).astype(np.int64)
        self._count = len(inside)
        self._times, self._values = lab.times[inside[spread]], lab.values[inside[spread]]
        self.telling = len(np.unique(self._values)) >= TELLING_VALUES
        if self.telling:
            self._step = float(np.median(np.abs(np.diff(lab.values[inside]))))
            self._interval = int(np.median(np.diff(lab.times[inside])))

    def delay_in(self, column: Steps) -> int | None:
        """Returns how much later the column repeats these lab results, or None if it does not.

        A column that changes about as seldom as the results is also tried in other units.
        """
        if len(column.times) < TELLING_VALUES:
            return None
        rare = len(column.times) <= 2 * self._count
        conversions = [
            (1.0, 0.0),
            *(self._unit_conversions(column) if rare and self._sparse else ()),
        ]
        delays = (
            self._matching_delay(replace(column, values=factor * column.values + offset), rare)
            for factor, offset in conversions
        )
        return next((delay for delay in delays if delay is not None), None)

    def _unit_conversions(self, column: Steps) -> list[tuple[float, float]]:
        """Returns (factor, offset) pairs that might convert the column to the lab's unit.

        A pair is fitted for each guess of how many results the column lags, up to RESULTS_BEHIND.
        """
        places = column.places(self._times) + np.arange(RESULTS_BEHIND)[:, None]
        shown = column.values[places.clip(max=len(column.values) - 1)]
        moves = np.diff(shown)
        factors = np.median(np.diff(self._values) / np.where(moves == 0, np.inf, moves), axis=1)
        offsets = np.median(self._values - factors[:, None] * shown, axis=1)
        # A factor near 1 is an analyser's error, not another unit.
        other = ((factors > 0) & (factors < 0.9)) | (factors > 1.1)
        return list(zip(factors[other].tolist(), offsets[other].tolist(), strict=True))

    def _matching_delay(self, column: Steps, rare: bool) -> int | None:
        """Returns the delay at which the column equals AGREEING_SHARE of the results, or None.

        It tries the delays at which single results appear in the column. A `rare` column, which
        seldom changes, gets the wider HELD_TOLERANCE.
        """
        share = HELD_TOLERANCE if rare else TOLERANCE
        tolerance = share * self._step + 1e-7 * np.abs(self._values)  # historians keep 32 bits
        nearest = self._values.clip(column.values.min(), column.values.max())
        if np.mean(np.abs(nearest - self._values) <= tolerance) < AGREEING_SHARE:
            return None  # as for most tags, which spares them the search
        delays = {0}
        starts = column.places(self._times - self._interval) + 1
        for drawn, value, slack, at in zip(
            self._times, self._values, tolerance, starts, strict=True
        ):
            equal = np.flatnonzero(np.abs(column.values[at : at + SEARCHED_STEPS] - value) <= slack)
            delays.update((column.times[at + equal[:2]] - drawn).tolist())
        tried = np.array(sorted(delays, key=abs))
        shown = column.values[column.places(self._times + tried[:, None])]
        agreeing = (np.abs(shown - self._values) <= tolerance).mean(axis=1)
        return int(tried[agreeing.argmax()]) if agreeing.max() >= AGREEING_SHARE else None


def column_steps(table: Table, name: str) -> Steps:
    """Returns the named column of the table as the series of its value changes."""
    own = table.own_clock.get(name, table)
    return Steps.of(own.times, own.values[:, own.columns.index(name)])


def result_steps(results: Sequence[FileResult]) -> Steps:
    """Returns the uncensored lab results, in order of drawing, as a series of value changes."""
    exact = sorted((one.drawn, one.value) for one in results if not one.qualifier)
    times = np.array([drawn for drawn, _ in exact], np.int64)
    return Steps.of(times, np.array([value for _, value in exact], float))


def find_copies(
    table: Table, columns: Iterable[str], labs: dict[str, Steps]
) -> dict[str, dict[str, str]]:
    """Finds the columns that only repeat the results of one of the lab columns in `labs`.

    Returns {column name: {lab column name: a sentence on how it is repeated}}.
    """
    if not len(table.times):
        return {}
    probes = {name: LabProbe(lab, table.times) for name, lab in labs.items()}
    copies: dict[str, dict[str, str]] = {}
    channels = set[str]().union(*table.spectra.values())
    for name in (name for name in columns if name not in channels):
        column = column_steps(table, name)
        for lab, probe in probes.items():
            if lab != name and probe.telling and (delay := probe.delay_in(column)) is not None:
                copies.setdefault(name, {})[lab] = _copy_note(lab, delay, column.repeats > 0.5)
    return copies


def _copy_note(lab: str, delay: int, held: bool) -> str:
    """Returns a sentence that says a column repeats the results of the lab column `lab`.

    `delay` is in microseconds. `held` says that the column keeps each value until the next result.
    """
    minutes = round(delay / (60 * SECOND))
    ways = [
        f"about {format_duration(timedelta(minutes=minutes))} later" if minutes > 0 else "",
        "held from one to the next" if held else "",
    ]
    return ", ".join(filter(None, [f"It repeats the lab results of {lab}", *ways])) + "."
