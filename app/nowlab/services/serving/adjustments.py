"""Makes the answer: applies a list of adjustments to a model's estimate, within the limits."""

import math
from dataclasses import dataclass, replace
from typing import Any

from nowlab.services.sensor import SensorLayout
from nowlab_models.answers import Adjustment, Diagnosis, Estimate
from nowlab_models.data import Tag
from nowlab_models.reasons import Code, Reason

UNSOUND_READING = {
    Code.MISSING,
    Code.STALE,
    Code.FROZEN,
    Code.SPIKE,
    Code.OUT_OF_RANGE,
    Code.NO_HISTORY,
}

MODEL_FAILED = Code.MODEL_FAILED.reason("The model failed on this sample; see the server's log.")


@dataclass(frozen=True)
class Draft:
    """A model's estimate for one sample, with all that the service adds to it, in order."""

    estimate: Estimate
    adjustments: tuple[Adjustment, ...] = ()
    verdict: Diagnosis | None = None

    @property
    def smoothing(self) -> float:
        """Returns the sum of the shifts that only hide a change of model."""
        return sum(one.shift for one in self.adjustments if one.kind == "smoothing")

    def moved(self, number: float, target: Tag) -> float:
        """Returns `number` plus the adjustments' shifts, clipped to the target's limits.

        Bias shifts are added before a first clipping, and the other shifts after it.
        """
        bias = sum(one.shift for one in self.adjustments if one.kind == "bias")
        rest = sum(one.shift for one in self.adjustments if one.kind != "bias")
        return _within(_within(number + bias, target) + rest, target)

    def finished(self, layout: SensorLayout) -> Estimate:
        """Returns the estimate to serve, with every adjustment's shift, widening and reasons.

        If any number is missing or not finite, the estimate is bad and has no numbers.
        """
        found, reasons = self.estimate, self._reasons(layout)
        if self.adjustments or found.heading is not None:
            found = self._with_numbers(layout.target)
        numbers: tuple[Any, ...] = found.value, found.lower, found.upper, found.heading or 0.0
        if None in numbers or not all(map(math.isfinite, numbers)):
            explained = found.status == "bad"
            return Estimate(None, None, None, reasons if explained else (*reasons, MODEL_FAILED))
        return found if reasons is found.reasons else replace(found, reasons=reasons)

    def _reasons(self, layout: SensorLayout) -> tuple[Reason, ...]:
        """Returns the model's reasons and the adjustments', without the overruled ones.

        A remark about a critical input's reading becomes `uncertain`.
        """
        reasons = self.estimate.reasons
        for one in self.adjustments:
            reasons = (*(own for own in reasons if own.code != one.overrules), *one.reasons)
        return tuple(_if_critical(layout, one) for one in reasons) if layout.critical else reasons

    def _with_numbers(self, target: Tag) -> Estimate:
        """Returns the estimate with all shifts and widenings, clipped to the target's limits."""
        found, why = self.estimate, self.estimate.explanation
        if found.value is None or found.lower is None or found.upper is None:
            return found
        if not math.isfinite(found.value + found.lower + found.upper + (found.heading or 0.0)):
            return found  # the limits must not pass it off as a number
        # A side that a limit has cut is as long as the other once the value moves away.
        below = found.value - found.lower if found.lower > target.low else found.half_width
        above = found.upper - found.value if found.upper < target.high else found.half_width
        scale = math.prod(one.scale for one in self.adjustments)
        below = scale * below + sum(one.below for one in self.adjustments)
        above = scale * above + sum(one.above for one in self.adjustments)
        shift = sum(one.shift for one in self.adjustments)
        value = self.moved(found.before_limits, target)
        return replace(
            found,
            value=value,
            lower=_within(value - below, target),
            upper=_within(value + above, target),
            bias=None if found.bias is None else found.bias + shift,
            heading=None if found.heading is None else self.moved(found.heading, target),
            explanation=why
            and replace(why, lab_correction=why.lab_correction + shift - self.smoothing),
        )


def _within(number: float, target: Tag) -> float:
    """Clips a number to the target's limits."""
    return min(max(number, target.low), target.high)


def _if_critical(layout: SensorLayout, reason: Reason) -> Reason:
    """Returns the reason, made `uncertain` if it is a remark about a critical input's reading."""
    if reason.severity != "good" or reason.tag is None or reason.code not in UNSOUND_READING:
        return reason
    if layout.present_key(reason.tag) not in layout.critical:
        return reason
    return replace(reason, severity="uncertain", message=f"{reason.message} It is critical.")
