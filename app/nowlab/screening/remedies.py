"""Words what the numerics found as findings, with remedies in a sensor's own settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from nowlab.conversion.formulas import quoted
from nowlab.files.table import FileResult
from nowlab.messages.labels import ExclusionRequest, Label
from nowlab.messages.screening import Remedy, ScreeningFinding
from nowlab.messages.sensors import Running, SensorSettings
from nowlab_models.screening.findings import Flaw
from nowlab_storage.clock import SECOND, to_datetime

LONGEST_NAME = 256


@dataclass(frozen=True)
class Remedies:
    """Turns a screening's flaws into findings, with remedies that fit a sensor's settings."""

    settings: SensorSettings
    shifted: timedelta = timedelta(0)  # what is added to a file's results already
    stored: Sequence[FileResult] | None = None  # a sensor's results; None for a file

    def findings(self, flaws: Sequence[Flaw]) -> list[ScreeningFinding]:
        """Returns a finding, with its remedy, for each flaw."""
        shift = timedelta(seconds=sum(flaw.result_shift for flaw in flaws))
        return [self._finding(flaw, shift) for flaw in flaws]

    def _finding(self, flaw: Flaw, shift: timedelta) -> ScreeningFinding:
        """Turns a flaw into a finding with its remedy. `shift` is the lab clock's correction."""
        start, end = map(_as_datetime, flaw.span) if flaw.span else (None, None)
        # A doubtful result must stay out whether or not its clock is put right.
        moves = {timedelta(0), shift} if flaw.kind == "doubtful_result" else {timedelta(0)}
        note = f"Screening: {flaw.kind.replace('_', ' ')}"
        periods = [
            ExclusionRequest(start=start + move, end=end + move, tag=tag, note=note)
            for tag in flaw.excluded
            for move in sorted(moves)
            if start and end
        ]
        remedy = Remedy(
            running=self._running_formula(flaw),
            inputs=_input_removals(flaw) or None,
            exclude=periods,
            **(self._time_shift_fields(shift) if flaw.result_shift else {}),
        )
        return ScreeningFinding(
            kind=flaw.kind,
            start=start,
            end=end,
            tags=list(flaw.tags),
            message=flaw.message,
            remedy=remedy,
        )

    def _running_formula(self, flaw: Flaw) -> str | None:
        """Returns a remedy's formula for "the plant is running", or None if `flaw.floors` is empty.

        It joins the sensor's own `running` condition with `tag > floor` for each (tag, floor) pair.
        """
        tests, had = (
            [f"{quoted(tag)} > {floor:g}" for tag, floor in flaw.floors],
            self.settings.running,
        )
        if tests and isinstance(had, Running):
            ends = (">=", had.above), ("<=", had.below)
            tests[:0] = [
                f"{quoted(had.tag)} {sign} {end!r}" for sign, end in ends if end is not None
            ]
        elif tests and had:
            tests.insert(0, f"({had})")
        return " and ".join(tests) or None

    def _time_shift_fields(self, shift: timedelta) -> dict[str, Any]:
        """Returns the fields of a remedy that shifts the lab results in time.

        For a file that is a reading option. Stored results get corrections with absolute times, so
        that applying the remedy twice is harmless.
        """
        if self.stored is None:
            return {"result_shift": self.shifted + shift}
        delay = self.settings.lab_delay
        labels = [
            Label(
                id=one.id,
                action="correct",
                time=to_datetime(one.drawn) + shift,
                end=to_datetime(one.end) + shift if one.end else None,
                arrived=max(to_datetime(one.arrived or 0), to_datetime(one.last) + shift + delay),
            )
            for one in self.stored
        ]
        return {"labels": labels}


def _input_removals(flaw: Flaw) -> dict[str, dict[str, Any] | None]:
    """Returns a remedy's changes to the inputs: None, meaning remove, for each of `flaw.dropped`.

    With `flaw.summed`, a new input is added whose formula is the sum of those tags.
    """
    changes: dict[str, dict[str, Any] | None] = dict.fromkeys(flaw.dropped)
    if flaw.summed:
        name = "+".join(flaw.dropped)[:LONGEST_NAME]
        changes[name] = {"formula": " + ".join(map(quoted, flaw.dropped))}
    return changes


def _as_datetime(seconds: float) -> datetime:
    """Converts seconds since 1970 to a UTC datetime."""
    return to_datetime(round(seconds * SECOND))
