"""A simulated asset with 30 tags and 20 qualities. Each quality's sensor reads 20 of the tags."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.service.plant import quality_of, wandering
from nowlab.client import Client
from nowlab.services.training.jobs import train_now
from nowlab_models.ensemble.training import checkpoints
from nowlab_storage.clock import SECOND, to_iso
from nowlab_storage.db.database import Database

TAGS = [f"TI{100 + number}" for number in range(30)]
QUALITIES, INPUTS = 20, 20
TOGETHER = 5  # qualities that one lab sample gives
LAB_SAMPLES = QUALITIES // TOGETHER  # in one round of all the qualities
RESULTS = 100  # that a sensor starts with
# These start one result short of a retune. In a plant about one result in 25 brings one.
RETUNED = (0, 10)
RESULTS_BEFORE_RETUNE = next(count for count in checkpoints(2 * RESULTS) if count > RESULTS + 2) - 1
ESTIMATED_ROWS = 120  # more than the overview or the metrics read
HOUR = 3600
PAST_RESULT_SECONDS = HOUR / 2  # between two results of a quality in the history
LAB_DELAY_SECONDS = 300
SENT_SECONDS = 4 * HOUR  # the newest samples lie one to a row, as in a site that is running
LONGEST_RUN_SECONDS = 24 * HOUR


def asset_name(number: int) -> str:
    return f"unit{number:03}"


def sensor_name(asset: int, quality: int) -> str:
    return f"{asset_name(asset)}-q{quality:02}"


class SiteAsset:
    """Has a sample every `period` seconds. Its history ends at the time `made`."""

    def __init__(self, period: float, made: int) -> None:
        self.period, self._step = period, round(period * SECOND)
        self.lab_delay = self.rows(LAB_DELAY_SECONDS)
        self.history = (RESULTS_BEFORE_RETUNE + 1) * self.rows(PAST_RESULT_SECONDS)
        self._start = made - made % SECOND - self.history * self._step
        rng = np.random.default_rng(0)
        values = wandering(rng, self.history + self.rows(LONGEST_RUN_SECONDS), len(TAGS))
        self._inputs = [rng.choice(len(TAGS), INPUTS, replace=False) for _ in range(QUALITIES)]
        self._lab = [quality_of(values[:, inputs], rng) for inputs in self._inputs]
        self._values = values + 100

    def rows(self, seconds: float) -> int:
        return max(round(seconds / self.period), 1)

    def row_at(self, time: int) -> int:
        return (time - self._start) // self._step

    def sample(self, row: int) -> dict[str, Any]:
        values = dict(zip(TAGS, self._values[row].tolist(), strict=True))
        return {"time": self._time(row), "values": values}

    def samples(self, start: int, end: int) -> list[dict[str, Any]]:
        return [self.sample(row) for row in range(start, end)]

    def result(self, quality: int, row: int) -> dict[str, Any]:
        return {"time": self._time(row), "value": float(self._lab[quality][row])}

    def install(self, client: Client, database: Database, folder: Path) -> None:
        """Makes asset 0 with its history, trains its sensors, and has them estimate a while."""
        asset, names = asset_name(0), [sensor_name(0, quality) for quality in range(QUALITIES)]
        for quality, name in enumerate(names):
            inputs = [TAGS[tag] for tag in sorted(self._inputs[quality])]
            client.put_sensor(name, {"asset": asset, "inputs": inputs, "target": f"q{quality}"})
        imported = self.history - self.rows(SENT_SECONDS)
        times = pl.Series("time", self._start + np.arange(imported) * self._step)
        table = pl.from_numpy(self._values[:imported], TAGS, orient="row")
        table.insert_column(0, times.cast(pl.Datetime("us", "UTC")))
        table.write_parquet(path := folder / "history.parquet")
        client.import_into_asset(asset, path)
        client.store_asset_samples(asset, self.samples(imported, self.history))
        every, last = self.rows(PAST_RESULT_SECONDS), self.history - 2 * self.lab_delay
        for quality, name in enumerate(names):
            count = RESULTS_BEFORE_RETUNE if quality in RETUNED else RESULTS
            rows = range(last - (count - 1) * every, last + 1, every)
            client.label_batch(name, [self._past_result(quality, row) for row in rows])
        for name in names:
            train_now(database, name)
            client.predict_batch(name, self.samples(self.history - ESTIMATED_ROWS, self.history))

    def _time(self, row: int) -> str:
        return to_iso(self._start + row * self._step)

    def _past_result(self, quality: int, row: int) -> dict[str, Any]:
        return self.result(quality, row) | {"arrived": self._time(row + self.lab_delay)}
