"""Every reason that an answer can carry. docs/reference/status.md says when each one is given."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Self

Status = Literal["good", "uncertain", "bad"]
STATUSES: tuple[Status, ...] = "good", "uncertain", "bad"  # from best to worst


@dataclass(frozen=True)
class Reason:
    """One thing that an answer says about its own trustworthiness. Make it with `Code.reason`."""

    code: str
    message: str
    severity: Status  # "good" is a remark that leaves the status alone
    tag: str | None = None


class Code(StrEnum):
    """A reason's stable code, with its usual severity."""

    severity: Status

    def __new__(cls, code: str, severity: Status) -> Self:
        member = str.__new__(cls, code)
        member._value_, member.severity = code, severity
        return member

    def reason(
        self, message: str, severity: Status | None = None, tag: str | None = None
    ) -> Reason:
        """Returns a reason with this code, and its usual severity unless another is given."""
        return Reason(self.value, message, severity or self.severity, tag)

    # One tag
    MISSING = "missing", "uncertain"
    STALE = "stale", "uncertain"
    FROZEN = "frozen", "uncertain"
    SPIKE = "spike", "uncertain"
    NOISY = "noisy", "uncertain"
    OUT_OF_RANGE = "out_of_range", "uncertain"
    UNVERIFIED_STEP = "unverified_step", "uncertain"
    NO_HISTORY = "no_history", "good"
    NEW_CATEGORY = "new_category", "uncertain"
    CATEGORY_CHANGING = "category_changing", "uncertain"
    BAD_SCAN = "bad_scan", "uncertain"
    UNUSUAL_SCAN = "unusual_scan", "uncertain"
    UPSTREAM = "upstream", "uncertain"
    # The inputs together
    SHUTDOWN = "shutdown", "uncertain"
    NOVEL_COMBINATION = "novel_combination", "uncertain"
    SHORT_HISTORY = "short_history", "uncertain"
    INPUTS_LOST = "inputs_lost", "uncertain"
    NO_INPUTS = "no_inputs", "bad"
    NOT_RUNNING = "not_running", "bad"
    NO_FLOW = "no_flow", "bad"
    TANK_EMPTY = "tank_empty", "bad"
    # The model and the lab
    SUSPECT_RESULT = "suspect_result", "uncertain"
    LAB_DISAGREES = "lab_disagrees", "uncertain"
    WORSE_AFTER_CHANGE = "worse_after_change", "uncertain"
    WIDE_INTERVAL = "wide_interval", "uncertain"
    LAB_OVERDUE = "lab_overdue", "uncertain"
    BEHIND_LAST_LAB = "behind_last_lab", "good"
    MOSTLY_CENSORED = "mostly_censored", "uncertain"
    BEYOND_LIMITS = "beyond_limits", "uncertain"
    MEMBER_FAILED = "member_failed", "uncertain"
    MODEL_FAILED = "model_failed", "bad"
    SAMPLE_NOW = "sample_now", "good"
    EXCLUDED = "excluded", "uncertain"
    NO_SPEC = "no_spec", "good"
    # Analysers
    ANALYSER_STUCK = "analyser_stuck", "good"
    ANALYSER_DRIFT = "analyser_drift", "good"
    ANALYSER_DISAGREES = "analyser_disagrees", "uncertain"
    # Gains and the bias
    GAIN_UNKNOWN = "gain_unknown", "uncertain"
    BOUND_CONTRADICTED = "bound_contradicted", "good"
    BIAS_LIMITED = "bias_limited", "uncertain"
    BIAS_RESET = "bias_reset", "good"
    NOT_APPROVED = "not_approved", "uncertain"
    # The service
    WARMING_UP = "warming_up", "bad"
    TRAINING_FAILED = "training_failed", "uncertain"
    REBUILDING = "rebuilding", "uncertain"
    RETRAINING = "retraining", "uncertain"
    LAB_NOT_APPLIED = "lab_not_applied", "uncertain"
    MODEL_CHANGING = "model_changing", "good"
    PINNED = "pinned", "good"
    RESULTS_CHANGED = "results_changed", "uncertain"
    NO_TARGET = "no_target", "bad"
    REJECTED = "rejected", "bad"
    # The sender's clock
    CLOCK_AHEAD = "clock_ahead", "uncertain"
    CLOCK_CONFLICT = "clock_conflict", "uncertain"
    CLOCK_SET_BACK = "clock_set_back", "uncertain"
    # Fault diagnosis
    FAULT = "fault", "uncertain"
    UNKNOWN_STATE = "unknown_state", "uncertain"
    NOT_DIAGNOSED = "not_diagnosed", "uncertain"
    FEW_LABELS = "few_labels", "uncertain"
    # Transfer
    LEVEL_UNVERIFIED = "level_unverified", "uncertain"
    FEW_RESULTS = "few_results", "uncertain"
    GRAPH_SPLIT = "graph_split", "uncertain"
    # Batches
    NO_BATCH = "no_batch", "bad"
    BATCH_INCOMPLETE = "batch_incomplete", "uncertain"
    BATCH_TOO_LONG = "batch_too_long", "uncertain"
    # Connectors' outputs
    NO_SENSOR = "no_sensor", "bad"
    STOPPED = "stopped", "bad"
    DATABASE_AWAY = "database_away", "bad"


def status_of(reasons: Iterable[Reason]) -> Status:
    """Returns the worst severity among the reasons, or "good" if there are none."""
    return max((reason.severity for reason in reasons), key=STATUSES.index, default="good")


def duration(seconds: float) -> str:
    """Returns a time span as text for a message, such as "90 s" or "2.5 h"."""
    for unit, size in (("years", 365.25 * 86400), ("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"
