"""The levels that categories have had at lab results, and what they say against an estimate."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.data import CategoryTag, History, LabResult, SensorSpec
from nowlab_models.derived.derivation import Level
from nowlab_models.ensemble.training import RECHECKED_RESULTS
from nowlab_models.ensemble.tuning import CANDIDATES
from nowlab_models.preprocessing.alignment import rows_for
from nowlab_models.preprocessing.input_reasons import bad_reading
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.lag_grid import HORIZON
from nowlab_models.reasons import Code, Reason, Status, duration

MAX_LEVELS = 24  # of all a sensor's categories together; the gain model examines 40 inputs
CONFIRMING_RESULTS = 2  # with one, a typo would pass for the level's offset
CHANGE_TIME = HORIZON / 2  # a result so soon after a change of level tells of its delay
TIMING_RESULTS = 4  # the first so many of those are tuned on at once
CHANGE_STD = 0.15  # of the step between two levels: what doubt about its timing adds


def categories(spec: SensorSpec) -> list[str]:
    return [tag.name for tag in spec.inputs if isinstance(tag, CategoryTag)]


@dataclass(frozen=True)
class LevelRecord:
    """Each result's categories, as its sample had them."""

    labels: Labels
    sampled: Bools  # it has a sample
    codes: Floats  # (n, categories); NaN for no reading
    changing: Bools  # a category had another value shortly before it

    @classmethod
    def of(
        cls,
        spec: SensorSpec,
        history: History,
        results: Sequence[LabResult],
        before: "LevelRecord | None" = None,
    ) -> "LevelRecord":
        """What `before` has read is not read again, but for the last results with no sample."""
        labels, measured = Labels.of(results), spec.measured
        columns = [measured.index(name) for name in categories(spec)]
        read, sampled, changing = np.zeros((3, len(labels)), bool)
        codes = np.full((len(labels), len(columns)), np.nan)
        if before is not None:
            read = labels.unchanged_in(before.labels)
            order = np.argsort(before.labels.keys)
            old = order[before.labels.keys[order].searchsorted(labels.keys[read])]
            sampled[read], codes[read] = before.sampled[old], before.codes[old]
            changing[read] = before.changing[old]
            read[np.flatnonzero(~sampled)[-RECHECKED_RESULTS:]] = False
        for index in np.flatnonzero(~read).tolist():
            result = results[index]
            by_batch = spec.batch is not None and result.batch
            rows = history.batch(result.batch) if by_batch else rows_for(history, result)
            if rows is not None and len(rows) and not np.isnan(rows.values[-1]).all():
                sampled[index], codes[index] = True, rows.values[-1, columns]
                if columns and spec.dynamics and spec.batch is None and not result.span:
                    earlier = history.before(result.drawn - CHANGE_TIME, 1).values[:, columns]
                    changing[index] = (np.abs(earlier - codes[index]) > 0).any()
        return cls(labels, sampled, codes, changing)

    def levels(self, spec: SensorSpec, text_of: Callable[[float], str]) -> list[Level]:
        """In the order of their first results. Of too many, those sampled last are kept."""
        first: dict[tuple[str, float], int] = {}
        last: dict[tuple[str, float], int] = {}
        for name, codes in zip(categories(spec), self.codes[-CANDIDATES:].T, strict=True):
            for row in np.flatnonzero(~np.isnan(codes)).tolist():
                first.setdefault((name, float(codes[row])), row)
                last[name, float(codes[row])] = row
        kept = sorted(last, key=last.__getitem__)[-MAX_LEVELS:]
        return [Level(*pair, text_of(pair[1])) for pair in sorted(kept, key=first.__getitem__)]

    def at(self, spec: SensorSpec, level: Level) -> Bools:
        return np.asarray(self.codes[:, categories(spec).index(level.category)] == level.code)

    def within(self, spec: SensorSpec, levels: Sequence[Level]) -> Bools:
        """Which results have no level but these. A model cannot learn from the others."""
        known = np.isnan(self.codes)
        for level in levels:
            known[:, categories(spec).index(level.category)] |= self.at(spec, level)
        return np.asarray(known.all(axis=1))

    def unprecedented(self, spec: SensorSpec, levels: Sequence[Level]) -> set[int]:
        """The keys of each level's first results, and of the first that show a change under way."""
        keys = self.labels.keys
        return set(keys[self.changing][:TIMING_RESULTS].tolist()) | {
            key for one in levels for key in keys[self.at(spec, one)][:CONFIRMING_RESULTS].tolist()
        }


@dataclass(frozen=True)
class CategoryChecker:
    name: str
    means: Mapping[float, float]  # of the lab results at each confirmed level, by its code
    spread: float  # the standard deviation of all results
    settling: float  # seconds for which a change of level is under way
    has_history: bool

    @classmethod
    def of(
        cls,
        name: str,
        spec: SensorSpec,
        levels: Sequence[Level],
        record: LevelRecord,
        suspects: Collection[int],
        settling: float,
    ) -> "CategoryChecker":
        labels, means = record.labels, {}
        trusted = ~np.isin(labels.keys, list(suspects))
        for level in levels:
            own = record.at(spec, level) & trusted
            if own.sum() >= CONFIRMING_RESULTS or labels.confirmed[own].any():
                means[level.code] = float(labels.values[own].mean())
        spread = float(labels.values[trusted].std()) if trusted.any() else 0.0
        return cls(name, means, spread, settling, bool(levels))

    def check(self, times: Floats, codes: Floats, half_width: float) -> tuple[float, list[Reason]]:
        """For the readings (n,) up to a sample: a standard deviation to add, and the reasons."""
        name, code = self.name, float(codes[-1])
        if np.isnan(code):
            if self.has_history:
                return 0.0, [bad_reading(name, code, "its last reading is used, or else a guess")]
            message = f"{name} has no history at lab results, so it has no effect yet."
            return 0.0, [Code.NO_HISTORY.reason(message, tag=name)]
        if code not in self.means:
            message = (
                f"{name} has a value that the lab has not confirmed yet. "
                f"That takes {CONFIRMING_RESULTS} results, and a model that has learned them."
            )
            return self.spread, [Code.NEW_CATEGORY.reason(message, tag=name)]
        other = (codes != code) & ~np.isnan(codes) & (times[-1] - times <= self.settling)
        if not other.any():
            return 0.0, []
        unknown = self.means[code] + self.spread / CHANGE_STD
        step = max(
            abs(self.means.get(one, unknown) - self.means[code]) for one in set(codes[other])
        )
        message = (
            f"{name} changed within the last {duration(self.settling)}, "
            "and the quality may still be on its way. A lab sample now shows how long that takes."
        )
        severity: Status = "uncertain" if step > half_width else "good"
        return CHANGE_STD * step, [Code.CATEGORY_CHANGING.reason(message, severity, name)]
