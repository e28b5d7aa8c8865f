"""The one way in which estimates are scored, live and in a backtest.

Where the answer for a reference value's sample had no number, the last number before it is scored.
Otherwise a model could improve its score by giving up on hard samples.
"""

import numpy as np

from nowlab.messages.backtests import Errors
from nowlab.messages.models import OffSpecCalls
from nowlab_models.core.arrays import Floats, Ints


class Accuracy(Errors):
    @staticmethod
    def of(reference: Floats, values: Floats) -> "Accuracy":
        """Over the values that are not NaN, of which there must be one."""
        known = np.isfinite(values)
        errors, variance = (values - reference)[known], float(reference[known].var())
        squared = float(np.mean(errors**2))
        r2 = 1 - squared / variance if variance > 0 else None
        return Accuracy(rmse=squared**0.5, mae=float(np.abs(errors).mean()), r2=r2)


def coverage(reference: Floats, lower: Floats, upper: Floats) -> float:
    """The share of the reference values that lie inside their intervals."""
    return float(np.mean((lower <= reference) & (reference <= upper)))


def off_spec_calls(
    reference: Floats, values: Floats, low: Floats, high: Floats
) -> OffSpecCalls | None:
    """A call is an estimate outside the spec. Limits (n,) are NaN where there is no spec."""
    judged = ~np.isnan(low) & ~np.isnan(values)
    off, called = (((one < low) | (one > high))[judged] for one in (reference, values))
    counts = {"off_spec": off, "missed": off & ~called, "false": called & ~off}
    totals = {name: int(which.sum()) for name, which in counts.items()}
    return OffSpecCalls(results=len(off), **totals) if len(off) else None


def last_lab_values(drawn: Ints, known: Ints, values: Floats, times: Ints) -> Floats:
    """At each time, the most recently drawn of the results that were known. NaN before the first.

    A result is never known at the very time that it is drawn.
    """
    usable = np.maximum(known, drawn + 1)
    order = np.argsort(usable, kind="stable")
    is_newest = drawn[order] >= np.maximum.accumulate(drawn[order])
    newest = np.maximum.accumulate(np.where(is_newest, np.arange(len(order)), 0))
    held = np.concatenate([[np.nan], values[order][newest]])
    return np.asarray(held[usable[order].searchsorted(times, "right")])
