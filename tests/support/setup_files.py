"""A history and its lab file, as a historian and a lab's system would export them."""

from datetime import timedelta

import numpy as np

from tests.support.process import START, TAGS, Process

PROCESS = Process()
ROWS, EVERY = 160, 10


def history_csv(rows=ROWS, layout="%Y-%m-%d %H:%M", start=START, **more):
    """`more` are further columns."""
    columns = dict(zip(TAGS, PROCESS.values.T, strict=True)) | more
    lines = [
        [f"{start + timedelta(minutes=row):{layout}}"]
        + ["" if np.isnan(one[row]) else str(one[row]) for one in columns.values()]
        for row in range(rows)
    ]
    return "".join(",".join(line) + "\n" for line in [["time", *columns], *lines])


def lab_csv(rows=ROWS, layout="%Y-%m-%d %H:%M", start=START):
    lines = [
        f"{start + timedelta(minutes=row):{layout}},{PROCESS.lab[row]:.3f}\n"
        for row in range(0, rows, EVERY)
    ]
    return "".join(["time,quality\n", *lines])


def logged(delay=0, held=True):
    """The lab's results as a historian's tag, `delay` rows after they were drawn."""
    rows = np.arange(len(PROCESS.lab)) - delay
    values = PROCESS.lab.round(3)[np.maximum(rows, 0) // EVERY * EVERY]
    return np.where((rows >= 0) & (held | (rows % EVERY == 0)), values, np.nan)
