"""Answers for rows as they are measured, by asking a model of the tank's contents."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nowlab_models.answers import Equation, Estimate, Gain, ModelSummary, Outlook
from nowlab_models.contract import (
    MAX_WINDOW,
    RECALL_ROWS,
    NotApplicableError,
    Regressor,
    RegressorWrapper,
)
from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.data import History, IndicatorTag, Rows
from nowlab_models.ensemble.input_checks import TYPICAL_MOVE
from nowlab_models.preprocessing.input_reasons import bad_reading, no_flow, not_running
from nowlab_models.preprocessing.memory_history import take_rows
from nowlab_models.preprocessing.profile import indicators_of
from nowlab_models.preprocessing.reading_checks import SPIKE, STOPPED
from nowlab_models.reasons import Code, Reason
from nowlab_models.tank.history import TURNOVERS, TankHistory
from nowlab_models.tank.mixing import HOUR, LOW, Contents, Mixer
from nowlab_models.tank.outlook import through_tank

SERVED_SHARE = 0.01  # of the contents; if less is known, a tag counts as missing
CALMING = 2.0  # how much more an input is taken to vary than the tank's contents do


@dataclass(frozen=True)
class TankRegressor(RegressorWrapper):
    """A regressor for a lab that samples a mixed tank.

    Its inner model reads each input's mean over the tank's contents.
    """

    mixer: Mixer
    fitted_on: int  # the results whose time the mixer's checks come from
    spread: float  # the standard deviation of the results
    trained: Contents | None  # shortly before its last result, from which training goes on
    recalled: Contents | None = None  # before the rows that it is asked about

    @property
    def window(self) -> int:
        """Returns the inner model's window plus RECALL_ROWS, and at most MAX_WINDOW rows."""
        return min(self.inner.window + RECALL_ROWS, MAX_WINDOW)

    @property
    def memory(self) -> float:
        """Returns the seconds for which a sample still affects the tank's contents."""
        return TURNOVERS * self.mixer.residence_time

    def history(self, history: History) -> TankHistory:
        """Returns a view of the history with each input averaged over the tank's contents.

        The history must have the samples that the model was trained on.
        """
        return TankHistory(history, self.mixer, filter(None, [self.trained]))

    def recalling(
        self, history: History, time: float, before: Regressor | None = None
    ) -> "TankRegressor":
        """Returns a copy that holds the tank's contents just before `time`, mixed from `history`.

        To save work it starts from the contents of `before`, if that model has the same reading
        rules.
        """
        known = []
        if isinstance(before, TankRegressor) and before.recalled:
            known = [before.recalled] * np.array_equal(
                before.mixer.rules, self.mixer.rules, equal_nan=True
            )
        return replace(self, recalled=TankHistory(history, self.mixer, known).contents_before(time))

    def gains(self, method: str) -> list[Gain]:
        """Returns the inner model's steady-state gains, which mixing does not change."""
        return self.inner.gains(method)

    def equation(self, method: str, time: float) -> Equation:
        """Raises NotApplicableError, since an equation with fixed lags cannot describe a tank."""
        raise NotApplicableError("An equation has fixed lags, so it has no tank.")

    def summary(self) -> ModelSummary:
        """Returns the inner model's summary, with the tank's residence time added."""
        inner = self.inner.summary()
        own = {"residence_time": self.mixer.residence_time}
        return replace(inner, insights={**inner.insights, **own})

    def estimate(self, rows: Rows, at: Ints, method: str, explain: bool = False) -> list[Estimate]:
        """Returns the inner model's estimate of the tank's contents, for each row index in `at`.

        Bad readings add reasons and widen the interval.
        """
        mixed, shares, first = self._mixed(rows, at)
        found = self.inner.estimate(mixed, at - first, method, explain)
        return [
            self._checked(one, rows, index, shares[index - first])
            for one, index in zip(found, at.tolist(), strict=True)
        ]

    def headings(self, rows: Rows, at: Ints, method: str) -> list[float | None]:
        """Returns where each estimate settles once the tank is full of what flows in now."""
        (mixed, _, first), found = self._mixed(rows, at), []
        for index in at.tolist():
            past = take_rows(mixed, slice(max(index - first - self.window, 0), index - first + 1))
            flushed = Rows(past.times, past.values + self._pending(rows, index, past))
            found += self.inner.headings(flushed, np.array([len(past) - 1]), method)
        return found

    def what_if(self, rows: Rows, index: int, method: str, changes: Floats) -> Outlook:
        """Returns the response to steps at row `index`, slowed by the tank's residence time.

        The inner model is also stepped by how far the present readings are from the tank's
        contents, since the contents move towards them even with no step.
        """
        mixed, shares, first = self._mixed(rows, np.array([index]))
        pending, last = self._pending(rows, index, mixed), len(mixed) - 1
        stepped, unchanged = (
            self.inner.what_if(mixed, last, method, pending + one) for one in (changes, 0 * changes)
        )
        settled = self._checked(stepped.settled, rows, index, shares[index - first])
        if settled.value is None:
            return Outlook((), (), (), settled)
        readings = rows.values[index, : len(changes)]
        lags = [self._residence_time(readings + one) for one in (changes, 0 * changes)]
        return replace(through_tank(stepped, unchanged, *lags), settled=settled)

    def _mixed(self, rows: Rows, at: Ints) -> tuple[Rows, Floats, int]:
        """Simulates the tank's mixing over the rows up to the last index in `at`.

        Returns the rows of mean contents, the doubtful shares (n, tags), and the index in `rows` of
        the first row mixed. A doubtful share is how much of the tank flowed in with no good reading
        of a tag, or at an unknown category value. It starts from `self.recalled`, or else unknown
        contents.
        """
        start = self.recalled
        if start is None or start.time >= rows.times[at.min()]:
            start = Contents.unknown(len(self.spec.inputs))
        first = int(rows.times.searchsorted(start.time, "right"))
        rows = take_rows(rows, slice(first, at.max() + 1))
        mixture = self.mixer.mix(rows, start)
        shares = np.where(self._of_new_levels, mixture.means, 1 - mixture.known)
        return self.mixer.rows(rows, mixture, SERVED_SHARE), shares, first

    def _pending(self, rows: Rows, index: int, mixed: Rows) -> Floats:
        """Returns each input's reading at row `index`, minus its mean in the tank (tags,)."""
        preprocessor = self.mixer.preprocessor
        scores = preprocessor.apply(rows, index).scores[0]
        readings = scores * preprocessor.profile.scale + preprocessor.profile.centre
        return np.asarray(np.nan_to_num(readings[: mixed.values.shape[1]] - mixed.values[-1]))

    def _residence_time(self, readings: Floats) -> float:
        """Returns one row's residence time in seconds: volume / inflow.

        If either is not above 0, it returns the usual residence time.
        """
        inflow, volume = readings[list(self.mixer.columns)].tolist()
        return HOUR * volume / inflow if inflow > 0 and volume > 0 else self.mixer.residence_time

    @cached_property
    def _effects(self) -> Floats:
        """Returns how far each input (tags,) usually moves the target, in the target's unit.

        It is the results' standard deviation times the root of the input's importance. An unknown
        category level gets the whole standard deviation.
        """
        shares = {one.tag: one.importance for one in self.inner.summary().tags}
        own = np.sqrt([shares.get(tag.name, 0.0) for tag in self.spec.inputs])
        return np.asarray(self.spread * np.where(self._of_new_levels, 1.0, own))

    @cached_property
    def _of_new_levels(self) -> Bools:
        """Marks the columns (tags,) that indicate a category value unknown to the model."""
        watched = np.arange(len(self.spec.inputs)) >= len(self.inner.spec.inputs)
        return np.asarray(watched & indicators_of(self.spec))

    def _checked(self, found: Estimate, rows: Rows, index: int, shares: Floats) -> Estimate:
        """Returns the estimate `found` with reasons for bad readings, and a wider interval.

        `shares` (tags,) are the parts of the tank that flowed in with no good reading of each tag,
        or at an unknown category value. Each widens the interval by its tag's usual effect. A
        stopped plant or an empty tank gives an estimate with no value.
        """
        lagged, (inflow, volume) = self.mixer.preprocessor.apply(rows, index), self.mixer.columns
        if lagged.states[0] == STOPPED:
            return Estimate(None, None, None, (not_running(self.spec),))
        if lagged.raw[volume] <= 0:
            name = self.spec.inputs[volume].name
            message = f"{name} is {lagged.raw[volume]:.4g}, so the tank is empty."
            return Estimate(None, None, None, (Code.TANK_EMPTY.reason(message, tag=name),))
        reasons = [*found.reasons, *self._inflow_reasons(lagged.raw[inflow])]
        bad = (lagged.states > 0) & (lagged.states != SPIKE)
        for tag in np.flatnonzero(bad[: len(self.inner.spec.inputs)]).tolist():
            name, reading, meters = self.spec.inputs[tag].name, lagged.raw[tag], (inflow, volume)
            if not (tag == inflow and reading <= 0):
                remedy, state = "what flows in meanwhile is not known", lagged.states[tag]
                reasons.append(
                    bad_reading(name, reading, remedy, matters=tag in meters, state=state)
                )
        doubts = self._effects * shares * CALMING
        if (std := float(np.linalg.norm(doubts))) > TYPICAL_MOVE * found.half_width:
            reasons.append(self._share_reason(int(doubts.argmax()), shares[doubts.argmax()]))
        return replace(found, reasons=tuple(reasons)).widened(std, self.spec)

    def _share_reason(self, column: int, share: float) -> Reason:
        """Returns the reason for a share of the tank that flowed in with no good reading of a tag.

        For a category's column, the share flowed in at a level that no lab result has shown.
        """
        tag, start = self.spec.inputs[column], f"{share:.0%} of the tank flowed in"
        if isinstance(tag, IndicatorTag) and self._of_new_levels[column]:
            message = f"{start} at a value of {tag.category} that no lab result has shown."
            return Code.NEW_CATEGORY.reason(message, tag=tag.category)
        message = f"{start} with no good reading of {tag.name}."
        return Code.SHORT_HISTORY.reason(message, tag=tag.name)

    def _inflow_reasons(self, inflow: float) -> list[Reason]:
        """Returns a no-flow reason if `inflow` is at or below 0, and otherwise an empty list.

        The reason leaves the status good if the tank's inflow normally stops at times.
        """
        column = self.mixer.columns[0]
        if not inflow <= 0:
            return []
        usual = self.mixer.may_stand and inflow >= self.mixer.rules[column, LOW]
        return [no_flow(self.spec.inputs[column].name, inflow, "good" if usual else "uncertain")]
