"""Tells a stopped plant from its tags alone, for a sensor that has no `running` condition."""

import numpy as np

from nowlab_models.core.arrays import Bools, Floats

# Chosen on the replay cases (docs/accuracy.md).
STEADY = 0.5  # of its median: a steady tag is above this at nearly every lab result
NEAR_ZERO = 0.15  # of its median
ZERO = 0.02  # the same, for a tag that swings widely, if it is to count by itself
STOPPED_TAGS = 0.1  # the share of the steady tags that show a shutdown by being near zero


def steady_levels(labeled: Floats) -> Floats:
    """Returns the median of each steady tag in the rows (n, tags), and NaN for any other tag.

    A tag is steady if its median is positive, under a quarter of its readings are near zero, and
    95% of the rest exceed STEADY of the median. The lab samples a running plant, so the rows at its
    results show what running looks like.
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
    """Returns the reading (tags,) below which each tag counts as being at zero.

    `levels` are the tags' medians in a running plant, from `steady_levels`; NaN gives NaN. The
    limit is NEAR_ZERO of the median. For a tag that dips well below its median in over 5% of the
    `labeled` rows, a low reading says less, so its limit is only ZERO of the median.
    """
    dips = ((labeled > NEAR_ZERO * levels) & (labeled < (1 - NEAR_ZERO) * levels)).sum(axis=0)
    return np.asarray(levels * np.where(dips <= 0.05 * len(labeled), NEAR_ZERO, ZERO))


def stopped_tags(
    values: Floats, levels: Floats, zeros: Floats, excused: Bools | bool = False
) -> Bools:
    """Marks the tags that are near zero in a row (tags,), or none if too few to mean a shutdown.

    `levels` and `zeros` come from `steady_levels` and `zero_levels`. A shutdown needs a tenth of
    the steady tags near zero, and at least two. For tags below `zeros`, the square root of that
    tenth will do: two of 40, such as a feed and a product.

    The `excused` tags have lately been near zero while the plant ran. They count only if three
    times as many tags are near zero.
    """
    if not (near_zero := np.abs(values) < NEAR_ZERO * levels).any():
        return near_zero
    needed, unexcused = int(STOPPED_TAGS * np.isfinite(levels).sum()), np.logical_not(excused)
    many = near_zero.sum() >= max(3 * needed, 2) or np.sum(near_zero & unexcused) >= max(needed, 2)
    return np.asarray(
        near_zero & (many or np.sum((np.abs(values) < zeros) & unexcused) ** 2 >= max(needed, 1))
    )
