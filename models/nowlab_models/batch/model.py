"""Answers for raw rows of a batch, by asking a model of whole batches."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from nowlab_models.answers import Estimate, Explanation, ModelSummary, TagInsight
from nowlab_models.batch.progress import Progress
from nowlab_models.batch.table import BatchReader, BatchTable
from nowlab_models.batch.unfolding import Unfolder
from nowlab_models.contract import BiasReset, Regressor, RegressorWrapper
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.data import History, LabResult, Rows
from nowlab_models.preprocessing.input_reasons import INPUTS_LOST, bad_reading
from nowlab_models.preprocessing.profile import running_rows
from nowlab_models.reasons import STATUSES, Code, Reason, duration

SPARSE = 0.5  # a tag with this share of its usual readings no longer shows its trajectory
NO_BATCH = Code.NO_BATCH.reason("This sensor estimates batches: each sample needs its batch id.")
TOO_LONG = Code.BATCH_TOO_LONG.reason(
    "This batch is far longer than any before; its start is unseen."
)


@dataclass(frozen=True)
class BatchModel(RegressorWrapper):
    """Unfolds the batch so far into one row, forecasts the rest, and asks `inner`.

    To unfold is to sum up each tag's trajectory in a few columns, such as its mean and last
    reading.
    """

    table: BatchTable  # what `inner` learned from
    source: BatchTable
    progress: Progress
    origins: Mapping[str, str | None]
    importance: Floats  # of each column
    spread: float  # of the batches' quality

    @property
    def window(self) -> int:
        """Returns the rows that an answer may look at, which cover a whole batch."""
        return self.progress.window

    @property
    def period(self) -> float:
        return self.progress.period

    @property
    def reach(self) -> float:
        """Returns 0 as the seconds that the window must span, since batches use no lags."""
        return 0.0

    def summary(self) -> ModelSummary:
        """Returns the inner model's summary, with importance summed by tag.

        It adds the count of labeled batches, and the duration after which a batch is complete.
        """
        inner = self.inner.summary()
        shares = self._by_tag((insight.tag, insight.importance) for insight in inner.tags)
        total = sum(shares.values()) or 1.0
        ranked = sorted(shares, key=lambda tag: -shares[tag])
        first, last = inner.trained_range
        starts = [
            unfolded.start for unfolded in self.table.batches_read.values() if unfolded.end >= first
        ]
        batches = {"labeled": len(self.table.results), "complete_after_s": self.progress.short}
        return replace(
            inner,
            trained_range=(min([first, *starts]), last),
            tags=tuple(TagInsight(tag, shares[tag] / total) for tag in ranked),
            insights={**inner.insights, "batches": batches},
        )

    def absorb(
        self, history: History, results: Sequence[LabResult], learn: bool = True
    ) -> "BatchModel":
        """Returns a copy whose inner model has learned the newer results, with no tuning.

        Each result's batch is read from the history and unfolded into one row. With `learn` false,
        the results move only the interval and the status.
        """
        batch_reader = BatchReader(Unfolder(self.spec), history, self.table)
        table = batch_reader.table(results, self.table.unlabeled)
        inner = self.inner.absorb(table.history, table.results, learn)
        return replace(self, inner=inner, table=table)

    def hold(
        self,
        history: History,
        results: Sequence[LabResult],
        resets: Sequence[BiasReset],
        before: Regressor | None = None,
    ) -> "BatchModel":
        """Returns a copy whose gains stay fixed, while its bias follows the newer results."""
        known = before if isinstance(before, BatchModel) else self
        table = BatchReader(Unfolder(self.spec), history, known.table).table(
            results, self.table.unlabeled
        )
        inner = self.inner.hold(table.history, table.results, resets, known.inner)
        return replace(self, inner=inner, table=table)

    def estimate(self, rows: Rows, at: Ints, method: str, explain: bool = False) -> list[Estimate]:
        """Estimates the final quality of the batch of each row in `at`, from its rows so far."""
        return [self._estimate(rows, int(index), method, explain) for index in at]

    def _estimate(self, rows: Rows, index: int, method: str, explain: bool) -> Estimate:
        """Estimates the final quality of the batch of row `index`, from that batch's rows so far.

        For an unfinished batch the final row is forecast, and the interval widens by what the
        forecast leaves unknown.
        """
        if rows.batches is None or not rows.batches[index]:
            return Estimate(None, None, None, (NO_BATCH,))
        first = max(index + 1 - self.window, 0)
        own = first + np.flatnonzero(rows.batches[first : index + 1] == rows.batches[index])
        unfolder, times = Unfolder(self.spec), rows.times[own]
        readings = unfolder.readings(rows.values[own])
        row, open_variance = unfolder.flatten(times, readings), 0.0
        reasons = self._input_reasons(rows.values[own], readings)
        if (done := self.progress.share_done(times[-1] - times[0])) < 1:
            row, unexplained = self.progress.forecast(row, done)
            open_variance = self.spread**2 * float(self.importance @ unexplained)
            reasons.append(self._incomplete(times[-1] - times[0]))
        if index + 1 >= self.window and times[0] - rows.times[first] <= self.period:
            reasons.append(TOO_LONG)
        # One row alone, so that nothing of another batch can reach the answer.
        flat = Rows(times[-1:], row[None])
        [found] = self.inner.estimate(flat, np.zeros(1, dtype=np.int64), method, explain)
        why = found.explanation and self._explanation(found.explanation)
        found = replace(
            found, reasons=self._reasons_by_tag([*reasons, *found.reasons]), explanation=why
        )
        return found.widened(sqrt(open_variance), self.spec)

    def _incomplete(self, elapsed: float) -> Reason:
        """Returns the BATCH_INCOMPLETE reason for a batch that has run `elapsed` seconds."""
        return Code.BATCH_INCOMPLETE.reason(
            f"The batch has run for {duration(elapsed)}; finished ones took "
            f"{duration(self.progress.short)} or more. The rest of it is forecast."
        )

    def _input_reasons(self, values: Floats, readings: Floats) -> list[Reason]:
        """Returns a reason for each tag whose last reading in the batch is missing or invalid.

        The batch's mean would hide such a loss. The reason is only a remark until the tag has been
        lost for over SPARSE of the batch. INPUTS_LOST is added if no reading at all is usable.
        `values` are the raw rows, and `readings` are the same with NaN for invalid ones.
        """
        running = running_rows(self.spec, values)
        lost = np.isnan(readings[running])
        found = []
        for tag in np.flatnonzero(lost[-1:].any(axis=0)).tolist():
            name, reading = self.spec.inputs[tag].name, values[running][-1, tag]
            silent = int(np.append(lost[::-1, tag], False).argmin())
            remedy = f"it is left out for the last {silent} of {len(lost)} samples"
            found.append(bad_reading(name, reading, remedy, matters=silent > SPARSE * len(lost)))
        return found + [INPUTS_LOST] * bool(lost.size and lost.all())

    def _reasons_by_tag(self, reasons: list[Reason]) -> tuple[Reason, ...]:
        """Returns the reasons with each unfolded column's name replaced by its tag's name.

        Of reasons with the same code and tag, only the most severe is kept.
        """
        kept: dict[tuple[str, str | None], Reason] = {}
        for reason in sorted(reasons, key=lambda reason: -STATUSES.index(reason.severity)):
            tag = self.origins.get(reason.tag or "", reason.tag)
            kept.setdefault((reason.code, tag), replace(reason, tag=tag))
        return tuple(kept.values())

    def _explanation(self, inner: Explanation) -> Explanation:
        """Returns the inner model's explanation, with its contributions summed by tag.

        The batch's duration is no tag, so its part joins the baseline. The similar results get back
        their true drawn times.
        """
        contributions = self._by_tag(inner.contributions.items())
        rest = sum(inner.contributions.values()) - sum(contributions.values())
        similar = tuple((self.table.drawn.get(time, time), value) for time, value in inner.similar)
        return replace(
            inner, baseline=inner.baseline + rest, contributions=contributions, similar=similar
        )

    def _by_tag(self, by_column: Iterable[tuple[str, float]]) -> dict[str, float]:
        """Sums amounts for the unfolded columns into one total for each input."""
        totals = {tag.name: 0.0 for tag in self.spec.inputs}
        for column, amount in by_column:
            if tag := self.origins.get(column):
                totals[tag] += amount
        return totals
