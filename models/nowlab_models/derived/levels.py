"""The levels that categories have had at lab results, and which of them the lab has confirmed."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from nowlab_models.contract import MAX_WINDOW
from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.data import CategoryTag, History, LabResult, Rows, SensorSpec
from nowlab_models.derived.derivation import Level
from nowlab_models.ensemble.input_checks import STALE_PERIODS
from nowlab_models.ensemble.training import RECHECKED_RESULTS
from nowlab_models.ensemble.tuning import CANDIDATES
from nowlab_models.preprocessing.alignment import rows_for, usual_period
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.lag_grid import HORIZON, MIN_WINDOW
from nowlab_models.preprocessing.memory_history import take_rows

MAX_LEVELS = 24  # of all a sensor's categories together; the gain model examines 40 inputs
CONFIRMING_RESULTS = 2  # with one, a typo would pass for the level's offset
CHANGE_TIME = HORIZON / 2  # a result so soon after a change may still be of the old product
TIMING_RESULTS = 4  # the first so many of those are tuned on at once, since they show its delay

Visit = tuple[int, int, float, float, float, float]  # the fields of `Visits`


def categories(spec: SensorSpec) -> list[str]:
    """Returns the names of the inputs that are categories."""
    return [tag.name for tag in spec.inputs if isinstance(tag, CategoryTag)]


@dataclass(frozen=True)
class Visits:
    """The periods at one level of a category that overlap each result's sample, as columns.

    Each such period is a visit. Its ages are seconds before the result was drawn.
    """

    keys: Ints  # of the results
    categories: Ints
    codes: Floats
    began: Floats  # the age at which it did; infinite if that is long ago
    ended: Floats
    earlier: Floats  # how long the stretch before it lasted, or infinite

    @classmethod
    def of(cls, found: Sequence[Visit]) -> "Visits":
        """Builds the column arrays from tuples, one for each period at one category value."""
        keys, places, *numbers = np.array(found, float).reshape(-1, 6).T
        return cls(keys.astype(np.int64), places.astype(np.int64), *map(np.array, numbers))

    def listed(self) -> list[Visit]:
        """Returns the columns as tuples, one for each period at one category value."""
        return list(zip(*(one.tolist() for one in vars(self).values()), strict=True))


@dataclass(frozen=True)
class LevelRecord:
    """The levels that the categories had when each lab result was drawn.

    A level is one value of a category, such as one grade. A visit is an unbroken period at one
    level.
    """

    spec: SensorSpec
    labels: Labels
    sampled: Bools  # it has a sample
    visits: Visits

    @classmethod
    def of(
        cls,
        spec: SensorSpec,
        history: History,
        results: Sequence[LabResult],
        before: "LevelRecord | None" = None,
    ) -> "LevelRecord":
        """Reads from the history which level each category had at each lab result.

        Results that the record `before` has are not read again, except the last few that had no
        sample.
        """
        labels, found = Labels.of(results), []
        read, sampled = np.zeros((2, len(labels)), bool)
        if before is not None:
            read = labels.unchanged_in(before.labels)
            sampled = read & np.isin(labels.keys, before.labels.keys[before.sampled])
            read[np.flatnonzero(~sampled)[-RECHECKED_RESULTS:]] = False
            kept = set(labels.keys[read].tolist())
            found = [one for one in before.visits.listed() if one[0] in kept]
        for index in np.flatnonzero(~read).tolist():
            if (rows := _rows_up_to(spec, history, results[index])) is not None:
                sampled[index] = True
                found += _visits(spec, rows, results[index])
        return cls(spec, labels, sampled, Visits.of(found))

    def levels(self, text_of: Callable[[float], str]) -> list[Level]:
        """Returns the levels seen at the newest CANDIDATES results, in order of first appearance.

        Of more than MAX_LEVELS, the levels that were last seen longest ago are dropped. `text_of`
        gives a code's text.
        """
        names, rows, visits = categories(self.spec), self._rows, self.visits
        first: dict[tuple[str, float], int] = {}
        last: dict[tuple[str, float], int] = {}
        for at in np.argsort(rows, kind="stable").tolist():
            if rows[at] >= len(self.labels) - CANDIDATES:
                pair = names[visits.categories[at]], float(visits.codes[at])
                first.setdefault(pair, len(first))
                last[pair] = int(rows[at])
        kept = sorted(last, key=last.__getitem__)[-MAX_LEVELS:]
        return [Level(*pair, text_of(pair[1])) for pair in sorted(kept, key=first.__getitem__)]

    def at(self, level: Level) -> Bools:
        """Marks the results that were drawn at this level, wholly or in part."""
        return np.isin(self.labels.keys, self.visits.keys[self._of(level)])

    def learnable(self, levels: Sequence[Level]) -> Bools:
        """Marks the results that a model with these levels may learn from.

        A result must have been drawn at no level outside `levels`, and have a reading of each
        category that has several. At any level but a category's first, a censored result such as
        "<5" counts only after CONFIRMING_RESULTS exact results.
        """
        known, exact = np.zeros(len(self.visits.keys), bool), self.labels.sides == 0
        found = np.ones(len(self.labels), bool)
        for place, level in enumerate(levels):
            known |= self._of(level)
            if any(other.category == level.category for other in levels[:place]):
                own = self.at(level)
                read = self.visits.categories == categories(self.spec).index(level.category)
                found &= np.isin(self.labels.keys, self.visits.keys[read])
                found &= exact | ~own | (np.cumsum(own & exact) >= CONFIRMING_RESULTS)
        return found & ~np.isin(self.labels.keys, self.visits.keys[~known])

    def unprecedented(self, levels: Sequence[Level]) -> set[int]:
        """Returns the keys of the first results at each category value, and just after a change.

        No earlier results could predict these, so training tunes on them and does not score them.
        """
        keys, exact = self.labels.keys, self.labels.sides == 0
        changing = np.isin(keys, self.visits.keys[self.visits.began < CHANGE_TIME])
        found = set(keys[changing & exact & (self.labels.spans == 0)][:TIMING_RESULTS].tolist())
        for level in levels:
            for own in (self.at(level), self._settled_shares(level, 0.0) >= 0.5):
                found.update(keys[own & exact][:CONFIRMING_RESULTS].tolist())
        return found

    def confirmed_mean(
        self, level: Level, suspects: Collection[int], settling: float
    ) -> float | None:
        """Returns the mean lab result at a level, or None if too few results confirm the level.

        It takes two results, or one that a person confirmed. Only exact, unsuspected results count,
        drawn at least `settling` seconds after the change to this level. A composite weighs as the
        square of the level's share in its window.
        """
        labels = self.labels
        sound = (labels.sides == 0) & ~np.isin(labels.keys, list(suspects))
        weights = sound * self._settled_shares(level, settling) ** 2
        unvouched = np.max(weights * ~labels.confirmed, initial=0.0)
        enough = weights.sum() - unvouched >= (CONFIRMING_RESULTS - 1) / 2
        return (
            float(weights @ np.where(sound, labels.values, 0) / weights.sum()) if enough else None
        )

    def soonest_sample(self, category: str, suspects: Collection[int], least: float) -> float:
        """Returns the shortest time from a change of the category's level to a lab sample.

        Only exact, unsuspected spot samples count, drawn `least` seconds or more after the change.
        With no such sample, the time is infinite.
        """
        labels, visits = self.labels, self.visits
        sound = (labels.sides == 0) & (labels.spans == 0) & ~np.isin(labels.keys, list(suspects))
        own = sound[self._rows] & (visits.categories == categories(self.spec).index(category))
        return float(np.min(visits.began[own & (visits.began >= least)], initial=np.inf))

    @property
    def _rows(self) -> Ints:
        """Returns for each row of `visits` the index in `labels` of its lab result."""
        order = np.argsort(self.labels.keys)
        return np.asarray(order[self.labels.keys[order].searchsorted(self.visits.keys)])

    def _of(self, level: Level) -> Bools:
        """Marks the rows of `visits` in which the category had the value `level`."""
        own = self.visits.categories == categories(self.spec).index(level.category)
        return np.asarray(own & (self.visits.codes == level.code))

    def _settled_shares(self, level: Level, settling: float) -> Floats:
        """Returns the share of each result's window in which the product had settled at this level.

        The product has settled `settling` seconds after the change, or after a second wait if that
        is longer, since the true delay may not be known yet. The second wait is the least of
        CHANGE_TIME, twice the time since the result before, and half the time spent at the level
        before. A spot sample's share is 0 or 1.
        """
        labels, visits, rows = self.labels, self.visits, self._rows
        lab_intervals = np.abs(np.diff(labels.drawn, prepend=-np.inf))[rows]
        waits = np.maximum(
            settling, np.minimum(np.minimum(2 * lab_intervals, visits.earlier / 2), CHANGE_TIME)
        )
        spans, settled = labels.spans[rows], visits.began - waits
        inside = np.maximum(np.minimum(settled, spans) - visits.ended, 0) / np.maximum(spans, 1e-9)
        shares = np.where(spans > 0, inside, settled >= 0) * self._of(level)
        return np.bincount(rows, shares, len(labels)).astype(float)


def _rows_up_to(spec: SensorSpec, history: History, result: LabResult) -> Rows | None:
    """Returns the samples from which to read a result's categories, or None if it has no sample.

    The samples reach back over the result's window, and over the time in which a change of category
    could still be under way. A batch sensor gets the samples of the result's batch.
    """
    if spec.batch is not None:
        rows = history.batch(result.batch) if result.batch else rows_for(history, result)
        return rows if rows is not None and len(rows) else None
    rows = rows_for(history, result)
    if rows is None or np.isnan(rows.values[-1]).all():
        return None
    if not categories(spec):
        return take_rows(rows, slice(-1, None))
    needed = ceil((result.span + HORIZON) / usual_period(rows.times))
    return history.before(result.drawn, min(max(needed, MIN_WINDOW), MAX_WINDOW))


def _visits(spec: SensorSpec, rows: Rows, result: LabResult) -> Iterator[Visit]:
    """Yields a `Visit` for each value that each category had while a lab sample was collected.

    A reading counts until the next one, but a category that has long had no reading yields nothing.
    A batch is taken to be wholly at its last value.
    """
    for place, name in enumerate(categories(spec)):
        column = rows.values[:, spec.measured.index(name)]
        read = np.flatnonzero(~np.isnan(column))[-1 if spec.batch else None :]
        usual = np.median(np.diff(read)) if len(read) > 1 else 1
        silent = len(column) - 1 - read[-1] if len(read) else np.inf
        if not len(read) or (spec.batch is None and silent >= max(STALE_PERIODS, 3 * usual)):
            continue
        starts = read[np.diff(column[read], prepend=np.nan) != 0]
        ages = np.r_[np.inf, result.drawn - rows.times[starts[1:]], 0.0].tolist()
        for at, start in enumerate(starts.tolist()):
            if at == len(starts) - 1 or ages[at + 1] < result.span:
                earlier = ages[at - 1] - ages[at] if at else np.inf
                yield result.key, place, float(column[start]), ages[at], ages[at + 1], earlier
