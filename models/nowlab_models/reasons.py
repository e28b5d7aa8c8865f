"""Every reason that an answer can carry."""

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
    """A reason's stable code, with its usual severity.

    Under each member, the first sentence says what it means and the rest what to do about it.
    `make docs` prints those in the manual, under the headings that the comments give.
    """

    severity: Status

    def __new__(cls, code: str, severity: Status) -> Self:
        """Makes an enum member whose value is the text `code`, with a usual `severity`."""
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
    """The tag has no usable reading in this sample, so its last good one or an inferred one stands
    in. Check the instrument, and that the gateway sends the tag under the name or `address` that
    the sensor has."""
    STALE = "stale", "uncertain"
    """The tag has had no good reading for a while, or a connector has no fresh estimate to write.
    Check the gateway, its clock, and that its key has the role `gateway`."""
    FROZEN = "frozen", "uncertain"
    """The tag has stood still for far longer than it usually does. Have the transmitter checked. If
    it is a setpoint that may rest, declare it a `handle`."""
    SPIKE = "spike", "uncertain"
    """The reading jumped far more than the tag ever does, so it is not used. Wait: a jump that
    lasts is taken as a real step. If spikes recur, have the instrument checked."""
    NOISY = "noisy", "uncertain"
    """The tag has made several unusually large steps lately. Check the instrument and its
    wiring."""
    OUT_OF_RANGE = "out_of_range", "uncertain"
    """The reading is outside the tag's `limits`, or beyond what the model has seen. If it is real,
    draw a lab sample, which teaches the new range. If not, check the instrument and its unit."""
    UNVERIFIED_STEP = "unverified_step", "uncertain"
    """The tag has stepped to a new level, as a rescaled or swapped instrument does. Ask whether
    anyone has worked on it, and draw a lab sample once the step has had time to act."""
    NO_HISTORY = "no_history", "good"
    """The input was added with no stored readings, so it has no effect yet. Import its history. If
    it is an old tag under a new name, rename the tag instead."""
    NEW_CATEGORY = "new_category", "uncertain"
    """A grade or other category has a value that the lab has not confirmed yet. Check its spelling,
    and draw two lab samples once it runs steadily."""
    CATEGORY_CHANGING = "category_changing", "uncertain"
    """The grade has changed, and the new product may not have reached the sample point. Wait. To
    shorten the wait, declare the input's `dead_time` and `lag`."""
    BAD_SCAN = "bad_scan", "uncertain"
    """A spectrum's scan has the wrong length, is flat, or lacks too many channels. Check the
    instrument's range and its link."""
    UNUSUAL_SCAN = "unusual_scan", "uncertain"
    """The scan is unlike those that the model has learned from. Look for a bubble, fouling, a weak
    lamp or a new substance, and draw a lab sample."""
    UPSTREAM = "upstream", "uncertain"
    """A sensor whose estimate is an input of this one is not `good`. Deal with that sensor's
    reason, which the message quotes."""

    # The inputs together
    SHUTDOWN = "shutdown", "uncertain"
    """Several tags have fallen to near zero, as when the plant stops. Give the sensor a `running`
    condition, so that it knows a stop for certain."""
    NOVEL_COMBINATION = "novel_combination", "uncertain"
    """Each reading is plausible, but they have not been seen together. Check the tag that is named.
    If the plant really runs in a new way, draw a lab sample."""
    SHORT_HISTORY = "short_history", "uncertain"
    """Earlier samples that the dead times and lags need are absent, as after a gap or a stop. Wait
    for samples to accumulate, or import those of the gap."""
    INPUTS_LOST = "inputs_lost", "uncertain"
    """Too many inputs, or too important ones, have no usable reading. Check the gateway, and the
    tags that the other reasons name."""
    NO_INPUTS = "no_inputs", "bad"
    """No input has a usable reading. Compare the names that are sent with those in `nowlab sensors
    show`."""
    NOT_RUNNING = "not_running", "bad"
    """The sensor's `running` condition is not met. If the plant does run, correct the condition or
    the tag that it reads."""
    NO_FLOW = "no_flow", "bad"
    """The throughput, or the tank's inflow, is at or below zero. If there is flow, check that
    meter."""
    TANK_EMPTY = "tank_empty", "bad"
    """The tank's volume is at or below zero. If it holds product, check the level and the formula
    for `volume`."""

    # The model and the lab
    SUSPECT_RESULT = "suspect_result", "uncertain"
    """The latest lab result is far from its estimate and is held back, so one of them is wrong.
    Check the result, and then correct, retract or confirm it. The next result also settles it."""
    LAB_DISAGREES = "lab_disagrees", "uncertain"
    """Recent lab results have missed their estimates so far that a large error is too probable.
    Check the instruments and the lab, and sample more often. It ends when results are in line
    again."""
    WORSE_AFTER_CHANGE = "worse_after_change", "uncertain"
    """A change of settings has made the sensor clearly worse on recent results. Undo the change, or
    accept it with `nowlab models train`."""
    WIDE_INTERVAL = "wide_interval", "uncertain"
    """The interval is far wider than is usual for this sensor. Look for the cause among the other
    reasons, and draw a lab sample."""
    LAB_OVERDUE = "lab_overdue", "uncertain"
    """Several lab results have not come when they were due. Check the link to the lab. If it pauses
    at weekends or out of season, set `lab_schedule`."""
    BEHIND_LAST_LAB = "behind_last_lab", "good"
    """Repeating the last lab value would have done clearly better lately. Screen and backtest the
    sensor. An instrument may have drifted, or an input may be lacking."""
    MOSTLY_CENSORED = "mostly_censored", "uncertain"
    """Most recent results are only limits, such as `<0.5`. Ask the lab for a more sensitive test,
    or use the estimate only as a rough guide."""
    BEYOND_LIMITS = "beyond_limits", "uncertain"
    """The model's whole interval lies outside the target's `limits`. Check the inputs and the
    limits, and draw a lab sample."""
    MEMBER_FAILED = "member_failed", "uncertain"
    """One of the models inside `auto` gave no number, and the others share its weight. If it lasts,
    read the log, and retrain with `nowlab models train`."""
    MODEL_FAILED = "model_failed", "bad"
    """The model gave no number. Look for absurd readings. If it lasts, read the log, and retrain
    with `nowlab models train`."""
    SAMPLE_NOW = "sample_now", "good"
    """A lab sample drawn now would teach the sensor more than usual. Draw one if you can."""
    EXCLUDED = "excluded", "uncertain"
    """The sample, or one of its tags, lies in an excluded period. If the period is over, replace
    the exclusion with a shorter one."""
    NO_SPEC = "no_spec", "good"
    """The grade is not read or has no spec, so `off_spec` is null. Send the grade, or add it to the
    target's `spec`."""

    # Analysers
    ANALYSER_STUCK = "analyser_stuck", "good"
    """An analyser has stopped giving new values, so it is not used. Have it checked. It is used
    again when it moves."""
    ANALYSER_DRIFT = "analyser_drift", "good"
    """An analyser's offset from the lab has moved, so it is not used. Have it calibrated. It is
    used again once lab results agree on its offset."""
    ANALYSER_DISAGREES = "analyser_disagrees", "uncertain"
    """An analyser is far from the model, and the lab has not shown which is right. Draw a lab
    sample."""

    # Gains and the bias
    GAIN_UNKNOWN = "gain_unknown", "uncertain"
    """An input whose gain is not identified has made an unusual move. Draw a lab sample once the
    move has acted. To end this for good, bound the gain or run a step test."""
    BOUND_CONTRADICTED = "bound_contradicted", "good"
    """The data put a gain well outside the bounds that you declared, which still hold. Check the
    sign and the unit of the bounds against `nowlab gains`."""
    BIAS_LIMITED = "bias_limited", "uncertain"
    """`max_step` or `ramp` keeps the bias well short of what the lab calls for. Wait for it to
    catch up. If you know the cause, use `nowlab reset-bias`."""
    BIAS_RESET = "bias_reset", "good"
    """The bias was set by hand, and no lab result has checked it. Draw a lab sample."""
    NOT_APPROVED = "not_approved", "uncertain"
    """The gains that serve are not the approved ones, as after a change of settings. Review them
    with `nowlab gains`, and approve the version."""

    # The service
    WARMING_UP = "warming_up", "bad"
    """The sensor has too few lab results, or its first model is in training. Add as many results as
    the message asks for. If it has enough, check that a worker is alive."""
    TRAINING_FAILED = "training_failed", "uncertain"
    """The last training run failed. Read the cause in `nowlab models list --all`. Training is tried
    again at the next change."""
    REBUILDING = "rebuilding", "uncertain"
    """A stored model is being made again from the history, as after an upgrade. Wait."""
    RETRAINING = "retraining", "uncertain"
    """The settings have changed, and the old model answers until the new one is ready. Wait. If it
    lasts, check that a worker is alive."""
    LAB_NOT_APPLIED = "lab_not_applied", "uncertain"
    """The newest lab results are not in the estimate yet. Wait. If it lasts, check that a worker is
    alive, and read the log."""
    MODEL_CHANGING = "model_changing", "good"
    """Another version has begun to serve, and the step between the two is fading out. Wait."""
    PINNED = "pinned", "good"
    """Someone has pinned this version, so lab results do not correct it. Use `nowlab models unpin`
    when the cause has passed."""
    RESULTS_CHANGED = "results_changed", "uncertain"
    """Results or readings that the serving version learned from were corrected, removed or
    excluded. An adaptive sensor retrains by itself. Approve the shadow of a held one, and unpin a
    pinned one."""
    NO_TARGET = "no_target", "bad"
    """The sensor only diagnoses faults. Call `/diagnose`, or give it a `target`."""
    REJECTED = "rejected", "bad"
    """This item of a batch request was refused. Read the cause under `rejected` in the answer."""

    # The sender's clock
    CLOCK_AHEAD = "clock_ahead", "uncertain"
    """The sample is stamped ahead of the server's clock. Synchronise the clocks, and check the time
    zone of times that have no offset."""
    CLOCK_CONFLICT = "clock_conflict", "uncertain"
    """Other readings have come for this time before. Check whether the sender's clock is stuck or
    was set back. Send trials with `"store": false`."""
    CLOCK_SET_BACK = "clock_set_back", "uncertain"
    """The sample came after newer ones, for a time at which none was missing. Put the sender's
    clock right, and remove the samples that it misdated."""

    # Fault diagnosis
    FAULT = "fault", "uncertain"
    """The sensor's classifier sees a known fault. Check the plant, beginning with the tags that are
    named. If the alarm is false, label that time `normal`."""
    UNKNOWN_STATE = "unknown_state", "uncertain"
    """The classifier sees a state that it does not know. Check the plant, and label that time as
    `normal` or as a new fault."""
    NOT_DIAGNOSED = "not_diagnosed", "uncertain"
    """The classifier gave no verdict. Call `/diagnose` with the same sample for the cause."""
    FEW_LABELS = "few_labels", "uncertain"
    """Much of the history fits none of the classifier's labels. Label `normal` at more operating
    points."""

    # Transfer
    LEVEL_UNVERIFIED = "level_unverified", "uncertain"
    """A transferred model has had no lab result in its new mode. Draw a lab sample."""
    FEW_RESULTS = "few_results", "uncertain"
    """A transferred model has had only one or two lab results in its new mode. Draw more lab
    samples."""
    GRAPH_SPLIT = "graph_split", "uncertain"
    """No sample of the new mode resembles the source of the transfer. Draw lab samples before you
    rely on it, or choose a closer source."""

    # Batches
    NO_BATCH = "no_batch", "bad"
    """A batch sensor got a sample with no batch id. Send `batch` with each sample."""
    BATCH_INCOMPLETE = "batch_incomplete", "uncertain"
    """The batch is still young, so the rest of it is forecast. Take the value as a forecast until
    the batch nears its end."""
    BATCH_TOO_LONG = "batch_too_long", "uncertain"
    """The batch is far longer than any before, and its start is out of view. Check that the batch
    id changes between batches."""

    # Connectors' outputs
    NO_SENSOR = "no_sensor", "bad"
    """The sensor that a connector is to write does not exist. Correct its name in the connectors'
    file, or make the sensor."""
    STOPPED = "stopped", "bad"
    """The connector has stopped or is offline. Read its last error in `nowlab connectors list`, and
    start it again."""
    DATABASE_AWAY = "database_away", "bad"
    """The database is unavailable or takes no writes. Check the database and its disk. nowlab
    recovers by itself."""


def status_of(reasons: Iterable[Reason]) -> Status:
    """Returns the worst severity among the reasons, or "good" if there are none."""
    return max((reason.severity for reason in reasons), key=STATUSES.index, default="good")


def duration(seconds: float) -> str:
    """Returns a time span as text for a message, such as "90 s" or "2.5 h"."""
    for unit, size in (("years", 365.25 * 86400), ("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"
