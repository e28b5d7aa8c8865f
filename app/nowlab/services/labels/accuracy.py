"""The one way in which estimates are scored, live and in a backtest.

Where the answer for a reference value's sample had no number, the last number before it is scored.
Otherwise a model could improve its score by giving up on hard samples.
"""

from collections.abc import Mapping

import numpy as np

from nowlab.messages.backtests import Errors
from nowlab.messages.margins import DecidingResults, LabMargin
from nowlab.messages.models import OffSpecCalls
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.yardstick.lab_alone import LabAlone
from nowlab_models.yardstick.margin import find_margin
from nowlab_storage.clock import to_datetime


class Accuracy(Errors):
    @staticmethod
    def of(reference: Floats, values: Floats) -> "Accuracy":
        """Returns the RMSE, MAE and R² of `values` against `reference`, skipping NaN values.

        At least one value must be a number.
        """
        known = np.isfinite(values)
        errors, variance = (values - reference)[known], float(reference[known].var())
        squared = float(np.mean(errors**2))
        r2 = 1 - squared / variance if variance > 0 else None
        return Accuracy(rmse=squared**0.5, mae=float(np.abs(errors).mean()), r2=r2)


def coverage(reference: Floats, lower: Floats, upper: Floats) -> float:
    """Returns the share of the reference values that lie inside their intervals."""
    return float(np.mean((lower <= reference) & (reference <= upper)))


def off_spec_calls(
    reference: Floats, values: Floats, low: Floats, high: Floats
) -> OffSpecCalls | None:
    """Counts the off-spec lab results, those that the estimates missed, and false alarms.

    `reference` has the results and `values` the estimates. The limits (n,) are NaN where there is
    no spec. Returns None if no pair can be judged.
    """
    judged = ~np.isnan(low) & ~np.isnan(values)
    off, called = (((one < low) | (one > high))[judged] for one in (reference, values))
    counts = {"off_spec": off, "missed": off & ~called, "false": called & ~off}
    totals = {name: int(which.sum()) for name, which in counts.items()}
    return OffSpecCalls(results=len(off), **totals) if len(off) else None


def lab_alone(drawn: Ints, known: Ints, values: Floats, times: Ints) -> dict[str, Floats]:
    """Returns, by name, what each lab-only baseline, such as the last value, predicts at `times`.

    The lab's `values` were sampled at the times `drawn`, and count from the times `known`, but
    never at the very time of drawing. A baseline is NaN before the first result.
    """
    return LabAlone.of(drawn, np.maximum(known, drawn + 1), values).estimates(times)


def margin_over(
    rivals: Mapping[str, Floats], times: Ints, reference: Floats, values: Floats
) -> LabMargin | None:
    """Returns how much the estimates (`values`) beat the lab-only baselines (`rivals`), or None.

    Errors are against `reference`, at the times when every baseline has a value. None means that
    there is no such time.
    """
    both = np.isfinite(list(rivals.values())).all(axis=0)
    if not both.any():
        return None
    errors = {name: (one - reference)[both] for name, one in rivals.items()}
    found, deciding = find_margin((values - reference)[both], errors), None
    if other := found.without:
        drawn = list(map(to_datetime, times[both][list(found.deciding)].tolist()))
        deciding = DecidingResults(times=drawn, saved=other.saved, worth=other.worth)
    return LabMargin(**vars(found) | {"deciding": deciding})
