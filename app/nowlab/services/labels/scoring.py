"""Live error: served estimates against the lab results that came later."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection

from nowlab.services.labels.training_labels import join_tolerance
from nowlab.services.sensor import Sensor
from nowlab_storage.clock import EARLIEST
from nowlab_storage.estimates import served_estimates
from nowlab_storage.estimates.served_estimates import StoredEstimate
from nowlab_storage.labels.results import StoredResult

SCORED_RESULTS = 50


@dataclass(frozen=True)
class Comparison:
    """A lab result, beside what the sensor and the lab had said by the time it was drawn."""

    result: StoredResult
    estimate: StoredEstimate
    last_lab: float | None


def compare(
    connection: Connection, sensor: Sensor, method: str, results: list[StoredResult], limit: int
) -> list[Comparison]:
    """For the last `limit` of these results, those for which a value was served."""
    first_served = sensor.state.first_served
    if first_served is None or not results:
        return []
    tolerance = join_tolerance(connection, sensor)
    by_batch = sensor.settings.batch is not None
    drawn, known = np.array([(one.drawn, one.known) for one in results]).T
    found = []
    for result in sorted(results, key=lambda one: one.drawn)[-limit:]:
        if result.drawn < first_served:
            continue
        batch = result.batch if by_batch else ""
        start = EARLIEST if batch else result.drawn - tolerance
        if batch and (span := sensor.reader(connection).batch_span(batch)):
            start = span[0]
        served = served_estimates.served_for(
            connection, sensor.id, method, start, result.drawn, batch
        )
        if served is not None and served.value is not None:
            earlier = np.flatnonzero((known <= result.drawn) & (drawn < result.drawn))
            last = results[earlier[drawn[earlier].argmax()]].value if len(earlier) else None
            found.append(Comparison(result, served, last))
    return found


def live_scores(
    connection: Connection, sensor: Sensor, methods: Collection[str]
) -> dict[str, dict[str, Any]]:
    """Suspect results count too: a model must not excuse its own misses."""
    recent = sensor.results(connection).newest_known(2 * SCORED_RESULTS)
    exact = [result for result in recent if not result.qualifier]
    return {
        method: _score(compare(connection, sensor, method, exact, SCORED_RESULTS))
        for method in methods
    }


def _score(compared: list[Comparison]) -> dict[str, Any]:
    rows = [
        (one.result.value, one.estimate.value, one.estimate.lower, one.estimate.upper, one.last_lab)
        for one in compared
        if one.last_lab is not None
    ]
    if not rows:
        return {"results": 0, "rmse": None, "mae": None, "coverage": None, "last_lab_rmse": None}
    lab, value, lower, upper, last_lab = np.array(rows, float).T
    return {
        "results": len(rows),
        "rmse": float(np.sqrt(np.mean((lab - value) ** 2))),
        "mae": float(np.mean(np.abs(lab - value))),
        "coverage": float(np.mean((lower <= lab) & (lab <= upper))),
        "last_lab_rmse": float(np.sqrt(np.mean((lab - last_lab) ** 2))),
    }
