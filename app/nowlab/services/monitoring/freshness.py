"""Whether a sensor's newest estimate still stands for the plant's present."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median_low

from nowlab.messages.overview import Freshness
from nowlab_storage.clock import SECOND
from nowlab_storage.estimates.latest import Output

MISSED_ESTIMATES = 3  # this many in a row make the last one stale
HABIT = 3  # fewer gaps do not show how often estimates come
SHORTEST_SILENCE = 15 * SECOND
ASSUMED_PERIOD = 60 * SECOND  # until there is a habit
LONGEST_PERIOD = 86_400 * SECOND  # a longer gap is a pause
ONE_SENDING = SECOND // 2  # answers closer than this belong together
CLOCK_LAG = 120 * SECOND  # that a gateway's clock may have before its samples count as old


def freshness(outputs: Sequence[Output], present: int) -> Freshness:
    """Says whether the newest estimate is live, delayed or stale, or there is none.

    Unlike every other age it goes by the wall clock, since a silent gateway stops sample time too.
    """
    if not outputs:
        return "none"
    period = _usual_gap((one.time for one in outputs), 0) or ASSUMED_PERIOD
    # Several samples may come at once, which is slower than their period. A backlog is faster,
    # and says nothing of when the next sample is due.
    rhythm = max(period, sending_period(outputs))
    patience = max(MISSED_ESTIMATES * rhythm, SHORTEST_SILENCE)
    if present - outputs[-1].served_at > patience:
        return "stale"
    return "delayed" if present - outputs[-1].time > patience + CLOCK_LAG else "live"


def sending_period(outputs: Sequence[Output]) -> int:
    """Returns the usual time between answers by the wall clock, or 0 if it is unknown."""
    return _usual_gap((one.served_at for one in outputs), ONE_SENDING)


def _usual_gap(times: Iterable[int], above: int) -> int:
    """Returns the median gap, or the least of the last few if the pace has slowed. 0 if unknown."""
    every = (later - earlier for earlier, later in pairwise(sorted(times)))
    gaps = [gap for gap in every if above < gap <= LONGEST_PERIOD + ASSUMED_PERIOD]
    return max(median_low(gaps), min(gaps[-HABIT:])) if len(gaps) >= HABIT else 0
