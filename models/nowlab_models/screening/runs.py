"""Runs of rows, and the one test of whether some are longer than a tag's own habits explain."""

import numpy as np

from nowlab_models.core.arrays import Bools, Floats, Ints
from nowlab_models.preprocessing.stillness import HABIT_RUNS

FALSE_CHANCE = 0.02  # of a finding of one kind in a whole clean history
FEWEST_ROWS = 6  # of a stretch that is worth a finding
MOST_RUNS = 30  # more long runs than this are a habit
TAIL_RUNS = 50  # the next longest, from which the tail is estimated
LIGHTEST_TAIL = 0.1  # for a tag whose runs all have one length


def runs_of(marked: Bools) -> Ints:
    """Returns the first and the last index (runs, 2) of each run of true entries."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False))
    return np.column_stack([edges[::2], edges[1::2] - 1])


def has_run(alike: Bools, rows: int) -> bool:
    """Says quickly whether there is a run of at least `rows` rows that are alike.

    `alike` marks each row that is like the one before it.
    """
    return b"\1" * (rows - 1) in alike.tobytes()


def unusually_long(lengths: Floats | Ints, tests: int) -> Bools:
    """Marks the run lengths that are outliers, too long for the tail of the other lengths.

    `tests` is how many such tests are made, such as one for each tag. Together they have
    FALSE_CHANCE of a false finding.

    The tail is taken as Pareto's, which is heavier than a coarse instrument's or a set point's.
    Then the differences between the sorted logarithms, each times its rank, are alike and
    exponential (Rényi), and a difference that is too wide sets apart all lengths above it.
    """
    if lengths.max(initial=0) < FEWEST_ROWS:
        return np.zeros(len(lengths), bool)
    # Lengths are whole rows. Spread over the row after, their ties are not mistaken for gaps.
    lengths = lengths + np.arange(len(lengths)) * 0.618034 % 1
    count = min(len(lengths), MOST_RUNS + TAIL_RUNS + 1)
    top = np.sort(np.partition(lengths, -count)[-count:])[::-1]
    spacings = np.arange(1, count) * np.log(top[:-1] / top[1:])
    for rank in range(min(MOST_RUNS, count // 4), 0, -1):
        tail = spacings[rank : rank + TAIL_RUNS]
        chance = (1 + spacings[rank - 1] / max(tail.sum(), LIGHTEST_TAIL * len(tail))) ** -len(tail)
        if chance * rank * (rank + 1) * tests < FALSE_CHANCE and top[rank - 1] >= FEWEST_ROWS:
            return np.asarray(lengths >= top[rank - 1])
    return np.zeros(len(lengths), bool)


def long_runs(
    alike: Bools, tests: int, counted: Bools | None = None, certain: float = np.inf
) -> Ints:
    """Returns the first and last index (runs, 2) of each unusually long run of similar values.

    `alike` marks each value that is like the one before. `tests` is how many series are tested, to
    limit false findings. Only runs that begin where `counted` is true take part, and a run at least
    `certain` long needs no test. If long runs fill much of the time, as between a set point's
    ramps, they are normal and no run is returned.
    """
    if not has_run(alike, FEWEST_ROWS):
        return np.empty((0, 2), np.int64)
    firsts = np.flatnonzero(np.r_[True, ~alike])
    lengths = np.diff(firsts, append=len(alike) + 1)
    if counted is not None:
        firsts, lengths = firsts[counted[firsts]], lengths[counted[firsts]]
    long = unusually_long(lengths, tests) | (lengths >= certain)
    count, share = long.sum(), lengths[long].sum() / (len(alike) + 1)
    if count > 1 and share * min(count, HABIT_RUNS) > 1:
        return np.empty((0, 2), np.int64)
    return np.column_stack([firsts, firsts + lengths - 1])[long]
