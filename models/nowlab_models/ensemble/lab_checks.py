"""What the lab's results say against an estimate."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.library import Library
from nowlab_models.ensemble.prequential import PrequentialLog
from nowlab_models.reasons import Code, Reason

# Page's CUSUM, in half-widths. Chosen on the replay cases and the fault benchmark.
ALLOWANCE = 0.75  # taken off each miss, so that noise does not add up
ALARM = 1.25
CEILING = 2.0  # so that one or two results in line end an alarm, however large it was
UNSETTLED_RESULTS = 3


@dataclass(frozen=True)
class Disagreement:
    """A run of misses on one side, or one large miss."""

    side: float  # 1 if the estimates were above the lab, -1 if below
    results: int  # in the run

    def reason(self, tag: str | None) -> Reason:
        """`tag` is an input that the other tags contradict in a way that would explain it."""
        which = (
            "last lab result was" if self.results == 1 else f"last {self.results} lab results were"
        )
        message = f"The {which} well {'below' if self.side > 0 else 'above'} the estimate."
        return Code.LAB_DISAGREES.reason(message + _blame(tag), tag=tag)


def find_disagreement(misses: Floats, after_suspect: bool = False) -> Disagreement | None:
    """From the errors (n,) of successive trusted results, in half-widths.

    Soon after a suspect or a large miss, only a result inside the interval clears the estimate.
    """
    for side in (1.0, -1.0):
        total, run = 0.0, 0
        for miss in (side * misses).tolist():
            total = min(max(total + miss - ALLOWANCE, 0.0), CEILING)
            run = run + 1 if total else 0
        if total > ALARM:
            return Disagreement(side, run)
    unsettled = after_suspect or np.abs(misses[-UNSETTLED_RESULTS:]).max() > ALLOWANCE + ALARM
    if unsettled and abs(misses[-1]) > 1:
        return Disagreement(float(np.sign(misses[-1])), 1)
    return None


@dataclass(frozen=True)
class Suspect:
    """The newest lab result, which is held back."""

    value: float
    side: float  # as a Disagreement's

    def reason(self, tag: str | None) -> Reason:
        message = (
            f"The latest lab result, {self.value:g}, is far from the estimate, so one of them is "
            "wrong. Confirm, correct or retract it, or wait for the next."
        )
        return Code.SUSPECT_RESULT.reason(message + _blame(tag), tag=tag)


def find_suspect(log: PrequentialLog, library: Library) -> Suspect | None:
    """The last result drawn, if its own check or a later tuning held it back."""
    row = len(log) - 1 - int(log.times[::-1].argmax())
    if log.trusted[row] or log.keys[row] in library.labels.keys[library.labels.confirmed]:
        return None
    value = float(log.targets[row])
    return Suspect(value, float(np.sign(np.median(log.predictions[row]) - value)))


def _blame(tag: str | None) -> str:
    return f" Check {tag}: the other tags do not bear it out." if tag else ""
