"""Recognises a series that is stored already, but at other times."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from nowlab_models.core.arrays import Floats, Ints

CANDIDATES = 16  # daylight saving gives one file two shifts, and swapped days and months more
COMPARED_ROWS = 32  # around a row that suggests a shift
AGREEING_SHARE = 0.8  # of the rows that meet a stored one; some may have been corrected
BY_CHANCE = 1e-7  # the highest probability that so many different rows agree by accident
COMMON = 4  # a row that a series has more often suggests no shift


class KeyedRows(NamedTuple):
    """A series, with a hash in place of each row's values."""

    times: Ints
    keys: Ints

    @staticmethod
    def of(times: Ints, columns: Iterable[Floats]) -> "KeyedRows":
        """Hashes each row of the columns, and leaves out the rows that are blank."""
        keys, filled = np.zeros(len(times), np.int64), np.zeros(len(times), bool)
        for column in columns:
            known = np.isfinite(column)
            keys = (
                keys ^ np.where(known, column + 0.0, np.inf).view(np.int64)
            ) * 0x2545F4914F6CDD1D
            keys ^= keys >> 32
            filled |= known
        return KeyedRows(times[filled], keys[filled])

    def pairs(self) -> set[tuple[int, int]]:
        """Returns the set of the rows' (time, hash) pairs."""
        return set(zip(self.times.tolist(), self.keys.tolist(), strict=True))


class Shift(NamedTuple):
    by: int  # how much later the given rows are than the stored ones
    example: int  # the time of one such given row


def find_shifts(
    given: KeyedRows, probes: KeyedRows, stored_at: Callable[[Ints], KeyedRows]
) -> list[Shift]:
    """Finds the time shifts by which runs of the `given` rows match stored rows at other times.

    `probes` are some stored rows, which suggest the shifts to try, and `stored_at` reads the stored
    rows at given times. A series that repeats itself matches at several shifts, and so gives none.
    """
    suggested, chance = _candidate_shifts(given, probes), _chance_of_a_match(probes)
    found = []
    for by, row in suggested.items():
        run = slice(max(row - COMPARED_ROWS // 2, 0), row + COMPARED_ROWS // 2)
        near = KeyedRows(given.times[run], given.keys[run])
        if not (own := _matching_times(near, by, stored_at(near.times - by), chance)):
            continue
        others = [one for one in (0, *suggested) if one != by]
        stored = stored_at(np.concatenate([near.times - one for one in others]))
        if all(
            2 * len(own & _matching_times(near, one, stored, chance)) < len(own) for one in others
        ):
            found.append(Shift(by, int(given.times[row])))
    return found


def _candidate_shifts(given: KeyedRows, probes: KeyedRows) -> dict[int, int]:
    """Returns the likeliest shifts in time, each with the index of a given row that shows it.

    Each given row that equals a probe votes for the difference between their times.
    """
    rows_with: dict[int, list[int]] = defaultdict(list)
    equal = np.flatnonzero(np.isin(given.keys, probes.keys))
    _, group, counts = np.unique(given.keys[equal], return_inverse=True, return_counts=True)
    for row in equal[counts[group] <= COMMON].tolist():
        rows_with[int(given.keys[row])].append(row)
    votes: dict[int, list[int]] = defaultdict(list)
    for time, key in sorted(probes.pairs()):
        for row in rows_with.get(key, ()):
            votes[int(given.times[row]) - time].append(row)
    votes.pop(0, None)
    best = sorted(votes, key=lambda by: (-len(votes[by]), abs(by)))[:CANDIDATES]
    return {by: votes[by][len(votes[by]) // 2] for by in best}


def _chance_of_a_match(probes: KeyedRows) -> float:
    """Estimates the probability that two unrelated rows are equal."""
    counts = np.array(list(Counter(key for _, key in probes.pairs()).values()), float)
    pairs = counts.sum() * (counts.sum() - 1) / 2
    return float(((counts * (counts - 1) / 2).sum() + 1) / (pairs + 1))


def _matching_times(given: KeyedRows, by: int, stored: KeyedRows, chance: float) -> set[int]:
    """Returns the times of the given rows that are stored with the same values `by` earlier.

    The set is empty unless the matches are AGREEING_SHARE of the rows that meet a stored row, and
    too many for an accident. `chance` is the probability that two unrelated rows are equal.
    """
    moved = KeyedRows(given.times - by, given.keys)
    same = moved.pairs() & stored.pairs()
    met = np.isin(moved.times, stored.times).sum()
    different = len({key for _, key in same})
    telling = len(same) >= AGREEING_SHARE * met and chance**different <= BY_CHANCE
    return {time + by for time, _ in same} if telling else set()
