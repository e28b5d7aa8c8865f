"""The small simulated process as a pandas frame."""

import numpy as np
import pandas as pd

from tests.support.process import TAGS, Process

HISTORY, ROWS = 150, 200
LINEAR = {"target": "lab", "lab_delay": "15min", "method": "linear"}
NUMBERS = ["value", "lower", "upper"]


def plant(rows=ROWS, seed=0):
    """One row a minute, and a lab result on every tenth."""
    process = Process(rows, seed)
    frame = pd.DataFrame(process.values, columns=TAGS)
    frame.insert(0, "time", pd.date_range("2024-01-01", periods=rows, freq="min"))
    return frame.assign(lab=np.where(np.arange(rows) % 10, np.nan, process.lab))


def assert_same(one, other):
    """Of two frames of estimates, of either kind."""
    assert list(one["status"]) == list(other["status"])
    assert np.isfinite(one["value"].to_numpy()).any()
    np.testing.assert_allclose(one[NUMBERS].to_numpy(), other[NUMBERS].to_numpy(), rtol=1e-7)
