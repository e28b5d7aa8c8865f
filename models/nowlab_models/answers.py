"""What a model returns: estimates, diagnoses, explanations and its own summary."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import hypot, nan
from statistics import NormalDist
from typing import Any, Literal

from nowlab_models.core.arrays import Floats
from nowlab_models.data import SensorSpec
from nowlab_models.reasons import Reason, Status, status_of


@dataclass(frozen=True)
class Explanation:
    """baseline + sum(contributions) + lab_correction is the estimate, before limits."""

    baseline: float
    contributions: Mapping[str, float]
    lab_correction: float
    members: Mapping[str, float]  # weights that sum to 1
    similar: tuple[tuple[float, float], ...]  # (drawn time, lab value), nearest first


@dataclass(frozen=True)
class Estimate:
    """A value with its interval. All three are finite, or all are None and a reason is "bad"."""

    value: float | None
    lower: float | None
    upper: float | None
    reasons: tuple[Reason, ...] = ()
    explanation: Explanation | None = None
    unbiased: float | None = None  # unbiased + bias is the value, before limits
    bias: float | None = None
    heading: float | None = None  # where it settles if the inputs stand still, if that was asked
    spec_limits: tuple[float, float] | None = None  # of the grade that is running

    @property
    def status(self) -> Status:
        """Returns the worst severity among the reasons, or "good" if there are none."""
        return status_of(self.reasons)

    @property
    def before_limits(self) -> float:
        """Returns the value before the target's limits clipped it, or NaN if there is no value.

        The value counts as clipped if it lies on an end of the interval.
        """
        if self.value in (self.lower, self.upper) and self.bias is not None:
            return (self.unbiased or 0.0) + self.bias
        return nan if self.value is None else self.value

    @property
    def half_width(self) -> float:
        """Returns the larger distance from the value to an interval end, or 0 with no value.

        The two distances may differ, since a limit of the target can cut the interval short.
        """
        if self.value is None or self.lower is None or self.upper is None:
            return 0.0
        return max(self.value - self.lower, self.upper - self.value)

    def widened(self, std: float, spec: SensorSpec) -> "Estimate":
        """Returns a copy whose interval also covers an independent error.

        `std` is that error's standard deviation. The interval stays within the target's limits.
        """
        if not std or self.value is None or self.lower is None or self.upper is None:
            return self
        extra = NormalDist().inv_cdf(0.5 + spec.coverage / 2) * std
        lower = max(self.value - hypot(self.value - self.lower, extra), spec.target.low)
        upper = min(self.value + hypot(self.upper - self.value, extra), spec.target.high)
        return replace(self, lower=lower, upper=upper)


@dataclass(frozen=True)
class Adjustment:
    """One thing that serving adds to a model's estimate."""

    reasons: tuple[Reason, ...] = ()
    shift: float = 0.0  # of the value, and of the interval with it
    below: float = 0.0  # how much further the interval must reach
    above: float = 0.0
    scale: float = 1.0  # of the model's own interval
    # A bias acts before the target's limits, as the model's does, and the others on what is left.
    kind: Literal["bias", "correction", "smoothing"] = "correction"
    overrules: str | None = None  # the code of the model's reasons that no longer count


@dataclass(frozen=True)
class Diagnosis:
    fault: str  # a class name, or "unknown"
    probabilities: Mapping[str, float]
    tags: tuple[tuple[str, float, float], ...]  # (tag, contribution, z-score), strongest first
    reasons: tuple[Reason, ...] = ()


Unidentified = Literal[
    "feedback",
    "tied_to_feedback",
    "collinear",
    "constant",
    "few_results",
    "no_effect",
    "disputed",
    "not_examined",
]
UNDER_CONTROL = "feedback", "tied_to_feedback"


@dataclass(frozen=True)
class StepTest:
    """A plant test: move one input in turn `step` above and below its usual value, and sample."""

    step: float
    hold: float  # seconds from one move to the next
    moves: int


@dataclass(frozen=True)
class Gain:
    """How far the estimate settles for each unit of one input, with all others at their means."""

    tag: str
    gain: float  # from `operating_point - step` to `operating_point + step`
    operating_point: float
    step: float
    spread: tuple[float, float] | None  # the least and the most over operating points
    interval: tuple[float, float] | None = None  # 90%, within the bounds; none under control
    data_gain: float | None = None  # what the data alone say
    unidentified: Unidentified | None = "not_examined"  # why they cannot tell it
    partner: str | None = None  # the input that it is confounded with most
    contradicts_bound: bool = False
    dead_time: float | None = None  # seconds
    lag: float | None = None
    step_test: StepTest | None = None


@dataclass(frozen=True)
class Outlook:
    """Where the estimate goes if the inputs are stepped now, and then stand still."""

    moments: tuple[float, ...]  # seconds from now; at the last it has settled
    values: tuple[float, ...]  # before the target's limits
    unchanged: tuple[float, ...]  # with no step
    settled: Estimate


@dataclass(frozen=True)
class Term:
    """gain x (the weighted sum of past readings, each within `limits`, - operating_point)."""

    tag: str
    gain: float
    operating_point: float
    limits: tuple[float, float]
    dead_time: float
    lag: float
    weights: Mapping[int, float]  # by how many samples ago; they are that dead time and lag


@dataclass(frozen=True)
class Equation:
    """The estimate is constant + the terms + bias, for samples `period` seconds apart."""

    constant: float
    bias: float
    period: float
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class UsualScan:
    """What a model knows of a spectrum, with one entry for each channel."""

    low: Floats  # nine scans in ten lie between this and `high`
    high: Floats
    influence: Floats  # how far the estimate moves when the channel does, by the size of its noise


@dataclass(frozen=True)
class PseudoLabel:
    """A value that help-training gave to a sample which has no lab result."""

    time: float
    value: float
    round: int
    confidence: float
    kept: bool  # False once real lab results showed that it does harm


@dataclass(frozen=True)
class TagInsight:
    tag: str
    importance: float  # shares sum to 1
    dead_time: float | None = None  # seconds
    lag: float | None = None  # seconds


@dataclass(frozen=True)
class HelpTraining:
    """What help-training has done for a method since it was last tuned."""

    updates: int  # one at the tuning, and one for each lab result since
    made: int  # pseudo-labels, in all those updates
    kept: int  # those of the last update that passed both filters
    gain: float  # the share of the RMSE on recent results that they take off; below 0 they harm


@dataclass(frozen=True)
class MethodSummary:
    """One method that a model can answer for. Mappings hold plain JSON values."""

    params: Mapping[str, Any]
    metrics: Mapping[str, Any]
    pseudo_labels: tuple[PseudoLabel, ...] = ()
    rows: int | None = None  # labeled ones that it draws on, if not all of the model's `labels`
    help_training: HelpTraining | None = None


@dataclass(frozen=True)
class ModelSummary:
    """What the registry records about a model, so that nobody must load it to look."""

    methods: Mapping[str, MethodSummary]  # the model's own method, and members served by name
    labels: int  # labels that it learned from
    trained_range: tuple[float, float]  # first and last sample time that it depends on
    tags: tuple[TagInsight, ...] = ()  # most important first
    insights: Mapping[str, Any] = field(default_factory=dict)  # plain JSON values
    # Stretches of samples most worth an operator's label: (start, end, why).
    suggestions: tuple[tuple[float, float, str], ...] = ()
