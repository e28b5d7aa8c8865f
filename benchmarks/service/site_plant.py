"""A simulated asset with 30 tags and 20 qualities. Each quality's sensor reads 20 of the tags."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.service.plant import PERIOD, START, quality_of, wandering
from nowlab.client import Client
from nowlab_models.ensemble.training import checkpoints
from nowlab_storage.clock import to_iso

TAGS = [f"TI{100 + number}" for number in range(30)]
QUALITIES, INPUTS = 20, 20
TOGETHER = 5  # qualities that one lab sample gives
LAB_SAMPLES = QUALITIES // TOGETHER  # in one round of all the qualities
RESULT_ROWS = 360  # between two results of a quality: 30 minutes
LAB_DELAY_ROWS = 60
RESULTS = 100  # that a sensor starts with
# These start one result short of a retune. In a plant about one result in 25 brings one.
RETUNED = (0, 10)
RESULTS_BEFORE_RETUNE = next(count for count in checkpoints(2 * RESULTS) if count > RESULTS + 2) - 1
HISTORY_ROWS = (RESULTS_BEFORE_RETUNE + 1) * RESULT_ROWS
LIVE_ROWS = 17_280  # a day, which is the longest run
SENT_ROWS = 4000  # the newest lie one to a row, as in a site that has run for hours


def asset_name(number: int) -> str:
    return f"unit{number:03}"


def sensor_name(asset: int, quality: int) -> str:
    return f"{asset_name(asset)}-q{quality:02}"


class SiteAsset:
    """Rows from HISTORY_ROWS on are for live requests."""

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        values = wandering(rng, HISTORY_ROWS + LIVE_ROWS, len(TAGS))
        self._inputs = [rng.choice(len(TAGS), INPUTS, replace=False) for _ in range(QUALITIES)]
        self._lab = [quality_of(values[:, inputs], rng) for inputs in self._inputs]
        self._values = values + 100

    def sample(self, row: int) -> dict[str, Any]:
        values = dict(zip(TAGS, self._values[row].tolist(), strict=True))
        return {"time": to_iso(START + row * PERIOD), "values": values}

    def result(self, quality: int, row: int) -> dict[str, Any]:
        return {"time": to_iso(START + row * PERIOD), "value": float(self._lab[quality][row])}

    def install(self, client: Client, folder: Path) -> None:
        """As asset 0, with its history, and trained."""
        asset, names = asset_name(0), [sensor_name(0, quality) for quality in range(QUALITIES)]
        for quality, name in enumerate(names):
            inputs = [TAGS[tag] for tag in sorted(self._inputs[quality])]
            client.put_sensor(name, {"asset": asset, "inputs": inputs, "target": f"q{quality}"})
        imported = HISTORY_ROWS - SENT_ROWS
        times = pl.Series("time", START + np.arange(imported) * PERIOD)
        table = pl.from_numpy(self._values[:imported], TAGS, orient="row")
        table.insert_column(0, times.cast(pl.Datetime("us", "UTC")))
        table.write_parquet(path := folder / "history.parquet")
        client.import_into_asset(asset, path)
        client.store_asset_samples(asset, [*map(self.sample, range(imported, HISTORY_ROWS))])
        for quality, name in enumerate(names):
            count = RESULTS_BEFORE_RETUNE if quality in RETUNED else RESULTS
            last = HISTORY_ROWS - 2 * LAB_DELAY_ROWS
            rows = range(last - (count - 1) * RESULT_ROWS, last + 1, RESULT_ROWS)
            client.label_batch(name, [self._past_result(quality, row) for row in rows])
        for name in names:
            client.wait_for_jobs(name, timeout=3600)

    def _past_result(self, quality: int, row: int) -> dict[str, Any]:
        arrived = to_iso(START + (row + LAB_DELAY_ROWS) * PERIOD)
        return self.result(quality, row) | {"arrived": arrived}
