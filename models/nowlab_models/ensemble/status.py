"""Gathers the reasons that an estimate may be wrong, from its inputs and from the lab."""

from dataclasses import dataclass

import numpy as np

from nowlab_models.core.arrays import Bools
from nowlab_models.ensemble.input_checks import InputChecker
from nowlab_models.lab_evidence.evidence import LabEvidence, blame
from nowlab_models.lab_evidence.routine import LabRoutine
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.preprocessor import LaggedInputs
from nowlab_models.reasons import Code, Reason


@dataclass(frozen=True)
class StatusChecker:
    """Finds the reasons to doubt an estimate, from its inputs and from recent lab results."""

    inputs: InputChecker
    routine: LabRoutine
    suspect: float | None  # the value of the last result drawn, if it is held back

    @classmethod
    def of(
        cls, inputs: InputChecker, routine: LabRoutine, labels: Labels, trusted: Bools
    ) -> "StatusChecker":
        """Builds the checker, which notes the newest lab result's value if it is not `trusted`."""
        last = len(labels) - 1 - np.argsort(-labels.drawn[::-1], kind="stable")[:1]
        return cls(inputs, routine, next(iter(labels.values[last][~trusted[last]].tolist()), None))

    def reasons(self, lagged: LaggedInputs, evidence: LabEvidence, std: float) -> list[Reason]:
        """Returns the reasons to doubt one estimate.

        They come from a suspect last result, the readings, the lab's schedule and recent errors.
        `std` is the estimate's standard deviation before calibration.
        """
        half_width, found = evidence.usual.half_width, []
        doubted = self.suspect is not None or evidence.disagrees
        culprit = self.inputs.culprit(lagged, evidence.side, half_width) if doubted else None
        if self.suspect is not None:
            message = (
                f"The latest lab result, {self.suspect:g}, is held back: either it or the estimate "
                "is wrong. Confirm, correct or retract it, or wait for the next."
            )
            found.append(Code.SUSPECT_RESULT.reason(message + blame(culprit), tag=culprit))
        found += self.inputs.reasons(lagged, half_width, self.routine.verified)
        return found + self.routine.reasons(lagged.times) + evidence.reasons(std, culprit)
