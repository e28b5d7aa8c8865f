"""What bears on an estimate beside its model: exclusions, analysers, lab schedule and spec."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from nowlab.services.labels.analysers import serving_analysers
from nowlab.services.labels.exclusions import Excluded
from nowlab.services.sensor import Sensor, SensorLayout
from nowlab.services.serving.lab_schedule import overdue
from nowlab.services.serving.upstream import usual_half_widths
from nowlab.services.specs import HELD_ROWS
from nowlab_models.analysers.correction import Analyser, corrections, extra_rows
from nowlab_models.answers import Adjustment, Estimate
from nowlab_models.contract import Model, Regressor
from nowlab_models.core.arrays import Ints
from nowlab_models.data import Exclusion, LabResult, Rows
from nowlab_models.lab_evidence.routine import LabRoutine
from nowlab_models.preprocessing.labels import Labels
from nowlab_models.preprocessing.masking import without_excluded
from nowlab_models.reasons import Code, Status
from nowlab_storage.clock import SECOND
from nowlab_storage.historian.sample_set import SampleSet


@dataclass(frozen=True)
class Circumstances:
    """A sensor's exclusions, analysers, lab routine and spec, as of one revision."""

    layout: SensorLayout
    excluded: Excluded
    analysers: list[Analyser]
    last_drawn: float | None  # of the lab, in seconds like its usual delay
    lab_delay: float
    upstream_widths: dict[int, float]  # the usual half-width of each upstream sensor, by its id

    @staticmethod
    def load(
        connection: Connection, sensor: Sensor, results: Sequence[LabResult]
    ) -> "Circumstances":
        """Reads the sensor's exclusions, analysers and upstream widths, and the lab's timing.

        The lab's last drawn time and its delay come from `results`.
        """
        routine = LabRoutine.of(Labels.of(results))
        last_drawn, delay = routine.latest if results else None, routine.delay
        patience = routine.patience if results else 0.0
        analysers = serving_analysers(connection, sensor, last_drawn or 0.0, patience)
        excluded, widths = Excluded.load(connection, sensor), usual_half_widths(connection, sensor)
        return Circumstances(sensor.layout, excluded, analysers, last_drawn, delay, widths)

    def window(self, model: Model) -> int:
        """Returns how many samples an answer needs: the model's window, plus any for analysers."""
        return model.window + extra_rows(model, self.analysers)

    def rows(
        self, samples: SampleSet, names: Sequence[str], slots: Sequence[int], index: int
    ) -> Rows:
        """Returns the samples' readings of the tags `names`, with excluded readings blanked.

        `slots` are those tags' columns, and `index` is the sample that is being answered.
        """
        hidden = self.hidden(names, samples.times[index] / SECOND)
        return without_excluded(samples.rows(slots), hidden) if hidden else samples.rows(slots)

    def hidden(self, names: Sequence[str], time: float) -> list[Exclusion]:
        """Lists the exclusions whose readings of these tags an answer at `time` must not use.

        An excluded tag is always hidden. A period that excludes all tags is hidden only once it is
        over, or samples within it would get no estimate.
        """
        every = self.excluded.of_columns(names)
        return [one for one in every if one.column is not None or one.end < time]

    def alike(self, samples: SampleSet, at: Ints) -> list[Ints]:
        """Splits the sample indices `at` into runs, wherever a period that excludes all tags ends.

        Within a run the same readings are hidden, so its answers can share one call of `rows`.
        """
        ends = sorted(one.end_time for one in self.excluded.periods if not one.tag)
        if not ends:
            return [at]
        return np.split(at, np.flatnonzero(np.diff(np.searchsorted(ends, samples.times[at]))) + 1)

    def adjustments(
        self,
        model: Regressor,
        method: str,
        samples: SampleSet,
        rows: Rows,
        at: Ints,
        estimates: list[Estimate],
        bias_shift: Callable[[float], float],
    ) -> list[list[Adjustment]]:
        """Lists each estimate's adjustments: for analysers, the lab's schedule and exclusions.

        The model made `estimates` from `rows`, at the indices `at`. `bias_shift` gives, for a time,
        the served bias less the model's own.
        """
        found: list[list[Adjustment]] = [[] for _ in estimates]
        if self.analysers:
            names = [one.name for one in self.analysers if one.posted is None]
            columns = self.rows(samples, names, self.layout.slots_of(names), int(at[0])).values.T
            by_name = dict(zip(names, columns, strict=True))
            made = corrections(
                model, method, self.analysers, rows, by_name, at, estimates, bias_shift
            )
            found = [[one] for one in made]
        if self.excluded.periods or self.layout.settings.lab_schedule:
            for own, one, time in zip(found, estimates, samples.times[at].tolist(), strict=True):
                own += self._lab_schedule(time) if one.value is not None else []
                own += self._exclusions(time)
        return found

    def _lab_schedule(self, time: int) -> list[Adjustment]:
        """Returns an adjustment that says by the declared schedule whether the lab is overdue.

        It overrules the model's own reason about that. With no schedule or result, the list is
        empty.
        """
        schedule = self.layout.settings.lab_schedule
        if not schedule or self.last_drawn is None:
            return []
        late = overdue(schedule, self.layout.zone, self.last_drawn, self.lab_delay, time / SECOND)
        return [Adjustment((late,) if late else (), overrules=Code.LAB_OVERDUE)]

    def _exclusions(self, time: int) -> list[Adjustment]:
        """Returns an adjustment that only adds a reason, for each exclusion covering this time."""
        found = []
        for one in self.excluded.periods:
            if one.start_time <= time <= one.end_time:
                what = f"{one.tag} is excluded" if one.tag else "This lies in an excluded period"
                message = f"{what}: {one.note[:200]}" if one.note else f"{what}."
                severity: Status = "good" if one.tag else "uncertain"
                found.append(Adjustment((Code.EXCLUDED.reason(message, severity),)))
        return found

    def spec_limits(self, samples: SampleSet, index: int) -> tuple[float, float] | None:
        """Returns the spec's limits for the grade that runs at the sample `index`, or None."""
        specs = self.layout.specs
        if specs.grade_tag is None:
            return specs.limits(np.empty(0))
        recent = samples[max(index + 1 - HELD_ROWS, 0) : index + 1]
        if recent.batches is not None:
            recent = recent[recent.batches == recent.batches[-1]]
        names = [specs.grade_tag]
        return specs.limits(self.rows(recent, names, self.layout.slots_of(names), -1).values[:, 0])
