"""Recognises a sample's time where an export has cut or rounded its seconds."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from nowlab_storage.clock import SECOND

MINUTE = 60 * SECOND


def stored_times_of(given: Iterable[int], stored: Iterable[int]) -> dict[int, int]:
    """Maps each given time to the stored time that differs from it only by rounding, if any.

    The two must be under a minute apart, with no other given or stored time as near.
    """
    ours, theirs = sorted(set(stored)), sorted(set(given))
    pairs = ((time, near[0]) for time in theirs if len(near := _near(ours, time)) == 1)
    return {time: own for time, own in pairs if _near(theirs, own) == [time]}


def _near(times: list[int], time: int) -> list[int]:
    """Returns those of the sorted `times` that lie less than a minute from `time`."""
    return times[bisect_right(times, time - MINUTE) : bisect_left(times, time + MINUTE)]
