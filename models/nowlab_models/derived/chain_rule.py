"""Carries a step in a measured tag through the formulas that read it."""

from dataclasses import replace

import numpy as np

from nowlab_models.answers import Gain
from nowlab_models.contract import NotApplicableError
from nowlab_models.core.arrays import Floats
from nowlab_models.data import CalculatedTag, SensorSpec, operands
from nowlab_models.derived.derivation import Derivation
from nowlab_models.derived.formulas import evaluate
from nowlab_models.derived.operands import OperandChecker


def plain_steps(derivation: Derivation, row: Floats, changes: Floats) -> Floats:
    """Converts a what-if's steps in the sensor's tags into steps in the inner model's inputs.

    `changes` has a step for each of `spec.steppable`, from the measured `row`. A calculated input
    moves by its own step, and by as much as its formula does when the tags that it reads are
    stepped. Raises NotApplicableError if a formula then gives no number.
    """
    spec = derivation.spec
    steps = dict(zip(spec.steppable, changes.tolist(), strict=True))
    pairs = {
        name: reading + np.array([0.0, steps.get(name, 0.0)])
        for name, reading in derivation.readings(row[None]).items()
    }
    for tag in spec.inputs:
        if isinstance(tag, CalculatedTag) and any(map(steps.get, operands(tag.formula))):
            before, after = evaluate(tag.formula, pairs).tolist()
            if np.isnan(after - before):
                raise NotApplicableError(f"{tag.name} cannot be calculated for this step.")
            steps[tag.name] += after - before
    return np.array([steps.get(name, 0.0) for name in derivation.origins])


def total_gains(spec: SensorSpec, checker: OperandChecker | None, plain: list[Gain]) -> list[Gain]:
    """Returns each input's total gain: its direct gain plus its effects through formulas.

    `plain` are the inner model's gains, which treat a calculated input as independent of the tags
    that it reads. The chain rule takes a formula's slope with its other tags at their usual values.
    """
    gains = {one.tag: one for one in plain}
    if checker is None:
        return plain
    centres = dict(zip(checker.names, checker.preprocessor.profile.centre.tolist(), strict=True))
    for tag in spec.inputs:
        if not isinstance(tag, CalculatedTag):
            continue
        names = operands(tag.formula)
        for own in (gains[name] for name in names if name in gains and gains[name].step):
            ends = {name: np.full(2, centres.get(name, np.nan)) for name in names}
            ends[own.tag] = own.operating_point + np.array([-own.step, own.step])
            slope = float(np.diff(evaluate(tag.formula, ends))[0] / 2 / own.step)
            gains[own.tag] = _with_path(own, gains[tag.name], slope)
    return list(gains.values())


def _with_path(own: Gain, through: Gain, slope: float) -> Gain:
    """Returns an input's gain plus its indirect effect: `own` + `slope` * `through`.

    `through` is a calculated input's gain, and `slope` is its formula's derivative by the input.
    Interval ends are added, which is wide enough for any correlation. If only `through` is
    unidentified, the sum is reported as collinear with the calculated input.
    """
    if np.isnan(slope):  # the formula has no one slope, as when it chooses by a category
        return replace(own, interval=None, unidentified="not_examined", step_test=None)

    def added(
        one: tuple[float, float] | None, other: tuple[float, float] | None
    ) -> tuple[float, float] | None:
        """Returns the interval `one` plus `slope` times `other`, or None if either is None."""
        if one is None or other is None:
            return None
        low, high = sorted(slope * end for end in other)
        return one[0] + low, one[1] + high

    data = own.data_gain, through.data_gain
    shown = [one.unidentified for one in (own, through) if one.unidentified != "no_effect"]
    open_path = own.unidentified in (None, "no_effect") and any(shown)
    return replace(
        own,
        gain=own.gain + slope * through.gain,
        spread=added(own.spread, through.spread),
        interval=added(own.interval, through.interval),
        data_gain=None if data[0] is None or data[1] is None else data[0] + slope * data[1],
        unidentified="collinear" if open_path else next(iter(shown), "no_effect"),
        partner=through.tag if open_path else own.partner,
    )
