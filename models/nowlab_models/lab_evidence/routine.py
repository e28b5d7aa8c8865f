"""How often and how late a sensor's lab results come, and so when they are overdue."""

from dataclasses import dataclass
from math import inf

import numpy as np

from nowlab_models.core.arrays import Bools, Floats
from nowlab_models.core.metrics import median
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.responses import lab_interval
from nowlab_models.reasons import Code, Reason, duration

ROUTINE_RESULTS = 40  # the newest, which show the routine
MISSED_RESULTS = 3  # after which the lab is overdue, and a result too late to tell of the present

MOSTLY_CENSORED = Code.MOSTLY_CENSORED.reason(
    "Most recent lab results are only bounds, so the level is a guess."
)


@dataclass(frozen=True)
class LabRoutine:
    """How often and how late the lab's results come, and when the lab counts as overdue.

    Times are in seconds. The defaults are those of a lab that has sent nothing yet.
    """

    latest: float = -inf  # when the newest sample was drawn
    verified: float = -inf  # the same, but a composite vouches only for what came before it began
    interval: float = inf
    delay: float = 0.0
    patience: float = inf  # the age of the newest sample from which the lab is overdue
    pauses: bool = False  # it has been overdue and resumed, as on a plant that runs in campaigns
    censored: bool = False  # most recent results are bounds, not values

    @classmethod
    def of(cls, seen: Labels, least_interval: float = 0.0) -> "LabRoutine":
        """Learns the lab's interval and delay from the newest results, given in order of arrival.

        The lab is overdue MISSED_RESULTS intervals after the age that its newest sample usually
        reaches.
        """
        if not len(recent := seen[-ROUTINE_RESULTS:]):
            return cls()
        interval = max(lab_interval(recent.drawn), least_interval)
        delays = recent.known - recent.drawn
        # How old the newest sample was just before each delivery, however many results that held.
        ages = recent.known[1:] - np.maximum.accumulate(recent.drawn)[:-1]
        ages = np.r_[interval + delays.min(), ages[np.diff(recent.known) > 0]]
        patience = float(np.quantile(ages, 0.9, method="lower")) + MISSED_RESULTS * interval
        return cls(
            latest=float(seen.drawn.max()),
            verified=float(np.max(seen.drawn - seen.spans)),
            interval=interval,
            delay=median(delays),
            patience=patience,
            pauses=bool(ages.max() > patience),
            censored=bool(np.abs(recent.sides).mean() > 0.5),
        )

    def reasons(self, times: Floats) -> list[Reason]:
        """Returns the reasons for an overdue or mostly censored lab, as of the last sample time.

        On a plant that pauses, the longest break in `times` since the last lab sample is not
        counted.
        """
        found, age = [MOSTLY_CENSORED] * self.censored, float(times[-1]) - self.latest
        idle = np.diff(np.maximum(times, self.latest)).max(initial=0.0) if self.pauses else 0.0
        if age - idle > self.patience:
            usual = duration(self.interval)
            message = f"The last lab sample is {duration(age)} old; one comes every {usual}."
            found.append(Code.LAB_OVERDUE.reason(message))
        return found


def timely(labels: Labels) -> Bools:
    """Returns a mask (n,) of the lab results that were not already out of date on arrival.

    A result is too late if it was drawn over MISSED_RESULTS lab intervals before a result that
    arrived earlier.
    """
    newest = np.maximum.accumulate(labels.drawn)
    return np.asarray(labels.drawn >= newest - MISSED_RESULTS * lab_interval(labels.drawn))
