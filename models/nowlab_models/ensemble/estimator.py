"""The path from a sample's inputs to an estimate with its interval and reasons, for any model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import isfinite, sqrt

import numpy as np
from scipy.special import ndtri

from nowlab_models.answers import Estimate, Explanation, Outlook
from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.status import StatusChecker
from nowlab_models.lab_evidence.evidence import LabEvidence
from nowlab_models.preprocessing import future
from nowlab_models.preprocessing.preprocessor import LaggedInputs
from nowlab_models.reasons import Code, Reason

MODEL_FAILED = Code.MODEL_FAILED.reason("The model gave no estimate.")
BEYOND_LIMITS = Code.BEYOND_LIMITS.reason(
    "The whole interval lay outside the target's limits, and was moved to them."
)


@dataclass(frozen=True)
class RawEstimate:
    """What a model itself knows of one estimate."""

    value: float
    bias: float
    gp_std: float
    reasons: list[Reason]
    explanation: Explanation | None = None
    member_std: float = 0.0
    gain_variance: float = 0.0  # it widens the interval, and has a reason of its own
    # Composites hide the errors of the moment: by this ratio, or by at least this variance.
    spot_ratio: float = 1.0
    timing_variance: float = 0.0


@dataclass(frozen=True)
class EstimatePath(ABC):
    """Turns a model's raw number into an estimate with an interval and reasons, for one method."""

    checker: StatusChecker
    evidence: LabEvidence

    @abstractmethod
    def value(self, scores: Floats, time: float) -> float:
        """Returns the model's value at `time` for z-scores (lags, tags), with no interval."""

    @abstractmethod
    def draft(self, lagged: LaggedInputs, explain: bool) -> RawEstimate:
        """Returns the model's raw value and bias, with its uncertainties and its own reasons.

        The value is not finite if the model failed.
        """

    def estimate(self, lagged: LaggedInputs, explain: bool = False) -> Estimate:
        """Returns one sample's estimate, with its interval and reasons, within the limits."""
        return self._estimate(lagged, lagged, explain)

    def heading(self, lagged: LaggedInputs) -> float:
        """Returns where the value settles if the inputs stand still: every lag reads as now."""
        return self.value(np.tile(lagged.scores[0], (len(lagged.scores), 1)), lagged.time)

    def what_if(self, lagged: LaggedInputs, changes: Floats) -> Outlook:
        """Returns the estimate's course with and without steps in the inputs, and where it settles.

        `changes` (tags,) are in engineering units. Every value is asked for at the present time, so
        the bias is the present one throughout. A step in throughput changes how fast delays pass.
        """
        if (now := self.estimate(lagged)).value is None:
            return Outlook((), (), (), now)
        preprocessor = self.checker.inputs.preprocessor
        before, after = (future.pace(preprocessor, lagged, one) for one in (0 * changes, changes))
        moments = future.moments(preprocessor.grid) / min(before, after)

        def response(steps: Floats, pace: float) -> tuple[float, ...]:
            """Returns the estimate at a series of times after the inputs move by `steps`.

            The times are `moments`, in seconds. `pace` is how many times faster than usual the
            delays pass.
            """
            inputs = (future.stepped(preprocessor, lagged, steps, one) for one in moments * pace)
            return tuple(self.value(one.scores, lagged.time) for one in inputs)

        settled = self._estimate(lagged, future.stepped(preprocessor, lagged, changes, np.inf))
        values, unchanged = response(changes, after), response(0 * changes, before)
        return Outlook(tuple(moments.tolist()), values, unchanged, settled)

    def _estimate(
        self, measured: LaggedInputs, lagged: LaggedInputs, explain: bool = False
    ) -> Estimate:
        """Returns the estimate with its interval and reasons, clipped to the target's limits.

        The value is computed from `lagged`, and the readings are checked on `measured`. They are
        the same inputs, except in a what-if, where `lagged` has the steps applied.
        """
        inputs, interval = self.checker.inputs, self.evidence.interval
        if refusal := inputs.refusal(measured):
            return Estimate(None, None, None, refusal)
        draft = self.draft(lagged, explain)
        if not isfinite((value := draft.value) + draft.gp_std):
            return Estimate(None, None, None, (MODEL_FAILED, *draft.reasons))
        std = interval.variance_function.std(value, draft.gp_std, draft.member_std)
        std = sqrt(std**2 + inputs.added_variance(measured))
        reasons = self.checker.reasons(measured, self.evidence, std) + draft.reasons
        if lagged is not measured:
            made_up = inputs.extrapolation(lagged, self.evidence.usual.half_width)
            reasons += [one for one in made_up if one not in reasons]
        half = interval.factor * sqrt(std**2 + draft.gain_variance)
        if timing := draft.timing_variance:
            timing *= float(ndtri(0.5 + inputs.spec.coverage / 2)) ** 2
        half = max(half * draft.spot_ratio, sqrt(half**2 + timing))
        low, high = inputs.spec.target.low, inputs.spec.target.high
        if value + half < low or value - half > high:
            reasons.append(BEYOND_LIMITS)
        served, parts = min(max(value, low), high), (value - draft.bias, draft.bias)
        ends = max(served - half, low), min(served + half, high)
        return Estimate(served, *ends, tuple(reasons), draft.explanation, *parts)
