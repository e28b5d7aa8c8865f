"""Downsamples rows in memory to each time bucket's minimum and maximum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from nowlab_models.core.arrays import Floats, Ints
from nowlab_storage.clock import to_datetime


@dataclass(frozen=True)
class MinMaxBuckets:
    """The least and greatest value in each time bucket, in order. Both are NaN for no number."""

    times: Ints  # of each bucket's last row
    low: Floats
    high: Floats

    @staticmethod
    def of(times: Ints, values: Floats) -> "MinMaxBuckets":
        """Returns one bucket for each row, with NaN in place of an infinite value."""
        finite = np.where(np.isfinite(values), values, np.nan)
        return MinMaxBuckets(times, finite, finite)

    @staticmethod
    def joined(parts: Sequence["MinMaxBuckets"]) -> "MinMaxBuckets":
        """Concatenates the parts' buckets in time order, without merging any."""
        times = np.concatenate([part.times for part in parts])
        order = np.argsort(times, kind="stable")
        return MinMaxBuckets(
            times[order],
            np.concatenate([part.low for part in parts])[order],
            np.concatenate([part.high for part in parts])[order],
        )

    def downsampled(self, width: int) -> "MinMaxBuckets":
        """Returns the buckets merged into buckets of `width` microseconds."""
        if not len(self.times):
            return self
        firsts = np.flatnonzero(np.diff(self.times // width, prepend=-1))
        return MinMaxBuckets(
            np.maximum.reduceat(self.times, firsts),
            np.fmin.reduceat(self.low, firsts),
            np.fmax.reduceat(self.high, firsts),
        )

    def moments(self) -> list[datetime]:
        """Returns the buckets' times as datetimes."""
        return [to_datetime(time) for time in self.times.tolist()]


def bucket_width(start: int, end: int, buckets: int) -> int:
    """Returns a bucket width at which `start` to `end` touches at most `buckets` buckets."""
    return (end - start) // (buckets - 1) + 1


def numbers(values: Floats) -> list[float | None]:
    """Returns the values as a list, with None for NaN."""
    return [None if math.isnan(value) else value for value in values.tolist()]
