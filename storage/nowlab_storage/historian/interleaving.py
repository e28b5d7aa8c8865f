"""Finds late samples that fall between regular ones, as those of a clock set back do."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sqlalchemy import Connection

from nowlab_models.core.arrays import Bools, Ints
from nowlab_storage.clock import EARLIEST, MAX_SKEW, now
from nowlab_storage.historian.assets import AssetState
from nowlab_storage.historian.sample_reader import SampleReader
from nowlab_storage.historian.sample_set import concatenate

REGULAR_GAPS = 8  # so many in a row show a sampling period
JITTER = 1.25  # the longest of regular gaps over the shortest; a missing sample gives 2


def interleaved(
    connection: Connection, asset: AssetState, times: Ints, slots: Sequence[int]
) -> Bools:
    """Returns a mask of the new `times` that fall between evenly spaced stored samples.

    That is a sign of a clock set back. A late sample is marked if the next REGULAR_GAPS intervals
    between stored samples are even, and the interval that it falls in is no longer than those,
    within JITTER. So a backfill into an outage is not marked. `asset` is as it was before the
    samples came; they may be stored already.
    """
    found = np.zeros(len(times), bool)
    late = times < min(asset.last_sample or EARLIEST, now()) - MAX_SKEW
    if not late.any() or not slots or asset.last_sample is None:
        return found
    reader, start = SampleReader(connection, asset.id, max(slots) + 1), int(times.min())
    before = reader.last(EARLIEST, start - 1, REGULAR_GAPS)
    after = reader.first(start, asset.last_sample, 4 * (len(times) + REGULAR_GAPS))
    around = concatenate([before, after])
    stored = np.setdiff1d(around.times[around.has_reading(slots)], times)
    if len(stored) <= REGULAR_GAPS:
        return found
    gaps = np.diff(stored)
    following = sliding_window_view(gaps, REGULAR_GAPS)
    period = following.min(axis=1)
    regular = following.max(axis=1) <= JITTER * period
    # The gap that a time lies in, and the run of gaps after it; near the end, the last run.
    gap = stored.searchsorted(times) - 1
    inside = late & (gap >= 0) & (gap < len(gaps))
    run = np.minimum(gap[inside] + 1, len(following) - 1)
    found[inside] = regular[run] & (gaps[gap[inside]] <= JITTER * period[run])
    return found
