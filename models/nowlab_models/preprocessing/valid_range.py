"""Which numbers can be readings of a tag, and which are error codes such as 9999."""

from typing import NamedTuple

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.data import Tag

LARGEST_READING = 1e30  # squares and sums of such numbers stay finite
# Numbers this many interdecile ranges from the median play no part in a tag's statistics.
GROSS_RANGES = 300


class TagRange(NamedTuple):
    """Robust statistics of one tag, in engineering units."""

    centre: float
    scale: float
    seen_low: float
    seen_high: float
    valid_low: float
    valid_high: float


def declared_range(tag: Tag) -> tuple[float, float]:
    """Returns the tag's declared (low, high) limits, clipped to ±LARGEST_READING."""
    return max(tag.low, -LARGEST_READING), min(tag.high, LARGEST_READING)


def fit_tag_range(tag: Tag, column: Floats, margin: float) -> TagRange:
    """Returns a tag's centre, scale, seen range and valid range, robust to NaN and error codes.

    The valid range is that of the central 99% of readings, extended on each side by `margin`
    times its width, and never beyond the declared limits.
    """
    low, high = declared_range(tag)
    readings = np.sort(column[(column >= low) & (column <= high)])
    if not len(readings):
        return TagRange(0.0, LARGEST_READING, low, high, low, high)  # so every z-score is 0
    centre = float(np.median(readings))
    if (bulk := np.ptp(_trimmed(readings, 0.1))) > 0:
        readings = readings[np.abs(readings - centre) <= GROSS_RANGES * bulk]
    core = _trimmed(readings, 0.005)
    width = float(np.ptp(core))
    if constant := width <= 1e-12 * abs(centre):  # a setpoint: it may move by its own size
        width = max(abs(centre), 1.0)
    low, high = max(low, core[0] - margin * width), min(high, core[-1] + margin * width)
    if constant:
        return TagRange(centre, 0.1 * width, core[0], core[-1], low, high)
    seen = _trimmed(readings[(readings >= low) & (readings <= high)], 0.0005, at_least=0)
    return TagRange(float(core.mean()), float(core.std()), seen[0], seen[-1], low, high)


def mask_invalid(values: Floats, low: Floats, high: Floats) -> Floats:
    """Returns a copy of rows (n, tags) with NaN for each reading outside its tag's range."""
    return np.where((values >= low) & (values <= high), values, np.nan)


def _trimmed(ordered: Floats, share: float, at_least: int = 1) -> Floats:
    """Returns the sorted values with `share` of them, or `at_least` so many, cut from each end.

    Four values or fewer are returned whole.
    """
    cut = max(int(share * len(ordered)), at_least) if len(ordered) > 4 else 0
    return ordered[cut : len(ordered) - cut]
