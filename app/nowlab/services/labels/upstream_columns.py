"""Puts the stored estimates of a sensor's upstream sensors into the rows that it learns from.

A model reads such an input only at the sample itself, so the column is blank between lab samples.
"""

import numpy as np
from sqlalchemy import Connection

from nowlab.services.sensor import Sensor
from nowlab_models.data import History, Rows, SensorSpec
from nowlab_models.preprocessing.memory_history import MappedHistory
from nowlab_storage.clock import EARLIEST, LATEST, SECOND
from nowlab_storage.historian import upstream_estimates
from nowlab_storage.historian.stored_history import StoredHistory


def history_of(
    connection: Connection,
    sensor: Sensor,
    spec: SensorSpec,
    start: int = EARLIEST,
    end: int = LATEST,
) -> History:
    """Returns the sensor's samples as a History, with a column for each of `spec.measured`.

    An upstream sensor's column holds its stored estimates at the lab samples, and NaN elsewhere.
    """
    history = StoredHistory(sensor.reader(connection), sensor.layout.slots_for(spec), start, end)
    if not (upstream := sensor.layout.upstream_columns(spec)):
        return history
    stored = upstream_estimates.list_all(connection, sensor.id)
    # Where two cover one sample, that of a spot result stands, and else the earlier one.
    order = sorted(stored, key=lambda draw: (draw.start_time == draw.end_time, -draw.end_time))
    spans = {
        column: np.array(
            [
                (first / SECOND, draw.end_time / SECOND, stored[draw].value)
                for draw in order
                if link and draw.upstream_id == link.id and (first := stored[draw].first_time)
            ],
            float,
        ).reshape(-1, 3)
        for column, link in upstream.items()
    }

    def filled(rows: Rows) -> Rows:
        """Returns the rows with each upstream column set to its stored estimates, or else NaN."""
        values = rows.values.copy()
        for column, known in spans.items():
            values[:, column] = np.nan
            heads = rows.times.searchsorted(known[:, 0])
            tails = rows.times.searchsorted(known[:, 1], "right")
            for place in np.flatnonzero(heads < tails).tolist():
                values[heads[place] : tails[place], column] = known[place, 2]
        return Rows(rows.times, values, rows.batches)

    return MappedHistory(history, filled)
