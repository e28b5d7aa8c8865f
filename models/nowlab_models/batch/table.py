"""One row and at most one lab result for each batch, as a history of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf

import numpy as np

from nowlab_models.batch.unfolding import Unfolder
from nowlab_models.core.arrays import Floats
from nowlab_models.data import History, LabResult, Rows
from nowlab_models.preprocessing.alignment import TOLERANCE_PERIODS, rows_for, usual_period
from nowlab_models.preprocessing.memory_history import MemoryHistory

MAX_LABELED = 600
MAX_UNLABELED = 300
MAX_RESULTS = 20_000
STAGES = (0.05, 0.25, 0.5, 0.75)  # shares of a batch's duration
NEARLY = 0.9  # of a batch's duration; a result drawn earlier may be an in-process check
NUDGE = 1e-3  # seconds between the rows of batches that end together

Cut = tuple[str, float]  # a batch, and the time up to which it is read


@dataclass(frozen=True)
class UnfoldedBatch:
    """One batch unfolded into a row (columns,), with its times."""

    batch: str
    start: float
    end: float  # of the rows that it was made from
    latest: float  # the batch's last sample when it was read
    period: float
    count: int
    row: Floats
    stages: Floats  # (stages, columns): the row as it stood earlier in the batch

    @property
    def duration(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class BatchTable:
    """The unfolded batches, as the rows and results that the inner model is trained on."""

    batches_read: Mapping[Cut, UnfoldedBatch] = field(default_factory=dict)
    owners: Mapping[float, str] = field(default_factory=dict)  # of results with no batch id
    rows: Rows = field(default_factory=lambda: Rows(np.empty(0), np.empty((0, 0))))
    results: tuple[LabResult, ...] = ()  # each drawn at the time of its batch's row
    labeled: tuple[UnfoldedBatch, ...] = ()  # one for each of `results`
    drawn: Mapping[float, float] = field(default_factory=dict)  # true drawn times, by row time

    @property
    def history(self) -> History:
        """Returns the table's rows, one for each batch, as a history in memory."""
        return MemoryHistory(self.rows)

    @property
    def unlabeled(self) -> list[str]:
        """Returns the ids of the batches that have no lab result."""
        return [batch for batch, until in self.batches_read if until == inf]

    def extends(self, earlier: "BatchTable") -> bool:
        """Says whether this table only adds to `earlier`, whose model can then be updated.

        The results of `earlier` must come first here too, and both tables must have the same rows
        up to the last of those results.
        """
        if self.results[: len(earlier.results)] != earlier.results:
            return False
        horizon = max((result.drawn for result in earlier.results), default=-inf)
        then, now = (t.history.between(-inf, horizon, len(t.rows)) for t in (earlier, self))
        same_values = np.array_equal(then.values, now.values, equal_nan=True)
        return same_values and np.array_equal(then.times, now.times)


