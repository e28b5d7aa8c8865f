"""Mends a scan's dead channels and spikes, and tells which scans are past mending."""

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.preprocessing.valid_range import LARGEST_READING

MISSING_SHARE = 0.02  # of the channels, that may be filled in from their neighbours
SPIKE_SIZE = 6.0  # times what a channel stands out from its neighbours in one scan of ten
NOISE_STRETCHES = 12  # in a scan; each is far wider than a line, which must not pass for noise
LEAST_NOISE = 0.05  # of the median channel's, lest a few smoothed channels outweigh all others


def readable(scans: Floats) -> Floats:
    """Returns the scans with NaN in place of each infinite or absurdly large number."""
    return np.where(np.abs(scans) < LARGEST_READING, scans, np.nan)


def is_whole(scans: Floats, live: Bools) -> Bools:
    """Marks the scans (n, channels) that have nearly all `live` channels, and are not flat."""
    lacking = (np.isnan(scans) & live).sum(axis=1)
    varies = np.fmax.reduce(scans, axis=1) > np.fmin.reduce(scans, axis=1)
    return np.asarray((lacking <= max(MISSING_SHARE * live.sum(), 1)) & varies)


def fill_gaps(deviations: Floats) -> None:
    """Interpolates, in place, the missing channels of deviations (n, channels)."""
    for row in np.flatnonzero(np.isnan(deviations).any(axis=1)):
        gaps = np.isnan(one := deviations[row])
        one[gaps] = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), one[~gaps])


def running_median(rows: Floats) -> Floats:
    """Returns each row's moving median over five channels, mirrored at the ends.

    It is many times quicker than scipy's filter.
    """
    padded = np.hstack([rows[:, 2:0:-1], rows, rows[:, -2:-4:-1]])
    lows, highs = (pick(padded[:, 1:], padded[:, :-1]) for pick in (np.minimum, np.maximum))
    one, other = np.maximum(lows[:, :-3], lows[:, 3:]), np.minimum(highs[:, :-3], highs[:, 3:])
    return np.asarray(np.clip(rows, np.minimum(one, other), np.maximum(one, other)))


def spike_limits(deviations: Floats) -> Floats:
    """Returns how far each channel may differ from its moving median before that is a spike.

    The limit is SPIKE_SIZE times the largest of: the channel's usual difference, that of nearby
    channels, and the channel's noise.
    """
    usual = np.quantile(np.abs(deviations - running_median(deviations)), 0.9, axis=0)
    floor = np.maximum(uniform_filter1d(usual, 9), noise_levels(deviations))
    return np.asarray(SPIKE_SIZE * np.maximum(usual, floor))


def despiked(deviations: Floats, limits: Floats) -> Floats:
    """Returns the scans with each spike beyond `limits` replaced by the moving median.

    That removes spikes of one or two channels, as cosmic rays leave.
    """
    medians = running_median(deviations)
    return np.where(np.abs(deviations - medians) > limits, medians, deviations)


def noise_levels(deviations: Floats) -> Floats:
    """Returns an estimate of the standard deviation (channels,) of each channel's noise.

    It comes from second differences along the scan, which remove the smooth signal. Noise can
    differ a thousandfold within a scan, as where water absorbs nearly all the light.
    """
    bends = np.pad(np.quantile(np.abs(np.diff(deviations, 2)), 0.7, axis=0), 1, "edge") / 2.5
    bends = median_filter(bends, max(5, len(bends) // NOISE_STRETCHES) | 1, mode="mirror")
    least = 1e-7 * np.abs(deviations).mean()  # for scans that were calculated, and have no noise
    noisy = bends[bends > least]
    return np.asarray(np.maximum(bends, LEAST_NOISE * np.median(noisy) if len(noisy) else least))
