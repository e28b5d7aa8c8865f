"""Finds steps between neighbouring readings that are larger than a tag ever makes."""

from typing import NamedTuple

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.compiled import compiled
from nowlab_models.preprocessing.profile import Profile

STEP_ROWS = 256  # how far back a step is remembered
NOISY_ROWS = 32  # and how far back steps are counted


class Jumps(NamedTuple):
    """The unusually large steps in the recent samples, with one entry for each tag."""

    net: Floats  # the sum of its steps, so a spike's two cancel
    times: Floats  # of the last one
    counts: Ints  # in the newest rows
    largest: Floats  # of those, unless they are a spike or two that the checks remove


def find_jumps(
    profile: Profile, period: float, times: Floats, values: Floats, since: Floats
) -> Jumps:
    """Returns a summary of each tag's unusually large steps between the newest rows (n, tags).

    `since` (tags,) has a time for each tag. Steps up to then are left out of the summary's `net`
    and `times`.
    """
    limits = profile.valid_low, profile.valid_high, profile.step, profile.spike
    return Jumps(*_jumps(times[-STEP_ROWS:], values[-STEP_ROWS:], period, since, *limits))


@compiled
def _jumps(
    times: Floats,
    values: Floats,
    period: float,
    since: Floats,
    low: Floats,
    high: Floats,
    usual: Floats,
    spike: Floats,
) -> tuple[Floats, Floats, Ints, Floats]:
    """Returns for each tag's large steps: their sum, last time, recent count and recent maximum.

    A step counts if it exceeds the tag's `usual` one and both readings lie from `low` to `high`. It
    does not count across missing samples, or from a constant reading unless it exceeds `spike`. The
    sum and the last time cover only the steps after `since`.
    """
    tags = values.shape[1]
    net, last, largest = np.zeros(tags), np.zeros(tags), np.zeros(tags)
    counts = np.zeros(tags, np.int64)
    for row in range(2, len(times)):
        if times[row] - times[row - 1] > 3 * period:
            continue
        for tag in range(tags):
            before, after = values[row - 1, tag], values[row, tag]
            size = abs(after - before)
            if not size > usual[tag] or min(before, after) < low[tag]:
                continue
            # Setpoints step from rest, and so does a tag that comes back from a freeze.
            from_rest = before == values[row - 2, tag] and size <= spike[tag]
            if from_rest or max(before, after) > high[tag]:
                continue
            if times[row] > since[tag]:
                net[tag], last[tag] = net[tag] + after - before, times[row]
            if row >= len(times) - NOISY_ROWS:
                counts[tag] += 1
                screened = size > 1.5 * spike[tag] and counts[tag] <= 4
                largest[tag] = max(largest[tag], 0.0 if screened else size)
    return net, last, counts, largest
