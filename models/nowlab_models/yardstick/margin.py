"""How much less error a sensor has than the best use of the lab alone, and how sure that is."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from nowlab_models.core.arrays import Bools, Floats

Worth = Literal["yes", "no", "unclear"]

WORTHWHILE = 0.05  # the least share of the error that a sensor must take away
FEWEST_JUDGED = 10  # values
BLOCKS, BLOCK_VALUES = 8, 3  # the most stretches of time, and the fewest values in each
WILD = 8.0  # times an error that one in ten exceeds
LARGEST_RATIO = 1000.0  # of two errors


@dataclass(frozen=True)
class Margin:
    rival: str  # the use of the lab alone that had the least error
    rival_rmse: float
    saved: float  # 1 - the sensor's RMSE / the rival's
    interval: tuple[float, float] | None  # 90%; None with too few values
    worth: Worth
    deciding: tuple[int, ...] = ()  # the rows without which the answer would be another
    without: "Margin | None" = None  # the margin without those


def find_margin(errors: Floats, rivals: Mapping[str, Floats]) -> Margin:
    """Returns the share of RMSE that the sensor saves over the best lab-only baseline.

    The margin comes with an interval and a verdict, which is `unclear` if leaving out a few results
    would change it. `errors` (n,) are the sensor's, in time order. `rivals` has each baseline's
    errors, by name.
    """
    squares = np.square([errors, *rivals.values()])
    found = _compare(squares, list(rivals))
    if found.interval is None:
        return found
    for left_out in _doubtful(squares):
        other = _compare(squares[:, ~left_out], list(rivals))
        moved = abs(np.log((1 - other.saved) / (1 - found.saved))) > WORTHWHILE
        if moved and other.interval and other.worth != found.worth:
            rows = tuple(np.flatnonzero(left_out).tolist())
            return replace(found, worth="unclear", deciding=rows, without=other)
    return found


def _compare(squares: Floats, names: list[str]) -> Margin:
    """Returns the share of RMSE that the sensor saves over its best rival, with a verdict.

    `squares` (1 + rivals, n) are squared errors, the sensor's first, and `names` are the rivals'.
    Errors that lie close in time are alike, so the 90% interval is from a jackknife that leaves out
    whole stretches of time, on the logarithm of the RMSE ratio.
    """
    totals, count = squares.sum(axis=1), squares.shape[1]
    best = 1 + int(totals[1:].argmin())
    centre = _log_ratio(totals[0], totals[best])
    rmse, saved = float(np.sqrt(totals[best] / count)), float(-np.expm1(centre))
    if count < FEWEST_JUDGED:
        return Margin(names[best - 1], rmse, saved, None, "unclear")
    blocks = min(BLOCKS, count // BLOCK_VALUES)
    sums = np.add.reduceat(squares[[0, best]], np.arange(blocks) * count // blocks, axis=1)
    ratios = _log_ratio(*(sums.sum(axis=1, keepdims=True) - sums))
    reach = stdtrit(blocks - 1, 0.95) * np.sqrt((blocks - 1) * ratios.var())
    lower, upper = (-np.expm1([centre + reach, centre - reach])).tolist()
    worth: Worth = "no" if upper < WORTHWHILE else "unclear"
    if lower > 0 and saved >= WORTHWHILE:
        worth = "yes"
    return Margin(names[best - 1], rmse, saved, (lower, upper), worth)


def _doubtful(squares: Floats) -> list[Bools]:
    """Returns masks (n,) of the results that might alone decide how the sensor compares.

    The first mask marks the one result that moves the margin most. A second marks the results that
    the sensor and all rivals missed by far, if there are any. `squares` (1 + rivals, n) are squared
    errors, the sensor's first.
    """
    others = squares.sum(axis=1, keepdims=True) - squares
    ratios = _log_ratio(others[0], others[1:].min(axis=0))
    weightiest = np.arange(len(ratios)) == np.abs(ratios - np.median(ratios)).argmax()
    usual = np.quantile(squares, 0.9, axis=1, method="lower").min()
    wild = squares.min(axis=0) > WILD**2 * usual
    return [weightiest, wild] if wild.any() else [weightiest]


def _log_ratio(own: Floats, theirs: Floats) -> Floats:
    """Returns the logarithm of the ratio of two RMSEs, from their sums of squares."""
    floor = (own + theirs) / LARGEST_RATIO**2 + 1e-300
    return np.asarray(np.log(np.maximum(own, floor) / np.maximum(theirs, floor)) / 2)
