"""Answers for rows of measured tags, by asking a model of plain inputs."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from math import hypot
from typing import cast

import numpy as np

from nowlab_models.answers import (
    Diagnosis,
    Equation,
    Estimate,
    Gain,
    ModelSummary,
    Outlook,
    TagInsight,
)
from nowlab_models.contract import BiasReset, Classifier, ModelWrapper, Regressor, RegressorWrapper
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import (
    CalculatedTag,
    CategoryTag,
    History,
    LabResult,
    Rows,
    operands,
    settling_time,
)
from nowlab_models.derived.category_checks import CategoryChecker
from nowlab_models.derived.chain_rule import plain_steps, total_gains
from nowlab_models.derived.derivation import Derivation
from nowlab_models.derived.levels import LevelRecord, categories
from nowlab_models.derived.operands import OperandChecker
from nowlab_models.preprocessing.input_reasons import complaint
from nowlab_models.preprocessing.lag_grid import HORIZON
from nowlab_models.preprocessing.memory_history import take_rows
from nowlab_models.preprocessing.reading_checks import FROZEN
from nowlab_models.reasons import Code, Reason

SETTLING_PERIODS = 2  # a change of level is under way for at least so many samples
ABOUT_READINGS = Code.MISSING, Code.STALE, Code.NO_HISTORY


@dataclass(frozen=True)
class DerivedRegressor(RegressorWrapper):
    """A regressor for a sensor with formulas or categories.

    Its inner model reads plain inputs: ordinary tags, formulas' values, and indicators of 0 or 1
    for a category's values, or levels. An operand is a tag that a formula reads.
    """

    derivation: Derivation
    record: LevelRecord
    operand_checker: OperandChecker | None
    category_checkers: tuple[CategoryChecker, ...]

    @classmethod
    def of(
        cls,
        inner: Regressor,
        derivation: Derivation,
        record: LevelRecord,
        operand_checker: OperandChecker | None,
    ) -> "DerivedRegressor":
        """Wraps a trained model of plain inputs, and sets up a checker for each category.

        A checker gets the mean result at each confirmed level, and the time that a change of level
        takes to settle, which comes from the delays that the inner model has fitted.
        """
        spec, checkers, labels = derivation.spec, [], record.labels
        trusted = labels.values[~np.isin(labels.keys, list(inner.suspects))]
        spread = float(trusted.std()) if len(trusted) else 0.0
        for name in categories(spec):
            levels = derivation.levels_of(name)
            names = {level.name for level in levels}
            delays = [
                settling_time(one.dead_time or 0.0, one.lag or 0.0)
                for one in inner.summary().tags
                if one.tag in names or len(levels) < 2
            ]
            settling = max([SETTLING_PERIODS * inner.period, *delays]) * (spec.batch is None)
            means = {
                one.code: record.confirmed_mean(one, inner.suspects, settling) for one in levels
            }
            confirmed = {code: mean for code, mean in means.items() if mean is not None}
            declared = spec.declarations[[tag.name for tag in spec.inputs].index(name)]
            if spec.batch is None and spec.dynamics and not declared.has_dynamics:
                # A delay that no lab sample has shown may be far longer than the fitted one.
                shown = record.soonest_sample(name, inner.suspects, settling / 2)
                settling = max(settling, min(shown, HORIZON))
            checkers.append(
                CategoryChecker(name, confirmed, spread, settling, spec.batch is not None)
            )
        return cls(spec, inner, derivation, record, operand_checker, tuple(checkers))

    @property
    def window(self) -> int:
        """Returns the rows that the inner model or the operand checks need, whichever is more."""
        checker = self.operand_checker
        return max(self.inner.window, checker.preprocessor.grid.window if checker else 0)

    @property
    def uncategorised(self) -> Collection[int]:
        """Returns the keys of the lab results that are not learned because of a category input.

        They have a sample, but the category's value there is new to the model or missing. Or they
        are censored, at a value that has too few exact results.
        """
        record = self.record
        return set(
            record.labels.keys[record.sampled & ~record.learnable(self.derivation.levels)].tolist()
        )

    def history(self, history: History) -> History:
        """Returns a view of the history whose rows are the inner model's plain inputs."""
        return self.derivation.history(history)

    def equation(self, method: str, time: float) -> Equation:
        return self.inner.equation(method, time)

    def gains(self, method: str) -> list[Gain]:
        """Returns each input's steady-state gain, with its effects through formulas added."""
        return total_gains(self.spec, self.operand_checker, self.inner.gains(method))

    def summary(self) -> ModelSummary:
        """Returns the inner model's summary, restated for the sensor's own inputs.

        A category gets its indicators' summed importance, and the strongest indicator's delay. The
        count of results at each level is added to the insights.
        """
        inner = self.inner.summary()
        shares = self._by_input((one.tag, one.importance) for one in inner.tags)
        delays = {self._origin(one.tag): (one.dead_time, one.lag) for one in reversed(inner.tags)}
        tags = [TagInsight(name, share, *delays.get(name, ())) for name, share in shares.items()]
        levels = {
            name: {
                level.text: int(self.record.at(level).sum())
                for level in self.derivation.levels_of(name)
            }
            for name in categories(self.spec)
        }
        return replace(
            inner,
            tags=tuple(sorted(tags, key=lambda one: -one.importance)),
            insights={**inner.insights, "levels": levels} if levels else inner.insights,
        )

    def absorb(
        self, history: History, results: Sequence[LabResult], learn: bool = True
    ) -> "DerivedRegressor":
        """Returns a copy that has learned the newer results at known levels, with no tuning.

        The category checkers are rebuilt too. With `learn` false, they stay, and the results move
        only the interval and the status.
        """
        record, known = self._at_known_levels(history, results, self)
        inner = self.inner.absorb(self.history(history), known, learn)
        if not learn:
            return replace(self, inner=inner)
        return DerivedRegressor.of(inner, self.derivation, record, self.operand_checker)

    def hold(
        self,
        history: History,
        results: Sequence[LabResult],
        resets: Sequence[BiasReset],
        before: Regressor | None = None,
    ) -> "DerivedRegressor":
        """Returns a copy whose gains stay fixed, while its bias follows the newer results.

        The offset of each category value stays fixed too, so later results confirm no such value.
        """
        earlier = before if isinstance(before, DerivedRegressor) else None
        record, known = self._at_known_levels(history, results, earlier or self)
        plain = self.history(history)
        inner = self.inner.hold(plain, known, resets, earlier.inner if earlier else None)
        return replace(self, inner=inner, record=record)

    def recalling(
        self, history: History, time: float, before: Regressor | None = None
    ) -> "DerivedRegressor":
        """Returns a copy whose inner model knows what earlier samples left in a tank by `time`.

        `before` is such a copy for an earlier time, which only saves work.
        """
        same = isinstance(before, DerivedRegressor) and before.derivation == self.derivation
        earlier = cast(DerivedRegressor, before).inner if same else None
        inner = self.inner.recalling(self.history(history), time, earlier)
        return replace(self, inner=inner)

    def estimate(self, rows: Rows, at: Ints, method: str, explain: bool = False) -> list[Estimate]:
        """Returns the inner model's estimate for each row in `at`, after deriving its inputs.

        Bad operands and doubtful categories add reasons, and may widen the interval.
        """
        shared, found = self.derivation.window_rows(rows), []
        for index in at.tolist():
            plain, states = self._screened(rows, shared, index)
            [one] = self.inner.estimate(plain, np.array([index]), method, explain)
            found.append(self._checked(one, rows, index, states))
        return found

    def headings(self, rows: Rows, at: Ints, method: str) -> list[float | None]:
        """Returns where the estimate at each row in `at` settles if the inputs stand still."""
        shared = self.derivation.window_rows(rows)
        return [
            self.inner.headings(self._screened(rows, shared, index)[0], np.array([index]), method)[
                0
            ]
            for index in at.tolist()
        ]

    def what_if(self, rows: Rows, index: int, method: str, changes: Floats) -> Outlook:
        """Returns how the estimate at row `index` would respond to steps in the tags.

        `changes` has a step for each of `spec.steppable`, which formulas pass on to the calculated
        inputs.
        """
        plain, states = self._screened(rows, self.derivation.rows(rows), index)
        steps = plain_steps(self.derivation, rows.values[index], changes)
        outlook = self.inner.what_if(plain, index, method, steps)
        return replace(outlook, settled=self._checked(outlook.settled, rows, index, states))

    def _at_known_levels(
        self, history: History, results: Sequence[LabResult], before: "DerivedRegressor"
    ) -> tuple[LevelRecord, list[LabResult]]:
        """Returns a record of every result's levels, and the results that the model can learn.

        Those are at levels that the model knows. Any other result would move the known levels'
        bias. The record of `before` saves reading the history again.
        """
        record = LevelRecord.of(self.spec, history, results, before.record)
        within = record.learnable(self.derivation.levels)
        return record, [one for one, known in zip(results, within, strict=True) if known]

    def _screened(self, rows: Rows, plain: Rows, index: int) -> tuple[Rows, dict[str, int]]:
        """Checks the tags that formulas read, and returns (inner model's rows, faults by tag).

        The faults are `reading_checks` states at row `index`. The rows are `plain`, as derived from
        the measured `rows`. But if a tag is frozen and there is no tank, the formulas are evaluated
        again with NaN for the tag's repeated readings.
        """
        states = self.operand_checker.states(rows, index) if self.operand_checker else {}
        frozen = [name for name, state in states.items() if state == FROZEN]
        if not frozen or self.spec.sample_point.tank:  # which finds the frozen ones itself
            return plain, states
        values, columns = rows.values[: index + 1].copy(), self.derivation.columns
        for name in frozen:
            column = values[:, columns[name]]
            column[np.logical_and.accumulate(column[::-1] == column[-1])[::-1]] = np.nan
        blanked = self.derivation.rows(replace(take_rows(rows, slice(index + 1)), values=values))
        for place, origin in enumerate(self.derivation.origins.values()):
            if not isinstance(self.spec.inputs[origin], CalculatedTag):  # it has its own checks
                blanked.values[:, place] = plain.values[: index + 1, place]
        return blanked, states

    def _checked(self, found: Estimate, rows: Rows, index: int, states: dict[str, int]) -> Estimate:
        """Returns the inner model's estimate `found`, after checking the category inputs.

        The checks may add reasons and widen the interval. Reasons and contributions are restated
        for the sensor's own inputs. `states` are the faults of the tags that formulas read, by
        name.
        """
        row = rows.values[index]
        own = (self._reworded(one, row, states) for one in found.reasons)
        reasons = self.derivation.explained(tuple(dict.fromkeys(filter(None, own))), row)
        if found.value is None:
            return replace(found, reasons=reasons)
        past, std = np.arange(max(index + 1 - self.window, 0), index + 1), 0.0
        if self.spec.batch is not None and rows.batches is not None:
            past = past[rows.batches[past] == rows.batches[index]]
        for checker in self.category_checkers:
            codes = rows.values[past, self.derivation.columns[checker.name]]
            added, doubts = checker.check(rows.times[past], codes, found.half_width)
            std, reasons = hypot(std, added), (*reasons, *doubts)
        why = found.explanation and replace(
            found.explanation, contributions=self._by_input(found.explanation.contributions.items())
        )
        return replace(found, reasons=reasons, explanation=why).widened(std, self.spec)

    def _reworded(self, reason: Reason, row: Floats, states: dict[str, int]) -> Reason | None:
        """Restates an inner model's reason for the sensor's own input, or returns None to drop it.

        A category's missing readings are dropped, since its own checker reports them. A calculated
        input that is missing gets its cause: the bad tags in its formula, or else the formula
        itself.
        """
        index = self.derivation.origins.get(reason.tag or "")
        tag = None if index is None else self.spec.inputs[index]
        if isinstance(tag, CategoryTag):
            return None if reason.code in ABOUT_READINGS else replace(reason, tag=tag.name)
        if not isinstance(tag, CalculatedTag) or reason.code != Code.MISSING:
            return reason
        columns = self.derivation.columns
        causes = [
            f"{name} {complaint(row[columns[name]], states.get(name))}"
            for name in operands(tag.formula)
            if name in states or np.isnan(row[columns[name]])
        ]
        if causes:
            return replace(
                reason, message=f"{reason.message} The cause: {', and '.join(causes[:3])}."
            )
        # Its tags are sound, so the plant is where the formula was not made for.
        message = f"{reason.message} The cause: its formula gives no finite number."
        return replace(reason, message=message, severity="uncertain")

    def _origin(self, column: str) -> str:
        """Returns the name of the sensor's input that an inner model's `column` comes from."""
        return self.spec.inputs[self.derivation.origins[column]].name

    def _by_input(self, by_column: Iterable[tuple[str, float]]) -> dict[str, float]:
        """Sums amounts for the plain columns into one total for each of the sensor's inputs."""
        totals = {tag.name: 0.0 for tag in self.spec.inputs}
        for column, amount in by_column:
            totals[self._origin(column)] += amount
        return totals


@dataclass(frozen=True)
class DerivedClassifier(ModelWrapper, Classifier):
    """Wraps a classifier, which then sees the calculated inputs but no category."""

    inner: Classifier
    derivation: Derivation

    def diagnose(self, rows: Rows, at: Ints) -> list[Diagnosis]:
        """Returns the inner classifier's diagnosis for each row in `at`, from derived inputs.

        A reason is added where the `running` formula is false or cannot be calculated.
        """
        found = self.inner.diagnose(self.derivation.rows(rows), at)
        return [
            replace(one, reasons=self.derivation.explained(one.reasons, rows.values[index]))
            for one, index in zip(found, at.tolist(), strict=True)
        ]
