"""Tells a stopped plant from its tags alone, for a sensor that has no `running` condition."""

import numpy as np

from nowlab_models.core.arrays import Bools, Floats

# Chosen on the replay cases (docs/accuracy.md).
STEADY = 0.5  # of its median: a steady tag is above this at nearly every lab result
NEAR_ZERO = 0.15  # of its median
STOPPED_TAGS = 0.1  # the share of the steady tags that must be near zero; one, if they are few


def steady_levels(labeled: Floats) -> Floats:
    """The median (tags,) of each tag that stays well above zero in these rows. NaN for the rest.

    The lab samples a running plant, so its rows show what running looks like.
    """
    levels = np.full(labeled.shape[1], np.nan)
    for tag, column in enumerate(labeled.T):
        if len(readings := column[np.isfinite(column)]):
            median = np.median(readings)
            stopped = np.abs(readings) < NEAR_ZERO * median
            steady = np.mean(readings[~stopped] > STEADY * median) >= 0.98
            levels[tag] = median if median > 0 and stopped.mean() < 0.25 and steady else np.nan
    return levels


def stopped_tags(values: Floats, levels: Floats) -> Bools:
    """For rows (..., tags): the steady tags near zero, if there are enough to show a shutdown."""
    near_zero = np.abs(values) < NEAR_ZERO * levels
    if not near_zero.any():
        return near_zero
    enough = near_zero.sum(axis=-1, keepdims=True) >= int(STOPPED_TAGS * np.isfinite(levels).sum())
    return np.asarray(near_zero & enough)
