"""A backtest's answer in words: whether the sensor is worth going live, and why."""

from zoneinfo import ZoneInfo

from nowlab.messages.backtests import Score
from nowlab.messages.margins import LabMargin
from nowlab.messages.models import OffSpecCalls
from nowlab_models.yardstick.margin import WORTHWHILE

ANSWERS = {
    "yes": "Worth going live.",
    "no": "Not worth going live.",
    "unclear": "Too early to tell.",
}
SUSPECT_MARGIN = 0.99


def verdict_on(
    method: str, own: Score, margin: LabMargin | None, pls: Score | None, zone: ZoneInfo
) -> str:
    """Returns the verdict: whether the sensor is worth going live, and then why.

    `own` is the sensor's score, `pls` the PLS baseline's, and `margin` its lead over the lab alone.
    """
    if pls and pls.scored < own.scored:  # errors on different values do not compare
        pls = None
    if margin is None:
        found = [ANSWERS["unclear"], "No lab result had arrived to compare the sensor with."]
    else:
        found = [ANSWERS[margin.worth], f"The method {method} has {margin.in_words(zone)}"]
    if pls and pls.rmse < (1 - WORTHWHILE) * own.rmse:
        found.append(f"Plain PLS with a bias update does better, with an RMSE of {pls.rmse:.3g}.")
    if margin and min(own.rmse, (pls or own).rmse) < (1 - SUSPECT_MARGIN) * margin.rival_rmse:
        found.append("So small an error is suspect: check whether an input gives the result away.")
    return " ".join([*found, _on_calls(own.off_spec)] if own.off_spec else found)


def _on_calls(calls: OffSpecCalls) -> str:
    """Returns a sentence on how many off-spec values were missed, and how many falsely flagged."""
    if not calls.off_spec:
        return f"No value was off spec, and it called {calls.false or 'none'} so."
    return (
        f"Of {calls.results} values with a spec, {calls.off_spec} were off spec: it missed "
        f"{calls.missed} of those, and called {calls.false} more falsely."
    )
