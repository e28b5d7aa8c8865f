"""How urgently a sensor needs somebody to look at it."""

from collections.abc import Collection

from nowlab.messages.overview import Freshness, LiveScore
from nowlab_storage.estimates.latest import DeploymentStatus

RECENT_ESTIMATES = 60
RECENT_RESULTS = 10
JUDGED_RESULTS = 5  # fewer say nothing about who is better

UNTRAINED = DeploymentStatus(None, False, None, None, None)


def live_score(deployed: DeploymentStatus) -> LiveScore | None:
    live = deployed.live
    return LiveScore.model_validate(live) if live and live["results"] >= JUDGED_RESULTS else None


def model_attention(deployed: DeploymentStatus, suspects: bool) -> int:
    """Returns the attention that a sensor's training and its recent lab results call for."""
    score = live_score(deployed)
    if deployed.error is not None:
        return 5
    return 3 if suspects else 2 if score and score.margin and score.margin.worth == "no" else 0


def output_attention(
    fresh: Freshness, statuses: Collection[str], faulty: bool, ahead: bool = False
) -> int:
    """Returns the attention that its newest estimates call for, on the same scale."""
    if "bad" in statuses:
        return 8
    if fresh == "stale":
        return 7
    if faulty:
        return 6
    if "uncertain" in statuses:
        return 5
    return 4 if fresh == "delayed" or ahead else 1 if fresh == "none" else 0
