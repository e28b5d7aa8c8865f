"""Checks the grades that a spec names against those in a sensor's stored samples."""

import numpy as np
from sqlalchemy import Connection

from nowlab.services.ingest.shown_readings import shown_readings
from nowlab.services.sensor import Sensor
from nowlab_storage.historian import texts

_PLACES = 100  # at which the history is looked at


def require_real_grades(connection: Connection, name: str, old: Sensor | None = None) -> None:
    """Refuses a spec whose newly named grades seem misspelled, judged by the sensor's history.

    Call it once the settings are stored. Grades that the `old` sensor's spec named are not checked
    again.
    """
    sensor = Sensor.find(connection, name)
    assert sensor is not None
    specs, named = sensor.layout.specs, old.layout.specs.grades if old else {}
    if added := specs.grades.keys() - named.keys():
        # A grade that ran only briefly is not in the look at the history, but its text is stored.
        known = [*named, *texts.look_up(connection, added)]
        specs.require_real_grades(grades_read(connection, sensor), known)


def grades_read(connection: Connection, sensor: Sensor) -> dict[float, str]:
    """Returns the names of the grades seen in samples from across the history, by numeric code."""
    if (tag := sensor.layout.specs.grade_tag) is None:
        return {}
    readings = (
        sensor.reader(connection).spread(_PLACES, 4).values[:, sensor.layout.slots_of([tag])[0]]
    )
    codes = np.unique(readings[~np.isnan(readings)])
    shown = (one for [one] in shown_readings(connection, codes[:, None]))
    names = (f"{one:.15g}" if isinstance(one, float) else str(one) for one in shown)
    return dict(zip(codes.tolist(), names, strict=True))
