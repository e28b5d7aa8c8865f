"""Warns where uncertain or contradicted gains make an estimate doubtful."""

from dataclasses import dataclass
from math import sqrt

from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.core.metrics import NORMAL_Q90
from nowlab_models.ensemble.state import EnsembleState
from nowlab_models.gains.risk import GainRisk
from nowlab_models.preprocessing.preprocessor import LaggedInputs
from nowlab_models.reasons import Code, Reason

# Chosen on the replay cases and the control benchmark. status.md states them for users.
UNUSUAL_MOVE = 1.5  # times the move from the last lab samples that one in twenty exceeds
UNDELAYED = 0.7  # the weight of a move that has yet to pass a delay which is itself in doubt
HIDDEN_ERROR = 0.6  # half-widths: what doubt about a handle's gain may add after such a move
COLLINEAR_ERROR = 1.5  # the same for other gains, whose doubt the interval measures well


@dataclass(frozen=True)
class GainChecker:
    """Warns when an input whose gain the history does not show makes an unusual move."""

    names: tuple[str, ...]  # of the examined inputs
    tags: Ints
    risk: GainRisk
    controlled: bool  # a handle's gain is unknown, and so its delay is too
    remarks: tuple[Reason, ...]

    @classmethod
    def of(cls, state: EnsembleState) -> "GainChecker":
        """Builds the checker, with a remark for each declared bound that the data contradict."""
        model, fit = state.tuning.gain_model, state.gain_fit
        preprocessor = state.tuning.preprocessor
        names = tuple(preprocessor.spec.inputs[tag].name for tag in model.tags)
        bounded = {
            tag.name
            for tag, own in zip(preprocessor.spec.inputs, preprocessor.bounded, strict=True)
            if own
        }
        remarks = tuple(
            Code.BOUND_CONTRADICTED.reason(
                f"The data put the gain of {name} at {one.gain / scale:.3g} "
                f"± {one.half_width / scale:.2g}, outside its bounds. The bounds hold.",
                tag=name,
            )
            for name, scale, one in zip(
                names, preprocessor.profile.scale[model.tags], fit.findings, strict=True
            )
            if one.contradicts_bound and name in bounded
        )
        return cls(names, model.tags, fit.risk, fit.controlled, remarks)

    def check(
        self, lagged: LaggedInputs, responses: Floats, half_width: float
    ) -> tuple[float, list[Reason]]:
        """Returns the variance that unknown gains add to an estimate, and the reasons to report.

        `responses` are the gain model's inputs after their delays. GAIN_UNKNOWN is reported if
        those inputs have moved unusually far since the last lab samples, and the error that could
        follow is large beside the usual `half_width`. Remarks on contradicted bounds are always
        included.
        """
        risk, inputs = self.risk, responses
        if self.controlled:
            present = risk.reference + UNDELAYED * (lagged.scores[0, self.tags] - risk.reference)
            inputs = max(responses, present, key=risk.variance)
        variance, found = risk.variance(inputs), list(self.remarks)
        error = NORMAL_Q90 * sqrt(variance)
        tolerated = half_width * (HIDDEN_ERROR if self.controlled else COLLINEAR_ERROR)
        if variance > UNUSUAL_MOVE**2 * risk.usual and error > tolerated:
            name = self.names[risk.culprit(inputs)]
            message = (
                f"{name} has left its usual pattern, and the history does not show its gain. "
                f"That could put the estimate off by {error:.3g}."
            )
            found.append(Code.GAIN_UNKNOWN.reason(message, tag=name))
        return risk.excess(inputs), found
