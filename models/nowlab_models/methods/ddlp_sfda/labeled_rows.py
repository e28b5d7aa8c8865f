"""Reads the rows that the fault classifier learns from, and finds the labeled ones."""

from collections.abc import Sequence

import numpy as np

from nowlab_models.core.arrays import Ints, Texts
from nowlab_models.data import FaultLabel, History, Rows
from nowlab_models.preprocessing.alignment import TOLERANCE_PERIODS, usual_period
from nowlab_models.preprocessing.subsampling import merge_rows, read_spread

NORMAL = "normal"
UNKNOWN = "unknown"
LABELED_SHARE = 0.4  # of the row budget, at most
NEWEST_SHARE = 0.1
RUNS = 30


def read_rows(
    history: History, fault_labels: Sequence[FaultLabel], tags: int, limit: int, lead: int
) -> Rows:
    """Reads at most `limit` rows: labeled ones, the newest, and runs spread over older history.

    `lead` rows come before each label, for its recent history.
    """
    span = history.span()
    if span is None:
        return merge_rows([], tags)
    budget = int(LABELED_SHARE * limit)
    chosen = _fair_choice(fault_labels, max(budget // (2 * lead), 2))
    share = max(budget // max(len(chosen), 1), 2)
    pieces = [
        piece for fault_label in chosen for piece in _read_around(history, fault_label, share, lead)
    ]
    newest = history.before(span[1], int(NEWEST_SHARE * limit))
    left = limit - len(newest) - sum(map(len, pieces))
    if newest.times[0] > span[0]:
        pieces += read_spread(history, span[0], float(newest.times[0]), left, RUNS)
    return merge_rows([*pieces, newest], tags)


def rows_of_label(rows: Rows, fault_label: FaultLabel, period: float) -> Ints:
    """Returns the indices of the rows that one fault label covers, in its batch if it names one.

    A label of a single moment covers only the last row at or just before that moment.
    """
    moment = fault_label.start == fault_label.end
    start = fault_label.start - TOLERANCE_PERIODS * period if moment else fault_label.start
    found = np.arange(
        rows.times.searchsorted(start), rows.times.searchsorted(fault_label.end, "right")
    )
    if fault_label.batch:
        found = (
            found[:0] if rows.batches is None else found[rows.batches[found] == fault_label.batch]
        )
    return found[-1:] if moment else found


def label_rows(rows: Rows, fault_labels: Sequence[FaultLabel], period: float) -> Texts:
    """Returns each row's class name, or "" if it has no label or is labeled "unknown".

    Where labels overlap, the shortest wins.
    """
    names = np.full(len(rows), "", dtype=object)
    for fault_label in sorted(
        fault_labels, key=lambda fault_label: fault_label.start - fault_label.end
    ):
        names[rows_of_label(rows, fault_label, period)] = (
            "" if fault_label.fault == UNKNOWN else fault_label.fault
        )
    return names


def _fair_choice(fault_labels: Sequence[FaultLabel], count: int) -> list[FaultLabel]:
    """Returns up to `count` labels, taken newest first from each class in turn.

    So no class crowds out the others.
    """
    seen: dict[str, int] = {}
    ranked = []
    for fault_label in sorted(fault_labels, key=lambda fault_label: -fault_label.end):
        seen[fault_label.fault] = seen.get(fault_label.fault, 0) + 1
        ranked.append((seen[fault_label.fault], fault_label))
    return [fault_label for _, fault_label in sorted(ranked, key=lambda pair: pair[0])[:count]]


def _read_around(history: History, fault_label: FaultLabel, share: int, lead: int) -> list[Rows]:
    """Reads up to `share` rows for a fault label: up to `lead` before it, and the rest within it.

    If the label is a single time and not a range, the rest are up to `lead` rows from then on.
    """
    before = history.before(fault_label.start, min(lead, share // 2))
    left = share - len(before)
    if fault_label.start == fault_label.end:
        after = usual_period(before.times) * lead  # a brief fault has few rows elsewhere
        return [
            before,
            history.between(fault_label.start, fault_label.start + after, min(left, lead)),
        ]
    runs = int(np.clip(left // (10 * lead), 1, 8))
    return [before, *read_spread(history, fault_label.start, fault_label.end, left, runs)]
