"""Lays a source's reports out as an asset's samples, as the reader of a long file does."""

from collections.abc import Mapping

import numpy as np

from nowlab.files.reshape.align import HOLD_PERIODS, SHORTEST_HOLD, row_times, usual_interval
from nowlab.services.asset import KeptTag
from nowlab.services.sources.contract import TagSeries
from nowlab_models.core.arrays import Floats, Ints
from nowlab_storage.clock import MICROSECOND


def sample_times(reports: Mapping[KeptTag, TagSeries], stored: Ints) -> Ints:
    """Returns the times of the samples to make from a source's reports.

    They are the `stored` samples' times, and each of the source's own that no stored sample follows
    within one period. So the tags of two sources end up in the same samples.
    """
    own = [one.times for one in reports.values() if len(one.times)]
    if not own:
        return stored
    in_step = all(np.array_equal(times, own[0]) for times in own)
    times, period = (own[0], usual_interval(own[0])) if in_step else row_times(own)
    alone = stored.searchsorted(times) == stored.searchsorted(times + max(period, 1))
    return np.union1d(stored, times[alone]) if len(stored) else times


def held_values(tag: KeptTag, series: TagSeries, times: Ints, period: int | None) -> Floats:
    """Returns the tag's last reported value at each time, or NaN where that is too old.

    A value from a source with a `period` is valid for that period. Any other is valid for the tag's
    hold, which may be learned from the intervals between these reports.
    """
    if np.array_equal(series.times, times):
        return series.values
    hold = period - 1 if period else tag.hold // MICROSECOND
    if tag.learns_hold and not period:
        hold = min(hold, max(HOLD_PERIODS * usual_interval(series.times), SHORTEST_HOLD))
    latest = series.times.searchsorted(times, "right") - 1
    valid = (latest >= 0) & (times - series.times[latest] <= hold)
    return np.where(valid, series.values[latest], np.nan)
