"""A trained ensemble's gains as an engineer reviews them, and its equation if it has one."""

from dataclasses import replace

import numpy as np

from nowlab_models.answers import UNDER_CONTROL, Equation, Gain, StepTest, Term
from nowlab_models.contract import NotApplicableError
from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.metrics import correlations
from nowlab_models.data import Tag
from nowlab_models.ensemble.combination import Combination
from nowlab_models.ensemble.output import settled_output
from nowlab_models.ensemble.state import EnsembleState
from nowlab_models.gains.feedback import duplicates
from nowlab_models.gains.findings import Finding
from nowlab_models.gains.probing import probe_gains
from nowlab_models.preprocessing.responses import Delay

CLEAR_EFFECT = 2.0  # half-widths; noise seldom gets so far from 0, even at its best delay
SHAPE_ERROR = 0.06  # of a gain: what a delay of a slightly wrong shape costs, even with no noise
INSEPARABLE = 0.999  # a correlation; the two are one signal, and no step moves just one


def report_gains(state: EnsembleState, combination: Combination) -> list[Gain]:
    """Returns each input's steady-state gain, with its interval, delay and identifiability.

    The served gain is measured by stepping the ensemble's inputs. The interval is that of the
    linear gain model, stretched to cover the served gain too: where the two differ, either may be
    right. A gain that feedback hides gets no interval, since that interval would be unreliable.
    """
    tuning, rows = state.tuning, state.library[state.library.trusted]
    spec, examined = tuning.preprocessor.spec, tuning.dynamics.examined
    gains = probe_gains(
        tuning.preprocessor,
        lambda scores: settled_output(state, combination, scores).value,
        state.present_scores(rows),
        examined.tags,
    )
    findings, tests = state.gain_fit.findings, _testable(state)
    for place, (tag, found) in enumerate(zip(examined.tags, findings, strict=True)):
        gain, scale = gains[tag], gains[tag].step
        centres, half = (gain.gain, found.gain / scale), found.half_width / scale
        reach = np.hypot(half, SHAPE_ERROR * centres[1])
        ends = np.clip([min(centres) - reach, max(centres) + reach], *spec.declarations[tag].gain)
        why = found.unidentified
        if why is None and not tuning.dynamics.mask.hidden[tag]:
            why = "disputed" if abs(gain.gain - centres[1]) > half + found.enough / scale else None
        test = found.step_test if tests[place] else None
        gains[tag] = replace(
            gain,
            interval=None if why in UNDER_CONTROL else (float(ends[0]), float(ends[1])),
            data_gain=centres[1],
            unidentified=why or (None if _has_effect(found) else "no_effect"),
            partner=None
            if found.partner is None
            else spec.inputs[examined.tags[found.partner]].name,
            contradicts_bound=found.contradicts_bound and spec.declarations[tag].is_bounded,
            step_test=test and _within_limits(test, gain, spec.inputs[tag]),
        )
    for index, (dead_time, lag) in report_delays(state, combination).items():
        gains[index] = replace(gains[index], dead_time=dead_time, lag=lag)
    return gains


def report_delays(state: EnsembleState, combination: Combination) -> dict[int, Delay]:
    """Returns (dead time, lag) by input index, for each input that shows an effect.

    Delays come from the gain model's fit, and from the finer search behind the ranking of tags.
    Where both have a delay, a linear method reports the gain model's, which its equation uses.
    Other methods report the search's.
    """
    examined, searched = state.tuning.dynamics.examined, state.tuning.ranking.delays
    fitted = {
        tag: delay
        for tag, delay, found in zip(
            examined.tags.tolist(), examined.delays, state.gain_fit.findings, strict=True
        )
        if tag in searched or _has_effect(found)
    }
    return searched | fitted if _linear_form(state, combination) else fitted | searched


def _has_effect(found: Finding) -> bool:
    """Says whether the fitted gain lies more than CLEAR_EFFECT half-widths from 0."""
    return abs(found.gain) > CLEAR_EFFECT * found.half_width


def _testable(state: EnsembleState) -> Bools:
    """Marks which of the gain model's inputs can be step-tested.

    They are handles (inputs moved to control the target) that have moved, and are not the same
    signal as another input. Of near duplicates, such as a setpoint and its PV, only the declared
    handle counts, or else the input that reacts most to lab results.
    """
    model, x = state.tuning.gain_model, state.library.observations.x
    declarations = state.tuning.preprocessor.spec.declarations
    declared = np.array([declarations[tag].handle for tag in model.tags])
    rank = np.where(declared, np.inf, np.abs(model.feedback.t_values) * model.feedback.handles)
    follows = (duplicates(x) & (rank > rank[:, None])).any(axis=1)
    alone = (np.abs(correlations(x)) > INSEPARABLE).sum(axis=1) == 1  # 0 if it never moved
    return np.asarray(model.feedback.handles & ~follows & alone)


def _within_limits(test: StepTest, gain: Gain, tag: Tag) -> StepTest | None:
    """Returns the step test in the input's own unit, or None if it would leave the tag's limits."""
    step, point = test.step * gain.step, gain.operating_point
    return (
        replace(test, step=step) if tag.low <= point - step and point + step <= tag.high else None
    )


def _linear_form(state: EnsembleState, combination: Combination) -> tuple[float, Floats] | None:
    """Returns the constant and slopes of a method that is one linear member, or else None."""
    forms = [state.members[name].linear_form() for name in combination.weights]
    return forms[0] if len(forms) == 1 else None


def equation_of(state: EnsembleState, combination: Combination, bias: float) -> Equation:
    """Returns a linear method as an equation in engineering units, with a term for each input.

    Inputs with no slope are left out. Raises NotApplicableError for any other method.
    """
    if (form := _linear_form(state, combination)) is None:
        raise NotApplicableError("Only a linear method has an equation.")
    (constant, slopes), preprocessor = form, state.tuning.preprocessor
    profile, grid, examined = (
        preprocessor.profile,
        preprocessor.grid,
        state.tuning.dynamics.examined,
    )
    rows, terms = np.rint(grid.lags / grid.period).astype(int), []
    for place, slope in enumerate((slopes + state.gain_fit.gains).tolist()):
        tag, weights = examined.tags[place], examined.weights[place]
        centre, scale = float(profile.centre[tag]), float(profile.scale[tag])
        reach = float(preprocessor.score_limits[tag]) * scale
        term = Term(
            preprocessor.spec.inputs[tag].name,
            slope / scale,
            centre,
            (centre - reach, centre + reach),
            *examined.delays[place],
            dict(zip(rows[weights > 0].tolist(), weights[weights > 0].tolist(), strict=True)),
        )
        terms += [term] if slope else []
    return Equation(constant, bias, grid.period, tuple(terms))
