"""Gives a fed sensor its upstream sensors' estimates, and passes their status and interval on."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import nan, sqrt
from statistics import median

import numpy as np
from scipy.special import ndtri
from sqlalchemy import Connection

from nowlab.services.sensor import Sensor
from nowlab.services.serving.adjustments import Draft
from nowlab_models.answers import Adjustment, Estimate
from nowlab_models.contract import Regressor
from nowlab_models.core.arrays import Ints
from nowlab_models.data import Rows
from nowlab_models.lab_evidence.routine import ROUTINE_RESULTS
from nowlab_models.reasons import Code, Reason
from nowlab_storage.historian import upstream_estimates

_NOT_FED = Estimate(None, None, None, (Code.NO_SENSOR.reason("The settings have just changed."),))


@dataclass(frozen=True)
class UpstreamAnswer:
    """What an upstream sensor serves for one sample, as one input of a model."""

    tag: str
    column: int  # of the model's rows
    sensor: str = "upstream"
    estimate: Estimate = _NOT_FED
    usual_half_width: float = 0.0  # at the fed sensor's lab samples
    coverage: float = 0.9  # of its interval

    @property
    def value(self) -> float:
        return nan if self.estimate.value is None else self.estimate.value

    @property
    def reasons(self) -> tuple[Reason, ...]:
        """Returns one reason that passes on the upstream sensor's status, or none if it is good."""
        if (status := self.estimate.status) == "good":
            return ()
        why = next(one for one in self.estimate.reasons if one.severity == status)
        state = "has no estimate" if self.estimate.value is None else f"is {status}"
        message = f"The sensor {self.sensor} {state} ({why.code}). {why.message}"
        return (Code.UPSTREAM.reason(message, status, self.tag),)


class SharedDrafts:
    """Lets a sensor that feeds others answer once for all of them, within one request."""

    def __init__(self, answering: Iterable[Sensor]) -> None:
        self._feeding = {link.id for one in answering for link in one.layout.all_upstream}
        self._made: dict[Hashable, list[Draft]] = {}

    def get(
        self, sensor: Sensor, question: Hashable, make: Callable[[], list[Draft]]
    ) -> list[Draft]:
        """Returns `make()`, cached by sensor and `question` if the sensor feeds another."""
        if sensor.id not in self._feeding:
            return make()
        if (key := (sensor.id, question)) not in self._made:
            self._made[key] = make()
        return self._made[key]


def usual_half_widths(connection: Connection, sensor: Sensor) -> dict[int, float]:
    """Returns each upstream sensor's median half-width at the newest lab samples, by its id."""
    widths: dict[int, list[float]] = {}
    stored = upstream_estimates.list_all(connection, sensor.id) if sensor.layout.upstream else {}
    for draw, one in sorted(stored.items()):
        if one.half_width is not None:
            widths.setdefault(draw.upstream_id, []).append(one.half_width)
    return {upstream_id: median(own[-ROUTINE_RESULTS:]) for upstream_id, own in widths.items()}


def with_answers(rows: Rows, at: Ints, answers: Sequence[Sequence[UpstreamAnswer]]) -> Rows:
    """Returns the rows with the upstream estimates filled in at the indices `at`."""
    if not answers[0]:
        return rows
    values, columns = rows.values.copy(), [one.column for one in answers[0]]
    values[:, columns] = np.nan
    values[at[:, None], columns] = [[one.value for one in own] for own in answers]
    return replace(rows, values=values)


def passed_down(
    model: Regressor, estimate: Estimate, answers: Sequence[UpstreamAnswer]
) -> tuple[Estimate, Adjustment]:
    """Returns the estimate, and an adjustment for its upstream sensors' statuses and intervals.

    The estimate's `heading`, where it will settle, gets each upstream estimate's remaining move
    times its gain. If an upstream sensor has no value, the estimate has none either.
    """
    reasons = tuple(reason for one in answers for reason in one.reasons)
    if any(one.estimate.value is None for one in answers):
        own = tuple(one for one in estimate.reasons if one.code == Code.NOT_RUNNING)
        return Estimate(None, None, None, (*own, *reasons)), Adjustment()
    wider = _half_width(model, estimate, answers) - estimate.half_width
    if estimate.heading is not None:
        ahead = sum(
            model.estimated_gains[one.tag] * (one.estimate.heading - one.value)
            for one in answers
            if one.estimate.heading is not None
        )
        estimate = replace(estimate, heading=estimate.heading + ahead)
    return estimate, Adjustment(reasons, below=wider, above=wider)


def _half_width(model: Regressor, estimate: Estimate, answers: Sequence[UpstreamAnswer]) -> float:
    """Returns the half-width, widened where the upstream intervals are wider than usual.

    Each upstream half-width is scaled by its gain and to this sensor's coverage, and they add as
    squares. The usual ones are taken off, since the model's own interval includes them already; but
    never more than that whole interval.
    """
    gains, own = model.estimated_gains, estimate.half_width**2
    coverages = np.array([model.spec.coverage, *(one.coverage for one in answers)])
    wanted, *theirs = ndtri(0.5 + coverages / 2)
    factors = np.array([gains[one.tag] for one in answers]) * wanted / theirs
    widths = np.array([(one.estimate.half_width, one.usual_half_width) for one in answers])
    present, usual = factors**2 @ widths**2
    return sqrt(own + max(present - min(usual, own), 0.0))
