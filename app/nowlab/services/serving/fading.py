"""Fades the stored offset of a bumpless transfer in sample time."""

from nowlab_models.answers import Adjustment, Estimate
from nowlab_models.reasons import Code


def offset_at(fading: dict[str, float] | None, time: int) -> float:
    """Returns what is left at this time of an offset that fades linearly."""
    if fading is None or not 0 <= time - fading["start"] < fading["duration"]:
        return 0.0
    return fading["offset"] * (1 - (time - fading["start"]) / fading["duration"])


def smoothing(offset: float, estimate: Estimate) -> Adjustment:
    """Returns the adjustment that adds a model change's fading `offset` to an estimate.

    It widens the interval to still cover the new model's own, and gives a reason, which is
    `uncertain` if the offset exceeds the half-width.
    """
    reason = Code.MODEL_CHANGING.reason(
        f"The model has changed; an offset of {offset:.4g} is fading out.",
        "good" if abs(offset) <= estimate.half_width else "uncertain",
    )
    return Adjustment((reason,), offset, max(offset, 0), max(-offset, 0), kind="smoothing")
