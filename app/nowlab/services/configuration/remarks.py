"""Puts into words what a model has found of a throughput, a tank, loose times and a sister."""

from collections.abc import Mapping
from typing import Any

from nowlab_models.reasons import duration


def describe_insights(insights: Mapping[str, Any]) -> list[str]:
    """Returns sentences that tell the user what a model found out about the plant in training.

    They cover the throughput, a tank's residence time, exact lab times, and a source's results.
    """
    found = []
    if tag := insights.get("suggested_throughput"):
        found.append(
            f"Dead times shrink as {tag} grows. Set it as the throughput, which fits better."
        )
    if flow := insights.get("usual_throughput"):
        found.append(f"Dead times and lags are those at a throughput of {flow:.4g}.")
    if seconds := insights.get("residence_time"):
        found.append(f"The tank usually holds {duration(seconds)} of inflow, on top of any lags.")
    if insights.get("loose_times") is False:
        found.append("The lab's stated times fit the tags exactly, so lab_time_error is not used.")
    if count := insights.get("sister_results"):
        found.append(f"It also learns from {count} results of its source.")
    return found
