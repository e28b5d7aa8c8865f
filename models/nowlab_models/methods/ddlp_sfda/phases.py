"""Finds what most batches do at each stage. That is healthy running.

A batch is never at one operating point, so one Gaussian cannot describe its health, and ten
labels do not visit every stage. Each stage becomes a healthy class of its own.
"""

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints, Texts

PHASES = 12
MIN_BATCHES = 5
MIN_PHASE_ROWS = 60
SLICE_ROWS = 30
TYPICAL_SPREADS = 5.0  # robust standard deviations from the median of a slice
LEAST_SPREAD = 0.05  # in z-scores
MAD_TO_SPREAD = 1.4826


def recurring_phases(scores: Floats, batches: Texts | None, quiet: Bools) -> list[Ints]:
    """Splits the batches into stages by progress, and returns each stage's typical row indices.

    Only `quiet` rows, which are far from any labeled fault, count. With fewer than MIN_BATCHES
    batches, the list is empty.
    """
    if batches is None or len(set(batches[quiet]) - {""}) < MIN_BATCHES:
        return []
    rows = np.flatnonzero(quiet & (batches != ""))
    rows = rows[np.argsort(_progress(batches)[rows], kind="stable")]
    # Compared in thin slices, because a fast stage is not typical of the slow one around it.
    slices = np.array_split(rows, max(len(rows) // SLICE_ROWS, 1))
    typical = np.hstack([_typical(scores, members) for members in slices])
    count = min(PHASES, len(typical) // MIN_PHASE_ROWS)
    return np.array_split(typical, count) if count else []


def _progress(batches: Texts) -> Floats:
    """Returns for each row the share of its batch's rows that come before it."""
    _, codes, counts = np.unique(batches, return_inverse=True, return_counts=True)
    progress = np.empty(len(batches))
    progress[np.argsort(codes, kind="stable")] = np.hstack([np.arange(n) / n for n in counts])
    return progress


def _typical(scores: Floats, members: Ints) -> Ints:
    """Returns the row indices in `members` whose scores are near the group's median on every tag.

    That leaves out faults that nobody labeled.
    """
    offsets = np.abs(scores[members] - np.median(scores[members], axis=0))
    spread = np.maximum(MAD_TO_SPREAD * np.median(offsets, axis=0), LEAST_SPREAD)
    typical: Ints = members[(offsets / spread).max(axis=1) <= TYPICAL_SPREADS]
    return typical
