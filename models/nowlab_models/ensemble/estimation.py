"""An ensemble's estimate: it asks the members, combines them, and adds what the gains say."""

from dataclasses import dataclass, replace
from math import isfinite

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble import explanation
from nowlab_models.ensemble.combination import Combination
from nowlab_models.ensemble.estimator import EstimatePath, RawEstimate
from nowlab_models.ensemble.gain_checks import GainChecker
from nowlab_models.ensemble.member import Query
from nowlab_models.ensemble.output import EnsembleOutput, output_for, unbiased
from nowlab_models.ensemble.state import EnsembleState
from nowlab_models.ensemble.unlearned import Hold
from nowlab_models.preprocessing.preprocessor import LaggedInputs
from nowlab_models.reasons import Code

WORTH_SAMPLING = 1.3  # times the GP's usual standard deviation
SAMPLE_NOW = Code.SAMPLE_NOW.reason(
    "Few lab results resemble this; a sample now would teach the most."
)


@dataclass(frozen=True)
class MethodEstimator(EstimatePath):
    """Makes the estimates of one served method.

    `held` is set for a held version, whose gains stay while lab results move its bias. Its members
    are asked as of the last lab sample that they learned, so that they do not age.
    """

    state: EnsembleState
    method: str
    combination: Combination
    gain_checker: GainChecker
    held: Hold | None

    def value(self, scores: Floats, time: float) -> float:
        """Returns the method's value at `time` for z-scores (lags, tags), with no interval."""
        return self._output(scores, time).value

    def draft(self, lagged: LaggedInputs, explain: bool) -> RawEstimate:
        """Returns the method's raw value and bias, with its uncertainties and the model's reasons.

        The reasons report a failed member, a bias set by hand, a doubtful gain, or a good moment to
        sample. With `explain`, each tag's contribution is included.
        """
        state, combination, held = self.state, self.combination, self.held
        output = self._output(lagged.scores, lagged.time)
        reasons = [
            Code.MEMBER_FAILED.reason(f"The member {name} gave no estimate and is left out.")
            for name in combination.weights
            if name not in output.predictions
        ]
        if not isfinite(value := output.value):
            return RawEstimate(value, value, value, reasons)
        query, why = output.query, None
        if held is not None:
            age = abs(lagged.time - self.checker.routine.latest)
            query = Query(query.features, state.last_drawn + age)
            reasons += held.reasons
        gp_std, usual = state.variance_model.std(query), self.evidence.usual.half_width
        gain_variance, doubts = self.gain_checker.check(lagged, output.responses, usual)
        reasons += doubts + [SAMPLE_NOW] * bool(gp_std > WORTH_SAMPLING * state.usual_gp_std)
        if explain:
            why = explanation.explain(self.checker.inputs.spec, state, combination, output, value)
        for_composites = combination.spot_ratio, state.tuning.gain_model.timing_variance
        bias = self._bias(output)
        return RawEstimate(
            value, bias, gp_std, reasons, why, output.member_std, gain_variance, *for_composites
        )

    def bias(self, time: float) -> float:
        """Returns the lab's correction to the value at `time`, with every input at its mean."""
        preprocessor = self.state.tuning.preprocessor
        shape = len(preprocessor.grid.lags), len(preprocessor.spec.inputs)
        return self._bias(self._output(np.zeros(shape), time))

    def _output(self, scores: Floats, time: float) -> EnsembleOutput:
        """Returns the members' combined output at `time`, for z-scores (lags, tags).

        A held (fixed-gain) version is evaluated at the time of the last result that it learned, and
        the change in its bias since training is added.
        """
        if self.held is None:
            return output_for(self.state, self.combination, scores, time)
        output = output_for(self.state, self.combination, scores, self.state.last_drawn)
        return replace(output, value=output.value + self.held.moved[self.method])

    def _bias(self, output: EnsembleOutput) -> float:
        """Returns the part of the output's value that is the lab's correction."""
        if self.held is None:
            return output.value - unbiased(self.state, self.combination, output)
        return self.held.starts[self.method] + self.held.moved[self.method]
