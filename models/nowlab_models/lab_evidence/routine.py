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
    """Times are in seconds. The defaults are those of a lab that has sent nothing yet."""

    latest: float = -inf  # when the newest sample was drawn
    verified: float = -inf  # the same, but a composite vouches only for what came before it began
    interval: float = inf
    delay: float = 0.0
    patience: float = inf  # the age of the newest sample from which the lab is overdue
    pauses: bool = False  # it has been overdue and resumed, as on a plant that runs in campaigns
    censored: bool = False  # most recent results are bounds, not values

    @classmethod
    def of(cls, seen: Labels, least_interval: float = 0.0) -> "LabRoutine":
        """Learns it from results in the order of their arrival."""
        if not len(recent := seen[-ROUTINE_RESULTS:]):
            return cls()
        interval = max(lab_interval(recent.drawn), least_interval)
        delays = recent.known - recent.drawn
        # How old the newest sample was just before each delivery, however many results that held.
        ages = recent.known[1:] - np.maximum.accumulate(recent.drawn)[:-1]
        ages = np.r_[interval + delays.min(), ages[np.diff(recent.known) > 0]]
        patience = float(np.quantile(ages, 0.9, method="lower")) + MISSED_RESULTS * interval
        return cls(
            float(seen.drawn.max()),
            float(np.max(seen.drawn - seen.spans)),
            interval,
            median(delays),
            patience,
            bool(ages.max() > patience),
            bool(np.abs(recent.sides).mean() > 0.5),
        )

    def reasons(self, times: Floats) -> list[Reason]:
        """Returns what the routine says against an estimate for the last of these times."""
        found, age = [MOSTLY_CENSORED] * self.censored, float(times[-1]) - self.latest
        idle = np.diff(np.maximum(times, self.latest)).max(initial=0.0) if self.pauses else 0.0
        if age - idle > self.patience:
            usual = duration(self.interval)
            message = f"The last lab sample is {duration(age)} old; one comes every {usual}."
            found.append(Code.LAB_OVERDUE.reason(message))
        return found


def timely(labels: Labels) -> Bools:
    """Returns which results (n,) tell of the present: not those that come long after newer ones."""
    newest = np.maximum.accumulate(labels.drawn)
    return np.asarray(labels.drawn >= newest - MISSED_RESULTS * lab_interval(labels.drawn))
