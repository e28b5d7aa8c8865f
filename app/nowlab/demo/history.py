"""A stretch of the simulated column's past, as a frame to try a sensor on."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from nowlab.demo.column import GRADE, SUMMER, WINTER, DistillationColumn
from nowlab.demo.sensors import GASOLINE

START, PERIOD = datetime.fromisoformat("2025-03-01"), timedelta(minutes=5)
LAB_ROWS = 48  # a sample every four hours
MODE_ROWS, CAMPAIGN_ROWS = 700, 520


def simulated_history(days: float = 14, seed: int = 0) -> pl.DataFrame:
    """Simulates seven tags and the grade every five minutes, with lab results in `lab`.

    Each result is on the row of the time when it was drawn. `truth` is the real vapour pressure,
    which no plant would have.
    """
    column, noise = DistillationColumn(seed), np.random.default_rng([seed, 1])
    rows = []
    for row in range(round(timedelta(days) / PERIOD)):
        grade = WINTER if row // CAMPAIGN_ROWS % 2 else SUMMER
        state = column.step(high_rate=row // MODE_ROWS % 2 == 1, faulty=False, grade=grade)
        truth = state.qualities[GASOLINE.quality]
        lab = round(truth + GASOLINE.lab_noise * noise.normal(), 2) if row % LAB_ROWS == 0 else None
        known = {"time": START + row * PERIOD, **state.readings, GRADE: grade}
        rows.append(known | {"lab": lab, "truth": truth})
    return pl.DataFrame(rows)
