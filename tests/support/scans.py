"""A simulated NIR analyser beside one ordinary tag, with a lab result for every eighth scan."""

import numpy as np
import polars as pl

from benchmarks.spectra.instruments import nir, wander
from tests.support.process import at

CHANNELS = [f"nir_{900 + 5 * place}" for place in range(64)]
NIR = {"name": "nir", "kind": "spectrum", "channels": CHANNELS}
GAIN = 0.2  # of the tag
ROWS, EVERY = 200, 8

_random = np.random.default_rng(7)
_amounts = 1 + np.array([0.5, 0.1, 0.1]) * wander(_random, ROWS, 3, 3)
SCANS = nir(_random, _amounts, np.linspace(0, 1, len(CHANNELS))).round(6)
TAG = (50 + 3 * wander(_random, ROWS, 1, 3)[:, 0]).round(3)
TRUTH = 3 * _amounts[:, 0] + GAIN * (TAG - 50)
LAB = np.where(np.arange(ROWS) % EVERY, np.nan, TRUTH + _random.normal(0, 0.03, ROWS)).round(3)


def scan_sample(row, **values):
    return {"time": at(row), "values": {"nir": SCANS[row].tolist(), "TI1": TAG[row]} | values}


def scan_frame(start, stop, listed=False):
    """Returns the rows with a column for each channel, or with one of lists."""
    scans = {"nir": SCANS.tolist()} if listed else dict(zip(CHANNELS, SCANS.T, strict=True))
    columns = {"time": [at(row) for row in range(ROWS)], "TI1": TAG, **scans, "lab": LAB}
    return pl.DataFrame(columns, nan_to_null=True)[start:stop]
