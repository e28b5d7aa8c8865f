"""Reads a bounded subsample of a history of any length."""

from collections.abc import Sequence

import numpy as np

from nowlab_models.data import History, Rows
from nowlab_models.preprocessing.memory_history import join_rows, take_rows

TICK = 1e-4  # seconds: less than any sampling period, more than storage rounds times by


def read_spread(history: History, start: float, end: float, limit: int, runs: int) -> list[Rows]:
    """Reads at most `limit` rows of a time range, in about `runs` evenly spaced runs.

    What an empty part of the range leaves unused goes to the others, so a range that holds
    no more than `limit` rows is read whole.
    """
    edges = np.linspace(start, end, runs + 1).tolist()
    cells = list(zip(edges[:-1], [edge - TICK / 2 for edge in edges[1:-1]] + [end], strict=True))
    pieces = []
    while cells and limit >= len(cells):
        quota, unfinished = limit // len(cells), []
        for first, last in cells:
            rows = history.between(first, last, quota)
            pieces.append(rows)
            limit -= len(rows)
            if len(rows) == quota:
                unfinished.append((float(rows.times[-1]) + TICK, last))
        cells = unfinished
    return pieces


def merge_rows(pieces: Sequence[Rows], tags: int) -> Rows:
    """Merges the pieces into one table in time order, with each sample once."""
    rows = join_rows([*pieces, Rows(np.empty(0), np.empty((0, tags)))])
    if rows.batches is None or not any(rows.batches):
        return take_rows(Rows(rows.times, rows.values), np.unique(rows.times, return_index=True)[1])
    keys = np.column_stack([rows.times, np.unique(rows.batches, return_inverse=True)[1]])
    return take_rows(rows, np.unique(keys, axis=0, return_index=True)[1])
