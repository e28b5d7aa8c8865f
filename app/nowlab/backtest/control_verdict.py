"""What a backtest says of a sensor's gains, since a small error does not make them right."""

from collections.abc import Sequence
from dataclasses import replace

from nowlab.backtest.scores import Scores
from nowlab.messages.gains import GainView
from nowlab_models.answers import UNDER_CONTROL

NAMED_INPUTS = 4


def with_gains(scores: Scores, gains: Sequence[GainView]) -> Scores:
    """Returns the scores with a verdict that also names the gains that are not identified."""
    gains = most_pressing_first(gains)
    sentences = _sentences(gains, scores.summary.worth_going_live != "no")
    found = {
        "verdict": " ".join([scores.summary.verdict, *sentences]),
        "not_identified": tuple(one.tag for one in gains if not one.identified),
        "under_control": any(map(_hidden_by_control, gains)),
    }
    return replace(scores, summary=scores.summary.model_copy(update=found))


def most_pressing_first(gains: Sequence[GainView]) -> list[GainView]:
    """Sorts the gains so that those which most need an engineer's attention come first.

    First come gains that feedback control hides, then those outside their declared bounds, then
    those in doubt. Gains that were not checked against the history follow those that were.
    Ties go to the larger effect of a usual step.
    """
    return sorted(
        gains,
        key=lambda one: (
            one.cause != "feedback",
            not _hidden_by_control(one),
            not one.contradicts_bound,
            not one.examined,
            not in_doubt(one),
            -abs(one.gain * one.step),
        ),
    )


def in_doubt(gain: GainView) -> bool:
    """Returns whether a gain is not identified although it may matter.

    It returns False for an input that has no effect, or was never checked against the history.
    """
    return gain.cause not in (None, "no_effect", "not_examined")


def with_advice(gains: Sequence[GainView]) -> list[GainView]:
    """Returns only the gains that call for an engineer's action.

    Each has a suggested step test, is hidden by feedback, or contradicts its declared bounds.
    """
    return [
        one for one in gains if one.step_test or one.cause == "feedback" or one.contradicts_bound
    ]


def _hidden_by_control(gain: GainView) -> bool:
    """Returns whether the gain is unidentified because the history was recorded under control."""
    return gain.cause in UNDER_CONTROL


def _sentences(gains: list[GainView], may_go_live: bool) -> list[str]:
    """Returns the verdict's warnings about gains that are in doubt or outside their bounds."""
    open_gains = list(filter(in_doubt, gains))
    sentences = []
    if any(map(_hidden_by_control, gains)):
        sentences.append(
            f"It is not fit for control until {_subject(open_gains)} settled: this history "
            "was recorded under control, where a wrong gain costs little accuracy."
        )
    elif open_gains and may_go_live:
        sentences.append(
            f"Before any use for control, note that {_subject(open_gains)} not identified."
        )
    if contradicted := [one for one in gains if one.contradicts_bound]:
        sentences.append(f"By the data, {_subject(contradicted)} outside the declared bounds.")
    if may_go_live and (unexamined := sum(not one.examined for one in gains)):
        sentences.append(f"Gains were not examined for {unexamined} of its {len(gains)} inputs.")
    return sentences


def _subject(gains: list[GainView]) -> str:
    """Returns a sentence's opening, such as "the gains of A, B, C and 5 more inputs are"."""
    names = [one.tag for one in gains]
    if len(names) == 1:
        return f"the gain of {names[0]} is"
    if len(names) > NAMED_INPUTS:
        names[NAMED_INPUTS - 1 :] = [f"{len(names) - NAMED_INPUTS + 1} more inputs"]
    return f"the gains of {', '.join(names[:-1])} and {names[-1]} are"
