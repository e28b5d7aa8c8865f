"""The CPU time of reading, importing, training and estimating with a spectrum, in one process.

python -m benchmarks.spectra.speed [CHANNELS ...]
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.common import print_table
from benchmarks.spectra.instruments import nir, wander
from nowlab.backtest.options import CaseOptions, settings_for
from nowlab.backtest.reading import read_data
from nowlab.backtest.run import ScratchSensor, scratch_context
from nowlab.files.table import ReadOptions
from nowlab.messages.samples import PredictRequest
from nowlab.services.serving.predictions import predict
from nowlab.services.training.jobs import train_now
from nowlab_storage.clock import SECOND, to_iso

ROWS, EVERY, ASKED = 3000, 20, 100  # so 150 results
PERIOD = 60  # seconds, so that the tags' four hours of lags are 272 rows


def cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def measure(channels: int, file: Path) -> list[str]:
    """Times a sensor with a spectrum and two ordinary tags."""
    random, count = np.random.default_rng(0), ROWS + ASKED
    amounts, tags = np.exp(0.15 * wander(random, count, 5, 30)), wander(random, count, 2, 30)
    scans = nir(random, amounts, np.linspace(0, 1, channels)).round(6)
    lab = 10 * amounts[:, 0] + 0.3 * tags[:, 0] + 0.05 * random.normal(size=count)
    times = [to_iso((1_700_000_000 + PERIOD * row) * SECOND) for row in range(count)]
    columns = {"time": times, "TI1": tags[:, 0], "FI2": tags[:, 1]}
    columns |= {f"nir_{900 + at}": scan for at, scan in enumerate(scans.T)}
    columns["lab"] = pl.Series(np.where(np.arange(count) % EVERY, np.nan, lab), nan_to_null=True)
    pl.DataFrame(columns).head(ROWS).write_csv(file)
    began = time.process_time()
    load = read_data(file, CaseOptions("lab"), ReadOptions())
    reading = time.process_time() - began
    with scratch_context() as context:
        sensor = ScratchSensor(context, "s", settings_for(load, "lab", "UTC"))
        importing = cpu_seconds(partial(sensor.load, load))
        training = cpu_seconds(partial(train_now, context.database, "s"))

        def answer(body: str) -> None:
            [found] = predict(context, PredictRequest.model_validate_json(body)).predictions
            assert found.value is not None, found

        took = []
        for row in range(ROWS, count):
            values = {"nir": scans[row].tolist(), "TI1": tags[row, 0], "FI2": tags[row, 1]}
            body = json.dumps({"sensor": "s", "time": times[row], "values": values})
            took.append(1000 * cpu_seconds(partial(answer, body)))
    figures = reading, importing, training, *np.quantile(took, [0.5, 0.95])
    return [str(channels), *(f"{one:.1f}" for one in figures)]


def main(*widths: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "scans.csv")
        rows = [measure(int(width), file) for width in widths or ["2000"]]
    header = ["channels", "reading (s)", "import (s)", "training (s)", "estimate (ms)", "its p95"]
    print_table(f"CPU time, with {ROWS} scans and {ROWS // EVERY} results", header, rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
