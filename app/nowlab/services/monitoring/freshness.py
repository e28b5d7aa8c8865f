"""Whether a sensor's newest estimate still stands for the plant's present."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median_low
from typing import Protocol

from nowlab.messages.overview import Freshness
from nowlab_storage.clock import SECOND

MISSED_ESTIMATES = 3  # this many in a row make the last one stale
HABIT = 3  # fewer gaps do not show how often estimates come
SHORTEST_SILENCE = 15 * SECOND
ASSUMED_PERIOD = 60 * SECOND  # until there is a habit
LONGEST_PERIOD = 86_400 * SECOND  # a longer gap is a pause
ONE_SENDING = SECOND // 2  # answers closer than this belong together
CLOCK_LAG = 120 * SECOND  # that a gateway's clock may have before its samples count as old


class Served(Protocol):
    """An output, as far as its freshness goes."""

    @property
    def time(self) -> int: ...

    @property
    def served_at(self) -> int: ...


def freshness(outputs: Sequence[Served], present: int) -> Freshness:
    """Returns "live", "delayed" or "stale" for the newest of `outputs`, or "none" if empty.

    Unlike every other age it goes by the wall clock, since a silent gateway stops sample time too.
    """
    return classify_age(outputs[-1], patience(outputs), present) if outputs else "none"


def classify_age(newest: Served, allowed: int, present: int) -> Freshness:
    """Says whether the newest estimate is stale, delayed or live. Times are microseconds.

    It is stale if it was served more than `allowed` ago. It is delayed if it was served in time,
    but its sample is older than `allowed` plus CLOCK_LAG.
    """
    if present - newest.served_at > allowed:
        return "stale"
    return "delayed" if present - newest.time > allowed + CLOCK_LAG else "live"


def patience(outputs: Sequence[Served]) -> int:
    """Returns the microseconds without a new estimate after which the newest one is stale.

    That is MISSED_ESTIMATES usual intervals between these outputs, by sample time or by the wall
    clock, whichever is longer.
    """
    period = _usual_interval((one.time for one in outputs), 0) or ASSUMED_PERIOD
    # Several samples may come at once, which is slower than their period. A backlog is faster,
    # and says nothing of when the next sample is due.
    return max(MISSED_ESTIMATES * max(period, sending_period(outputs)), SHORTEST_SILENCE)


def least_stale_after(last: Sequence[Served]) -> int:
    """Returns a lower bound of the microseconds after which the newest estimate is stale.

    Unlike `patience`, it needs only the last HABIT + 1 outputs.
    """
    gaps = [later.time - earlier.time for earlier, later in pairwise(last)]
    known = len(gaps) >= HABIT and max(gaps) <= LONGEST_PERIOD
    return max(MISSED_ESTIMATES * min(gaps) if known else 0, SHORTEST_SILENCE)


def sending_period(outputs: Sequence[Served]) -> int:
    """Returns the usual wall-clock microseconds between served outputs, or 0 if unknown."""
    return _usual_interval((one.served_at for one in outputs), ONE_SENDING)


def _usual_interval(times: Iterable[int], above: int) -> int:
    """Returns the usual interval between these times, or 0 if there are too few.

    It is the median, or the shortest of the last HABIT if that is longer, since the pace has then
    slowed. Intervals up to `above`, and pauses of more than about a day, are left out.
    """
    every = (later - earlier for earlier, later in pairwise(sorted(times)))
    gaps = [gap for gap in every if above < gap <= LONGEST_PERIOD + ASSUMED_PERIOD]
    return max(median_low(gaps), min(gaps[-HABIT:])) if len(gaps) >= HABIT else 0
