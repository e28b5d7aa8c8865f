"""Tells a stopped plant from its tags alone, for a sensor that has no `running` condition."""

import numpy as np

from nowlab_models.core.arrays import Bools, Floats

# Chosen on the replay cases (docs/accuracy.md).
STEADY = 0.5  # of its median: a steady tag is above this at nearly every lab result
NEAR_ZERO = 0.15  # of its median
ZERO = 0.02  # the same, for a tag that swings widely, if it is to count by itself
STOPPED_TAGS = 0.1  # the share of the steady tags that show a shutdown by being near zero


def steady_levels(labeled: Floats) -> Floats:
    """Returns the median of each tag that stays well above zero in these rows, or NaN.

    The lab samples a running plant, so its rows show what running looks like.
    """
    levels = np.full(labeled.shape[1], np.nan)
    for tag, column in enumerate(labeled.T):
        if len(readings := column[np.isfinite(column)]):
            median = np.median(readings)
            stopped = np.abs(readings) < NEAR_ZERO * median
            steady = np.mean(readings[~stopped] > STEADY * median) >= 0.95
            levels[tag] = median if median > 0 and stopped.mean() < 0.25 and steady else np.nan
    return levels


def zero_levels(labeled: Floats, levels: Floats) -> Floats:
    """Returns the reading (tags,) below which each steady tag counts as being at zero."""
    dips = ((labeled > NEAR_ZERO * levels) & (labeled < (1 - NEAR_ZERO) * levels)).sum(axis=0)
    return np.asarray(levels * np.where(dips <= 0.05 * len(labeled), NEAR_ZERO, ZERO))


def stopped_tags(
    values: Floats, levels: Floats, zeros: Floats, excused: Bools | bool = False
) -> Bools:
    """Returns the steady tags that are near zero in a row (tags,), if that shows a shutdown.

    It takes a tenth of them, or the root of that count at zero: two of 40, such as a feed and a
    product. The `excused` have been so while the plant ran, and count only among very many.
    """
    if not (near_zero := np.abs(values) < NEAR_ZERO * levels).any():
        return near_zero
    needed, new = int(STOPPED_TAGS * np.isfinite(levels).sum()), np.logical_not(excused)
    many = near_zero.sum() >= max(3 * needed, 2) or np.sum(near_zero & new) >= max(needed, 2)
    return np.asarray(
        near_zero & (many or np.sum((np.abs(values) < zeros) & new) ** 2 >= max(needed, 1))
    )
