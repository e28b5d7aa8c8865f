"""An estimate is: ask the members, combine them, then add the interval and the reasons."""

from dataclasses import dataclass, replace
from math import isfinite, sqrt

import numpy as np
from scipy.special import ndtri

from nowlab_models.answers import Estimate, Outlook
from nowlab_models.core.arrays import Floats
from nowlab_models.data import SensorSpec
from nowlab_models.ensemble import explanation
from nowlab_models.ensemble.combination import Combination
from nowlab_models.ensemble.gain_checks import GainChecker
from nowlab_models.ensemble.holding import Hold
from nowlab_models.ensemble.member import Query
from nowlab_models.ensemble.output import EnsembleOutput, output_for, unbiased
from nowlab_models.ensemble.state import EnsembleState
from nowlab_models.ensemble.status import BEYOND_LIMITS, StatusChecker
from nowlab_models.preprocessing import future
from nowlab_models.preprocessing.preprocessor import LaggedInputs
from nowlab_models.reasons import Code, Reason

MODEL_FAILED = Code.MODEL_FAILED.reason("The model gave no estimate.")


@dataclass(frozen=True)
class MethodEstimator:
    """One served method. A held one is asked as of its last lab sample, so that it never ages."""

    state: EnsembleState
    method: str
    combination: Combination
    status_checker: StatusChecker
    gain_checker: GainChecker
    held: Hold | None

    @property
    def _spec(self) -> SensorSpec:
        return self.state.tuning.preprocessor.spec

    def estimate(self, lagged: LaggedInputs, explain: bool = False) -> Estimate:
        return self._estimate(lagged, lagged, explain)

    def heading(self, lagged: LaggedInputs) -> float:
        still = np.tile(lagged.scores[0], (len(lagged.scores), 1))
        return self._output(still, lagged.time).value

    def what_if(self, lagged: LaggedInputs, changes: Floats) -> Outlook:
        """The clock stands still, so the bias is the present one throughout."""
        if (now := self.estimate(lagged)).value is None:
            return Outlook((), (), (), now)
        preprocessor = self.state.tuning.preprocessor
        moments = future.moments(preprocessor.grid)

        def response(steps: Floats) -> tuple[float, ...]:
            inputs = (future.stepped(preprocessor, lagged, steps, after) for after in moments)
            return tuple(self._output(one.scores, lagged.time).value for one in inputs)

        settled = self._estimate(lagged, future.stepped(preprocessor, lagged, changes, np.inf))
        return Outlook(tuple(moments.tolist()), response(changes), response(0 * changes), settled)

    def bias(self, time: float) -> float:
        """With every input at its mean."""
        preprocessor = self.state.tuning.preprocessor
        output = self._output(np.zeros((len(preprocessor.grid.lags), len(self._spec.inputs))), time)
        return self._bias(output)

    def _output(self, scores: Floats, time: float) -> EnsembleOutput:
        if self.held is None:
            return output_for(self.state, self.combination, scores, time)
        output = output_for(self.state, self.combination, scores, self.state.last_drawn)
        moved = self.held.biases[self.method] - self.held.starts[self.method]
        return replace(output, value=output.value + moved)

    def _bias(self, output: EnsembleOutput) -> float:
        if self.held is None:
            return output.value - unbiased(self.state, self.combination, output)
        return self.held.biases[self.method]

    def _gp_std(self, query: Query, time: float) -> float:
        if self.held is not None:
            age = abs(time - self.status_checker.routine.latest_lab)
            query = Query(query.features, self.state.last_drawn + age)
        return self.state.variance_model.std(query)

    def _estimate(
        self, measured: LaggedInputs, lagged: LaggedInputs, explain: bool = False
    ) -> Estimate:
        """`lagged` are the `measured` inputs, or those that a what-if has made of them."""
        checker, interval, time = self.status_checker, self.combination.interval, lagged.time
        if refusal := checker.inputs.refusal(measured):
            return Estimate(None, None, None, refusal)
        output = self._output(lagged.scores, time)
        value, gp_std, usual = (
            output.value,
            self._gp_std(output.query, time),
            interval.usual_half_width,
        )
        reasons = self._failed_members(output)
        if not isfinite(value + gp_std):
            return Estimate(None, None, None, (MODEL_FAILED, *reasons))
        gain_variance, doubts = self.gain_checker.check(lagged, output.responses, usual)
        std = interval.variance_function.std(value, gp_std, output.member_std)
        std = sqrt(std**2 + checker.inputs.added_variance(measured))
        reasons += checker.reasons(measured, gp_std, usual) + doubts
        reasons += checker.method_reasons(measured, self.combination, std)
        if lagged is not measured:
            reasons += [
                one for one in checker.inputs.extrapolation(lagged, usual) if one not in reasons
            ]
        half = interval.factor * sqrt(std**2 + gain_variance)
        if timing := self.state.tuning.gain_model.timing_variance:
            timing *= float(ndtri(0.5 + self._spec.coverage / 2)) ** 2
        half = max(half * self.combination.spot_ratio, sqrt(half**2 + timing))
        if self.held is not None:
            reasons += self.held.reasons
        low, high = self._spec.target.low, self._spec.target.high
        if value + half < low or value - half > high:
            reasons.append(BEYOND_LIMITS)
        why, bias = None, self._bias(output)
        if explain:
            why = explanation.explain(self._spec, self.state, self.combination, output, value)
        served = min(max(value, low), high)
        lower, upper = max(served - half, low), min(served + half, high)
        return Estimate(served, lower, upper, tuple(reasons), why, value - bias, bias)

    def _failed_members(self, output: EnsembleOutput) -> list[Reason]:
        return [
            Code.MEMBER_FAILED.reason(f"The member {name} gave no estimate and is left out.")
            for name in self.combination.weights
            if name not in output.predictions
        ]