class BatchReader:
    """Reads batches from a history. Those that `known` has read already are not read again."""

    def __init__(self, unfolder: Unfolder, history: History, known: BatchTable) -> None:
        """Prepares to read from `history`, and to reuse the batches of the `known` table.

        A known batch is reused only if a later batch in that table has a result.
        """
        self._unfolder = unfolder
        self._history = history
        self._known = known
        self._owners: dict[float, str] = {}
        self._now = (history.span() or (0.0, 0.0))[1]
        self._settled = max((unfolded.end for unfolded in known.labeled), default=-inf)

    def table(self, results: Sequence[LabResult], others: Sequence[str] | None) -> BatchTable:
        """Returns a table with one row for each batch that has a final lab result.

        `others` are the ids of batches to add as unlabeled rows. None means all batches before the
        last labeled one. Only the newest MAX_LABELED and MAX_UNLABELED batches are kept.
        """
        groups = self._by_batch(results)
        read = {
            batch: unfolded
            for batch in _newest(list(groups), MAX_LABELED)
            if (unfolded := self._read(batch, groups[batch][-1].drawn, groups[batch][-1].known))
        }
        usual = float(np.median([unfolded.duration for unfolded in read.values()] or [0.0]))
        final = {b: groups[b][-1] for b in read if not self._mid_batch(read[b], groups[b], usual)}
        batches_read = {(batch, result.drawn): read[batch] for batch, result in final.items()}
        for batch in _newest(self._before(final) if others is None else others, MAX_UNLABELED):
            if batch not in groups and (unfolded := self._read(batch, inf, inf)):
                batches_read[batch, inf] = unfolded
        rows, times = _as_rows(list(batches_read.values()), len(self._unfolder.origins))
        order = {result.key: place for place, result in enumerate(results)}
        batches = sorted(final, key=lambda batch: order[final[batch].key])
        return BatchTable(
            batches_read,
            self._owners,
            rows,
            tuple(_moved(final[batch], times[batch]) for batch in batches),
            tuple(read[batch] for batch in batches),
            {times[batch]: final[batch].drawn for batch in batches},
        )

    def _by_batch(self, results: Sequence[LabResult]) -> dict[str, list[LabResult]]:
        """Groups the newest results by batch id, each group in drawn order.

        A result with no id joins the batch that ran when it was drawn, or else is left out.
        """
        groups: dict[str, list[LabResult]] = {}
        for result in sorted(results[-MAX_RESULTS:], key=lambda result: result.drawn):
            if batch := result.batch or self._owner(result):
                groups.setdefault(batch, []).append(result)
        return groups

    def _owner(self, result: LabResult) -> str:
        """Returns the id of the batch that was running when a result was drawn, or "" for none.

        It also records the answer by drawn time, so that the next table need not look it up.
        """
        batch = self._known.owners.get(result.drawn, "")
        if not batch and (rows := rows_for(self._history, result)) and rows.batches is not None:
            batch = rows.batches[-1]
        self._owners[result.drawn] = batch
        return batch

    def _before(self, labeled: Mapping[str, LabResult]) -> list[str]:
        """Returns the ids of all batches that ended before the last labeled one."""
        batches = self._history.batch_ids()
        return batches[: max((i for i, batch in enumerate(batches) if batch in labeled), default=0)]

    def _read(self, batch: str, drawn: float, known: float) -> UnfoldedBatch | None:
        """Reads a batch up to when its result was `drawn`, and unfolds it into one row.

        Returns None if the batch had no samples by then. `known` is when the result arrived, and
        both times are infinite for a batch with no result. An earlier unfolding is reused if the
        batch had ended well before the last labeled batch did.
        """
        found = self._known.batches_read.get((batch, drawn))
        if found is not None and found.latest + TOLERANCE_PERIODS * found.period < self._settled:
            return found
        rows = self._history.batch(batch)
        if not len(rows):
            return None
        # A result stamped with its batch's start is about the whole batch.
        until = known if drawn <= rows.times[0] else drawn
        count = int(rows.times.searchsorted(until, "right"))
        return _unfold(self._unfolder, batch, rows, count) if count else None

    def _mid_batch(self, unfolded: UnfoldedBatch, results: list[LabResult], usual: float) -> bool:
        """Says whether a batch's last result was drawn mid-batch, and so is not its final quality.

        That is so if the result was drawn before NEARLY of the `usual` duration, and the batch then
        either went on for a good while or may still be running.
        """
        if unfolded.duration >= NEARLY * usual:
            return False
        went_on = unfolded.duration < NEARLY * (unfolded.latest - unfolded.start)
        may_be_running = self._now - unfolded.latest <= TOLERANCE_PERIODS * unfolded.period
        return went_on or (may_be_running and unfolded.start < results[0].drawn < unfolded.latest)


def _unfold(unfolder: Unfolder, batch: str, rows: Rows, count: int) -> UnfoldedBatch:
    """Summarises a batch's first `count` samples as one row, and returns it with its times.

    The result also holds that row as it stood at each of the STAGES of the batch.
    """
    times, readings = rows.times[:count], unfolder.readings(rows.values[:count])
    stops = times.searchsorted(times[0] + np.array(STAGES) * (times[-1] - times[0]), "right")
    stages = [unfolder.flatten(times[:stop], readings[:stop]) for stop in stops]
    return UnfoldedBatch(
        batch,
        float(times[0]),
        float(times[-1]),
        float(rows.times[-1]),
        usual_period(times),
        count,
        unfolder.flatten(times, readings),
        np.array(stages, dtype=np.float32),
    )


def _newest(batches: Sequence[str], limit: int) -> Sequence[str]:
    """Returns at most `limit` of the newest batches.

    Old batches are dropped a third of `limit` at a time, since each drop causes a full retraining.
    """
    step = limit // 3
    return batches[max(-(-(len(batches) - limit) // step), 0) * step :]


def _as_rows(batches_read: list[UnfoldedBatch], columns: int) -> tuple[Rows, dict[str, float]]:
    """Returns one row for each batch in time order, and each row's time by batch id.

    A row's time is its batch's end, moved by NUDGE where needed to keep the times distinct.
    """
    batches_read = sorted(batches_read, key=lambda unfolded: (unfolded.end, unfolded.batch))
    times, latest = {}, -inf
    for unfolded in batches_read:
        times[unfolded.batch] = latest = max(unfolded.end, latest + NUDGE)
    values = np.array([unfolded.row for unfolded in batches_read]).reshape(
        len(batches_read), columns
    )
    return Rows(np.array(list(times.values())), values), times


def _moved(result: LabResult, time: float) -> LabResult:
    """Returns a copy of the result as a spot sample drawn at `time`, with no batch id.

    `time` is that of the batch's row in the table, so the result is joined to that row.
    """
    return replace(result, drawn=time, known=max(result.known, time), batch="", span=0.0)
