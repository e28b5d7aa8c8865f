"""Reads the rows that the fault classifier learns from, and finds the marked ones."""

from collections.abc import Sequence

import numpy as np

from nowlab_models.core.arrays import Ints, Texts
from nowlab_models.data import FaultLabel, History, Rows
from nowlab_models.preprocessing.alignment import TOLERANCE_PERIODS, usual_period
from nowlab_models.preprocessing.subsampling import merge_rows, read_spread

NORMAL = "normal"
UNKNOWN = "unknown"
MARKED_SHARE = 0.4  # of the row budget, at most
NEWEST_SHARE = 0.1
RUNS = 30


def read_rows(
    history: History, fault_labels: Sequence[FaultLabel], tags: int, limit: int, lead: int
) -> Rows:
    """At most `limit` rows: the marked ones, the newest, and runs spread over all the rest.

    `lead` rows come before each mark, for its recent history.
    """
    span = history.span()
    if span is None:
        return merge_rows([], tags)
    budget = int(MARKED_SHARE * limit)
    chosen = _fair_choice(fault_labels, max(budget // (2 * lead), 2))
    share = max(budget // max(len(chosen), 1), 2)
    pieces = [piece for mark in chosen for piece in _read_mark(history, mark, share, lead)]
    newest = history.before(span[1], int(NEWEST_SHARE * limit))
    left = limit - len(newest) - sum(map(len, pieces))
    if newest.times[0] > span[0]:
        pieces += read_spread(history, span[0], float(newest.times[0]), left, RUNS)
    return merge_rows([*pieces, newest], tags)


def marked_rows(rows: Rows, mark: FaultLabel, period: float) -> Ints:
    moment = mark.start == mark.end
    start = mark.start - TOLERANCE_PERIODS * period if moment else mark.start
    found = np.arange(rows.times.searchsorted(start), rows.times.searchsorted(mark.end, "right"))
    if mark.batch:
        found = found[:0] if rows.batches is None else found[rows.batches[found] == mark.batch]
    return found[-1:] if moment else found


def label_rows(rows: Rows, fault_labels: Sequence[FaultLabel], period: float) -> Texts:
    """Each row's class, or "" for none. Of overlapping marks, the narrowest is the most exact."""
    names = np.full(len(rows), "", dtype=object)
    for mark in sorted(fault_labels, key=lambda mark: mark.start - mark.end):
        names[marked_rows(rows, mark, period)] = "" if mark.fault == UNKNOWN else mark.fault
    return names


def _fair_choice(fault_labels: Sequence[FaultLabel], count: int) -> list[FaultLabel]:
    """The latest marks of each class in turn, so that a much-marked class crowds out no other."""
    seen: dict[str, int] = {}
    ranked = []
    for mark in sorted(fault_labels, key=lambda mark: -mark.end):
        seen[mark.fault] = seen.get(mark.fault, 0) + 1
        ranked.append((seen[mark.fault], mark))
    return [mark for _, mark in sorted(ranked, key=lambda pair: pair[0])[:count]]


def _read_mark(history: History, mark: FaultLabel, share: int, lead: int) -> list[Rows]:
    before = history.before(mark.start, min(lead, share // 2))
    left = share - len(before)
    if mark.start == mark.end:
        after = usual_period(before.times) * lead  # a brief fault has few rows elsewhere
        return [before, history.between(mark.start, mark.start + after, min(left, lead))]
    runs = int(np.clip(left // (10 * lead), 1, 8))
    return [before, *read_spread(history, mark.start, mark.end, left, runs)]
