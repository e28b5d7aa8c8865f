"""How urgently a sensor needs somebody to look at it."""

from collections.abc import Collection

from nowlab.messages.overview import Freshness, LiveScore
from nowlab_storage.estimates.latest import DeploymentStatus

RECENT_ESTIMATES = 60
RECENT_RESULTS = 10
JUDGED_RESULTS = 5  # fewer say nothing about who is better

UNTRAINED = DeploymentStatus(None, False, None, None, None)


def live_score(deployed: DeploymentStatus) -> LiveScore | None:
    """Returns a model's error against the lab in service, or None under JUDGED_RESULTS results."""
    live = deployed.live
    return LiveScore.model_validate(live) if live and live["results"] >= JUDGED_RESULTS else None


def model_attention(deployed: DeploymentStatus, suspects: bool) -> int:
    """Rates how urgently a sensor's model needs a look, from 0 (not at all) upward.

    A failed training is 5, and recent `suspects` among the lab results are 3. A live score by which
    the sensor gains too little over the lab alone is 2.
    """
    score = live_score(deployed)
    if deployed.error is not None:
        return 5
    return 3 if suspects else 2 if score and score.margin and score.margin.worth == "no" else 0


def output_attention(
    fresh: Freshness, statuses: Collection[str], faulty: bool, ahead: bool = False
) -> int:
    """Rates how urgently a sensor's newest estimates need a look, from 0 (fine) to 8 (`bad`).

    `faulty` says that a fault is diagnosed, and `ahead` that samples are stamped ahead of the
    server's clock. The scale is shared with `model_attention`.
    """
    if "bad" in statuses:
        return 8
    if fresh == "stale":
        return 7
    if faulty:
        return 6
    if "uncertain" in statuses:
        return 5
    return 4 if fresh == "delayed" or ahead else 1 if fresh == "none" else 0
